#include <climits>
#include <string>

#include "kernels/launch.cuh"
#include "ropekit/cpp/error.hpp"

namespace ropekit::detail::gpu {

int device_count() noexcept {
  int count = 0;
  return cudaGetDeviceCount(&count) == cudaSuccess ? count : 0;
}

Launcher::Launcher(const Target& target) : target_(target) {
  const cudaError_t status = cudaGetDevice(&previous_device_);
  if (status != cudaSuccess) {
    throw Error(Status::unavailable, std::string("no GPU can be used: ") + cudaGetErrorString(status));
  }
  if (target_.device == kCurrentDevice) target_.device = previous_device_;
  if (target_.device == previous_device_) return;
  if (target_.device >= device_count()) {
    throw Error(Status::invalid_argument, "device is " + std::to_string(target_.device) +
                                              ", but the GPUs are 0 to " +
                                              std::to_string(device_count() - 1));
  }
  check(cudaSetDevice(target_.device), "select the device");
}

Launcher::~Launcher() {
  if (target_.device != previous_device_) cudaSetDevice(previous_device_);
}

DeviceLimits Launcher::limits() const {
  DeviceLimits limits{};
  check(cudaDeviceGetAttribute(&limits.multiprocessors, cudaDevAttrMultiProcessorCount, target_.device),
        "query the device");
  return limits;
}

void Launcher::check(cudaError_t status, const char* action) {
  if (status == cudaSuccess) return;
  throw Error(Status::cuda_error,
              std::string("CUDA could not ") + action + ": " + cudaGetErrorString(status));
}

// The code that will run decides, and not the device: older PTX on a newer GPU has no wait in it.
bool Launcher::can_wait(const void* kernel) {
  cudaFuncAttributes attributes{};
  check(cudaFuncGetAttributes(&attributes, kernel), "load a kernel");
  return attributes.ptxVersion >= 90;
}

cudaLaunchConfig_t Launcher::configure(const Grid& grid) const {
  if (grid.blocks > INT_MAX) {
    throw Error(Status::invalid_argument, "the call needs " + std::to_string(grid.blocks) +
                                              " blocks, more than one launch can have; split it");
  }
  cudaLaunchConfig_t config{};
  config.gridDim = dim3(static_cast<unsigned>(grid.blocks));
  config.blockDim = grid.threads;
  config.dynamicSmemBytes = grid.shared_bytes;
  config.stream = static_cast<cudaStream_t>(target_.stream);
  return config;
}

}  // namespace ropekit::detail::gpu
