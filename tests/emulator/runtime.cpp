// The part of the CUDA runtime and driver that the library and the parity suite call. Every call completes at
// once.
#include <cuda_runtime.h>

#include <algorithm>
#include <cstdlib>
#include <mutex>
#include <string>
#include <vector>

#include "kernels/driver.hpp"

namespace {

constexpr int kDevices = 2;

int from_environment(const char* variable, int if_unset) {
  const char* value = std::getenv(variable);
  return value != nullptr ? std::stoi(value) : if_unset;
}

// Few by default, so that small tests reach the plans for a full GPU as well as those for an idle one.
int multiprocessors() { return from_environment("ROPEKIT_EMULATED_MULTIPROCESSORS", 2); }

// The runtime works with any driver of its own major version or a later one.
bool driver_suffices() { return ropekit::detail::gpu::driver_version() / 1000 >= CUDART_VERSION / 1000; }

// A context stands for its device. The last one on a thread's stack is current.
int contexts[kDevices] = {0, 1};
thread_local std::vector<int> context_stack{0};

int& current_device() { return context_stack.back(); }

std::mutex history_mutex;

template <class Change>
void record(const Change& change) {
  const std::lock_guard lock(history_mutex);
  change(ropekit::emulator::history());
}

void create_context(int device) {
  record([device](auto& history) { history.devices_with_a_context.insert(device); });
}

}  // namespace

ropekit::emulator::History& ropekit::emulator::history() {
  static History so_far;
  return so_far;
}

void ropekit::emulator::record_launch(const void* kernel) {
  create_context(current_device());
  record([kernel](History& so_far) { so_far.launched_kernels.insert(kernel); });
}

const ropekit::detail::gpu::Driver& ropekit::detail::gpu::driver() {
  static const Driver emulated{[](CUdevice* device, int ordinal) {
                                 *device = ordinal;
                                 return ordinal < kDevices ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
                               },
                               [](CUcontext* context, CUdevice device) {
                                 create_context(device);
                                 *context = reinterpret_cast<CUcontext>(&contexts[device]);
                                 return CUDA_SUCCESS;
                               },
                               [](CUcontext context) {
                                 context_stack.push_back(*reinterpret_cast<int*>(context));
                                 return CUDA_SUCCESS;
                               },
                               [](CUcontext* /*context*/) {
                                 context_stack.pop_back();
                                 return CUDA_SUCCESS;
                               }};
  return emulated;
}

int ropekit::detail::gpu::driver_version() {
  return from_environment("ROPEKIT_EMULATED_DRIVER", CUDART_VERSION);
}

cudaError_t cudaGetDeviceCount(int* count) {
  if (!driver_suffices()) return cudaErrorInsufficientDriver;
  *count = kDevices;
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int* device) {
  if (!driver_suffices()) return cudaErrorInsufficientDriver;
  *device = current_device();
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  if (device < 0 || device >= kDevices) return cudaErrorInvalidDevice;
  current_device() = device;
  create_context(device);  // CUDA does so from version 12 on.
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attr, int device) {
  if (attr != cudaDevAttrMultiProcessorCount) return cudaErrorNotSupported;
  if (device != current_device()) return cudaErrorInvalidDevice;  // The launch that follows would go astray.
  record([](auto& history) { ++history.queries; });
  *value = multiprocessors();
  return cudaSuccess;
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attr, const void* func) {
  record([func](auto& history) {
    ++history.queries;
    history.loaded_kernels.insert(func);
  });
  *attr = {};
  attr->ptxVersion = 90;
  return cudaSuccess;
}

// Exactly as large as asked, so that ASan sees one byte too far, and NaN in every dtype. A huge one stays
// untouched after its start, so that it costs only addresses.
cudaError_t cudaMalloc(void** devPtr, size_t size) {
  if (posix_memalign(devPtr, 256, size) != 0) return cudaErrorMemoryAllocation;
  return cudaMemset(*devPtr, 0xFF, std::min(size, size_t{64} << 20));
}

cudaError_t cudaFree(void* devPtr) {
  std::free(devPtr);
  return cudaSuccess;
}

cudaError_t cudaMemcpy(void* dst, const void* src, size_t count, cudaMemcpyKind /*kind*/) {
  std::memcpy(dst, src, count);
  return cudaSuccess;
}

cudaError_t cudaMemset(void* devPtr, int value, size_t count) {
  std::memset(devPtr, value, count);
  return cudaSuccess;
}

cudaError_t cudaDeviceSynchronize() { return cudaSuccess; }

const char* cudaGetErrorString(cudaError_t error) {
  return error == cudaErrorInvalidConfiguration ? "invalid configuration argument"
                                                : "an emulated call failed";
}
