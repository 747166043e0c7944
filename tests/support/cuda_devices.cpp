// Linked to the emulator, and to the real runtime.
#include <cuda_runtime.h>

#include <algorithm>
#include <stdexcept>

#include "tests/support/device.hpp"

namespace ropekit::test {
namespace {

void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

constexpr Transport kCuda{
    [](size_t bytes) {
      void* data = nullptr;
      check(cudaMalloc(&data, bytes));
      return data;
    },
    [](void* data) { cudaFree(data); },
    [](void* to, const void* from, size_t bytes) { check(cudaMemcpy(to, from, bytes, cudaMemcpyDefault)); },
    [] { check(cudaDeviceSynchronize()); },
    [] {
      int count = 0;
      check(cudaDeviceGetAttribute(&count, cudaDevAttrMultiProcessorCount, 0));
      return count;
    },
#ifdef ROPEKIT_EMULATOR
    []() -> size_t {
      warm_up(Cuda{});
      const emulator::History& history = emulator::history();
      EXPECT_TRUE(std::ranges::includes(history.loaded_kernels, history.launched_kernels))
          << "the warm-up misses a kernel";
      return history.loaded_kernels.size() - history.launched_kernels.size();
    },
#endif
};

}  // namespace

std::vector<Device> devices() { return {{ROPEKIT_CUDA_DEVICE_NAME, Cuda{}, &kCuda}}; }

}  // namespace ropekit::test
