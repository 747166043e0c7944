#pragma once

#include <cuda_runtime.h>

#include "kernels/target.hpp"

namespace ropekit::detail::gpu {

struct Grid {
  int64_t blocks;
  dim3 threads;
  size_t shared_bytes = 0;
};

// Makes the target's device current while it lives, and launches on the target's stream.
class Launcher {
 public:
  explicit Launcher(const Target& target);
  ~Launcher();
  Launcher(const Launcher&) = delete;
  Launcher& operator=(const Launcher&) = delete;

  [[nodiscard]] DeviceLimits limits() const;

  // Starts after the stream's earlier work has ended.
  template <class Params>
  void launch(void (*kernel)(Params), const Grid& grid, const Params& params) const {
    const cudaLaunchConfig_t config = configure(grid);
    check(cudaLaunchKernelEx(&config, kernel, params), "launch a kernel");
  }

  // For a kernel that begins with `await_earlier_work`. It may start early if the target opts in.
  template <class Params>
  void launch_dependent(void (*kernel)(Params), const Grid& grid, const Params& params) const {
    cudaLaunchAttribute early{};
    early.id = cudaLaunchAttributeProgrammaticStreamSerialization;
    early.val.programmaticStreamSerializationAllowed = 1;
    cudaLaunchConfig_t config = configure(grid);
    config.attrs = &early;
    config.numAttrs = target_.dependent_launch && can_wait(reinterpret_cast<const void*>(kernel)) ? 1 : 0;
    check(cudaLaunchKernelEx(&config, kernel, params), "launch a kernel");
  }

 private:
  static void check(cudaError_t status, const char* action);
  static bool can_wait(const void* kernel);
  [[nodiscard]] cudaLaunchConfig_t configure(const Grid& grid) const;

  Target target_;
  int previous_device_ = 0;
};

// Lets the next kernel start early too: it waits in the same way for this one's results.
__device__ __forceinline__ void await_earlier_work([[maybe_unused]] bool dependent_launch) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
  if (!dependent_launch) return;
  cudaGridDependencySynchronize();
  cudaTriggerProgrammaticLaunchCompletion();
#endif
}

// The launch's dynamic shared memory, aligned to 16 bytes.
__device__ __forceinline__ char* dynamic_shared() {
#ifdef __CUDACC__
  extern __shared__ uint4 dynamic_shared_words[];
  return reinterpret_cast<char*>(dynamic_shared_words);
#else
  return static_cast<char*>(emulator::dynamic_shared());
#endif
}

// Hides where a pointer to a kernel's parameters came from. Lanes that read different entries then take one
// generic load, and not a constant load each.
template <class T>
__device__ __forceinline__ const T* as_generic(const T* parameter) {
#ifdef __CUDA_ARCH__
  asm("" : "+l"(parameter));
#endif
  return parameter;
}

}  // namespace ropekit::detail::gpu
