// Stands in for NVIDIA's header of this name, so that a host compiler can build the unchanged .cu files.
// docs/testing.md says what the emulator shows, and what it cannot.
#pragma once

// NOLINTBEGIN(bugprone-reserved-identifier): the names are CUDA's.
#include <cuda_runtime_api.h>

#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <set>

#define ROPEKIT_EMULATOR

#undef __shared__
#undef __grid_constant__
#undef __launch_bounds__
#undef __forceinline__
#define __shared__ static  // Blocks run one after another.
#define __grid_constant__
#define __launch_bounds__(...)
#define __forceinline__ inline

extern uint3 threadIdx;
extern uint3 blockIdx;
extern dim3 blockDim;
extern dim3 gridDim;

void __syncthreads();
void __syncwarp(unsigned mask = ~0U);

namespace ropekit::emulator {

cudaError_t launch(const cudaLaunchConfig_t& config, void (*thread)(const void*), const void* closure);

// The launch's dynamic shared memory: exactly as large as asked, and NaN at each block's start.
void* dynamic_shared();

int lane();

// What the library has asked of the runtime so far, for tests to read and to reset.
struct History {
  std::set<const void*> loaded_kernels;
  std::set<const void*> launched_kernels;
  std::set<int> devices_with_a_context;
  int queries = 0;  // Of a device's or a kernel's attributes.
};
History& history();
void record_launch(const void* kernel);

// Every lane of `mask` offers a value, and takes that of `source`.
uint64_t exchange(unsigned mask, uint64_t value, int source);

// Every lane of `mask` offers a bit, and takes them all.
unsigned vote(unsigned mask, bool aye);

template <class T>
T shuffle(unsigned mask, T value, int source) {
  uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof value);
  bits = exchange(mask, bits, source);
  std::memcpy(&value, &bits, sizeof value);
  return value;
}

}  // namespace ropekit::emulator

template <class... Params, class... Args>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Params...),
                               const Args&... args) {
  static_assert((sizeof(Params) + ... + 0) <= 4096);  // NOLINT(bugprone-sizeof-expression)
  ropekit::emulator::record_launch(reinterpret_cast<const void*>(kernel));
  const auto thread = [&] { kernel(args...); };
  return ropekit::emulator::launch(
      *config, [](const void* closure) { (*static_cast<decltype(&thread)>(closure))(); }, &thread);
}

template <class T>
T __shfl_sync(unsigned mask, T value, int source, int width = 32) {
  return ropekit::emulator::shuffle(mask, value, ropekit::emulator::lane() / width * width + source % width);
}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int flip) {
  return ropekit::emulator::shuffle(mask, value, ropekit::emulator::lane() ^ flip);
}

template <class T>
T __shfl_down_sync(unsigned mask, T value, int delta, int width = 32) {
  const int lane = ropekit::emulator::lane();
  return ropekit::emulator::shuffle(mask, value, lane % width + delta < width ? lane + delta : lane);
}

inline unsigned __ballot_sync(unsigned mask, bool aye) { return ropekit::emulator::vote(mask, aye); }
inline int __clz(int word) { return std::countl_zero(static_cast<unsigned>(word)); }

// It ends the process, where a GPU would fail this call and every later one.
[[noreturn]] void __trap();

inline unsigned atomicOr(unsigned* word, unsigned bits) {
  return __atomic_fetch_or(word, bits, __ATOMIC_RELAXED);
}

inline unsigned long long atomicAdd(unsigned long long* word, unsigned long long amount) {
  return __atomic_fetch_add(word, amount, __ATOMIC_RELAXED);
}

// No other thread runs between the two accesses.
template <class T>
T atomicMin(T* word, T value) {
  const T old = __atomic_load_n(word, __ATOMIC_RELAXED);
  if (value < old) __atomic_store_n(word, value, __ATOMIC_RELAXED);
  return old;
}

inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
  unsigned result = 0;
  for (int i = 0; i < 4; ++i)
    result |= ((uint64_t{high} << 32 | low) >> (selector >> 4 * i & 7) * 8 & 0xFF) << 8 * i;
  return result;
}

inline float __fdiv_rn(float a, float b) { return a / b; }
inline float __frcp_rn(float a) { return 1 / a; }
inline float __fdividef(float a, float b) { return a / b; }
#define rsqrtf(x) (1 / std::sqrt(x))  // A macro, since newer C libraries declare the function.
// NOLINTEND(bugprone-reserved-identifier)
