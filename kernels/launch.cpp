#include "kernels/launch.hpp"

#include <algorithm>
#include <atomic>
#include <climits>
#include <string>

#include "kernels/driver.hpp"
#include "ropekit/cpp/error.hpp"

namespace ropekit::detail::gpu {
namespace {

const ListedKernel* first_kernel = nullptr;

// What cannot change about a device while the process lives. Zero means that no call has asked yet. Threads
// that race here store the same answer.
struct DeviceFacts {
  std::atomic<int> multiprocessors;
  std::atomic<int> ptx_version;
  std::atomic<CUcontext> primary_context;
};

constexpr int kMaxDevices = 256;
DeviceFacts device_facts[kMaxDevices];

template <class T, class Ask>
T remembered(std::atomic<T>& fact, const Ask& ask) {
  T value = fact.load(std::memory_order_acquire);
  if (value == T{}) fact.store(value = ask(), std::memory_order_release);
  return value;
}

std::string cuda_release(int version) {
  return "CUDA " + std::to_string(version / 1000) + "." + std::to_string(version % 1000 / 10);
}

// The runtime has the same words for an old driver and for none, and they name no version.
std::string reason_for(cudaError_t status) {
  const bool blames_driver = status == cudaErrorInsufficientDriver ||
                             status == cudaErrorCallRequiresNewerDriver ||
                             status == cudaErrorUnsupportedPtxVersion;
  if (!blames_driver) return cudaGetErrorString(status);
  const int supported = driver_version();
  if (supported == 0) return "no NVIDIA driver was found (libcuda.so.1)";
  if (supported >= CUDART_VERSION) return cudaGetErrorString(status);
  return "the NVIDIA driver is too old: it supports " + cuda_release(supported) +
         ", but this ropekit was built with " + cuda_release(CUDART_VERSION) +
         "; update the driver, or build ropekit with a toolkit that it supports";
}

void check_driver(CUresult status, int device) {
  if (status != CUDA_SUCCESS)
    throw Error(Status::cuda_error, "CUDA could not select device " + std::to_string(device) +
                                        ": driver error " + std::to_string(status));
}

[[noreturn]] void refuse_device(int device) {
  const int last = std::min(device_count(), kMaxDevices) - 1;
  throw Error(Status::invalid_argument,
              "device is " + std::to_string(device) + ", but the GPUs are 0 to " + std::to_string(last));
}

// The context that the runtime uses for a device. Like the runtime, we hold it until the process ends.
CUcontext primary_context(int device) {
  return remembered(device_facts[device].primary_context, [device] {
    if (device >= device_count()) refuse_device(device);
    CUdevice handle{};
    CUcontext context{};
    check_driver(driver().get_device(&handle, device), device);
    check_driver(driver().retain_primary_context(&context, handle), device);
    return context;
  });
}

}  // namespace

int device_count() noexcept {
  int count = 0;
  return cudaGetDeviceCount(&count) == cudaSuccess ? count : 0;
}

void warm_up(const Target& target) { Launcher(target).warm_up(); }

Grid line_of_blocks(int64_t blocks, dim3 threads, size_t shared_bytes) {
  if (blocks > INT_MAX)
    throw Error(Status::invalid_argument, "the call needs " + std::to_string(blocks) +
                                              " blocks, more than one launch can have; split it");
  return {dim3(static_cast<unsigned>(blocks)), threads, shared_bytes};
}

ListedKernel::ListedKernel(const void* function) noexcept : address(function), next(first_kernel) {
  first_kernel = this;
}

// Another device is reached by pushing its context. Switching back with cudaSetDevice would create a context
// on the previous device, which is GPU 0 in a thread that never chose one, and would lose a caller's own.
Launcher::Launcher(const Target& target) : target_(target) {
  int current = 0;
  const cudaError_t status = cudaGetDevice(&current);
  if (status != cudaSuccess) throw Error(Status::unavailable, "no GPU can be used: " + reason_for(status));
  if (target_.device == kCurrentDevice) target_.device = current;
  if (target_.device >= kMaxDevices) refuse_device(target_.device);
  if (target_.device == current) return;
  CUcontext context = primary_context(target_.device);
  check_driver(driver().push_context(context), target_.device);
  switched_device_ = true;
}

Launcher::~Launcher() {
  CUcontext ours{};
  if (switched_device_) driver().pop_context(&ours);
}

DeviceLimits Launcher::limits() const {
  return {remembered(device_facts[target_.device].multiprocessors, [this] {
    int count = 0;
    check(cudaDeviceGetAttribute(&count, cudaDevAttrMultiProcessorCount, target_.device), "query the device");
    return count;
  })};
}

// Asking for a kernel's attributes is what makes a lazy runtime load it.
void Launcher::warm_up() const {
  static_cast<void>(limits());
  static_cast<void>(can_wait(*first_kernel));
  for (const ListedKernel* kernel = first_kernel; kernel != nullptr; kernel = kernel->next) {
    cudaFuncAttributes attributes{};
    check(cudaFuncGetAttributes(&attributes, kernel->address), "load a kernel");
  }
}

void Launcher::check(cudaError_t status, const char* action) {
  if (status != cudaSuccess)
    throw Error(Status::cuda_error, std::string("CUDA could not ") + action + ": " + reason_for(status));
}

// The code that will run decides, and not the device, because older PTX on a newer GPU has no wait in it. All
// our kernels are built for the same architectures, so one answers for all.
bool Launcher::can_wait(const ListedKernel& kernel) const {
  const int ptx_version = remembered(device_facts[target_.device].ptx_version, [&kernel] {
    cudaFuncAttributes attributes{};
    check(cudaFuncGetAttributes(&attributes, kernel.address), "load a kernel");
    return attributes.ptxVersion;
  });
  return ptx_version >= 90;
}

cudaLaunchConfig_t Launcher::configure(const Grid& grid) const {
  cudaLaunchConfig_t config{};
  config.gridDim = grid.blocks;
  config.blockDim = grid.threads;
  config.dynamicSmemBytes = grid.shared_bytes;
  config.stream = static_cast<cudaStream_t>(target_.stream);
  return config;
}

}  // namespace ropekit::detail::gpu
