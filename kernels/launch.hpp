// Launching a kernel on the caller's device and stream.
#pragma once

#include <cuda_runtime.h>

#include <type_traits>

#include "kernels/target.hpp"
#include "ropekit/detail/portable.hpp"

namespace ropekit::detail::gpu {

struct Grid {
  dim3 blocks;
  dim3 threads;
  size_t shared_bytes = 0;
};

// A grid with one axis. It refuses more blocks than a launch can have.
Grid line_of_blocks(int64_t blocks, dim3 threads, size_t shared_bytes = 0);

// Every kernel puts itself on one list when the library loads, so `warm_up` cannot miss one.
struct ListedKernel {
  explicit ListedKernel(const void* function) noexcept;

  const void* address;
  const ListedKernel* next;
};

template <class Params>
struct Kernel : ListedKernel {
  explicit Kernel(void (*function)(Params)) noexcept
      : ListedKernel(reinterpret_cast<const void*>(function)), entry(function) {}

  void (*entry)(Params);
};

// The only way to name a kernel to the Launcher: `listed<my_kernel<float>>`.
template <auto kFunction>
static const Kernel listed{kFunction};

// Calls `function` with `flag` as a std::bool_constant, which can choose a kernel's instance.
ROPEKIT_CALLS_HOST_OR_DEVICE
template <class Function>
ROPEKIT_HD auto with_constant(bool flag, const Function& function) {
  return flag ? function(std::true_type{}) : function(std::false_type{});
}

// Makes the target's device current while it lives, and launches on the target's stream.
class Launcher {
 public:
  explicit Launcher(const Target& target);
  ~Launcher();
  Launcher(const Launcher&) = delete;
  Launcher& operator=(const Launcher&) = delete;

  [[nodiscard]] DeviceLimits limits() const;

  // The kernel starts after the stream's earlier work has ended.
  template <class Params>
  void launch(const Kernel<Params>& kernel, const Grid& grid, const Params& params) const {
    const cudaLaunchConfig_t config = configure(grid);
    check(cudaLaunchKernelEx(&config, kernel.entry, params), "launch a kernel");
  }

  // For a kernel that calls `await_earlier_work`. It may start early if the target opts in.
  template <class Params>
  void launch_dependent(const Kernel<Params>& kernel, const Grid& grid, const Params& params) const {
    cudaLaunchAttribute early{};
    early.id = cudaLaunchAttributeProgrammaticStreamSerialization;
    early.val.programmaticStreamSerializationAllowed = 1;
    cudaLaunchConfig_t config = configure(grid);
    config.attrs = &early;
    config.numAttrs = target_.dependent_launch && can_wait(kernel) ? 1 : 0;
    check(cudaLaunchKernelEx(&config, kernel.entry, params), "launch a kernel");
  }

  // Loads every kernel onto the device, and answers the questions that a first launch would ask.
  void warm_up() const;

 private:
  static void check(cudaError_t status, const char* action);
  [[nodiscard]] bool can_wait(const ListedKernel& kernel) const;
  [[nodiscard]] cudaLaunchConfig_t configure(const Grid& grid) const;

  Target target_;
  bool switched_device_ = false;
};

}  // namespace ropekit::detail::gpu
