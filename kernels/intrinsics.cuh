// The few device operations that differ between architectures, or that the emulator spells differently.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>

#include "ropekit/detail/portable.hpp"

namespace ropekit::detail::gpu {

inline constexpr unsigned kEveryLane = ~0U;

// Waits for the stream's earlier kernels. It lets the next kernel start early too, since that one waits in
// the same way for our results.
__device__ __forceinline__ void await_earlier_work([[maybe_unused]] bool dependent_launch) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
  if (!dependent_launch) return;
  cudaGridDependencySynchronize();
  cudaTriggerProgrammaticLaunchCompletion();
#endif
}

// A barrier for a block of `threads`, whose warps may reach it through different calls. __syncthreads does
// not allow that, but PTX's unaligned barrier does.
__device__ __forceinline__ void meet_from_any_branch([[maybe_unused]] uint32_t threads) {
#ifdef __CUDA_ARCH__
  asm volatile("barrier.sync 0, %0;" ::"r"(threads) : "memory");
#else
  __syncthreads();
#endif
}

// Stores one, two or four words to global memory in one access. The compiler would sometimes split a plain
// store, to share a part of it between two branches.
template <int kWords>
__device__ __forceinline__ void store_words(void* to, const uint32_t (&words)[kWords]) {
#ifdef __CUDA_ARCH__
  if constexpr (kWords == 1) {
    asm volatile("st.global.u32 [%0], %1;" ::"l"(to), "r"(words[0]) : "memory");
  } else if constexpr (kWords == 2) {
    asm volatile("st.global.v2.u32 [%0], {%1, %2};" ::"l"(to), "r"(words[0]), "r"(words[1]) : "memory");
  } else {
    asm volatile("st.global.v4.u32 [%0], {%1, %2, %3, %4};" ::"l"(to), "r"(words[0]), "r"(words[1]),
                 "r"(words[2]), "r"(words[3])
                 : "memory");
  }
#else
  struct alignas(sizeof words) Words {
    uint32_t all[kWords];
  };
  *static_cast<Words*>(to) = bit_cast<Words>(words);
#endif
}

// Moves a pointer to global memory by `count * stride` bytes. Written as plain arithmetic, the compiler would
// work out a whole chain of these again at each use.
template <class Byte>
__device__ __forceinline__ Byte* advance(Byte* pointer, int32_t count, int32_t stride) {
#ifdef __CUDA_ARCH__
  asm("mad.wide.s32 %0, %1, %2, %0;" : "+l"(pointer) : "r"(count), "r"(stride));
  __builtin_assume(__isGlobal(pointer));
  return pointer;
#else  // The address of a head that is never touched may lie outside its array.
  const uintptr_t address = reinterpret_cast<uintptr_t>(pointer) + int64_t{count} * stride;
  return reinterpret_cast<Byte*>(address);  // NOLINT(performance-no-int-to-ptr)
#endif
}

// The same with a 64-bit stride.
template <class Byte>
__device__ __forceinline__ Byte* advance_far(Byte* pointer, uint32_t count, int64_t stride) {
  const uintptr_t address = reinterpret_cast<uintptr_t>(pointer) + count * static_cast<uint64_t>(stride);
  return reinterpret_cast<Byte*>(address);  // NOLINT(performance-no-int-to-ptr)
}

// A block's warps are the rows of its threads. Taking the row from one lane shows the compiler that a warp
// agrees on it, so that branches on it need no code for lanes that disagree.
__device__ __forceinline__ int uniform_warp() {
  return static_cast<int>(__shfl_sync(kEveryLane, threadIdx.y, 0));
}

// Gives `other` the value of the lane that is `distance` further on. It is false if that is past `last_lane`.
// The whole warp must call this. The instruction makes that test itself, but __shfl_down_sync does not tell
// of it.
__device__ __forceinline__ bool shuffle_down(float value, int distance, unsigned last_lane, float& other) {
#ifdef __CUDA_ARCH__
  unsigned is_within = 0;
  asm volatile("{ .reg .pred p; shfl.sync.down.b32 %0|p, %2, %3, %4, 0xffffffff; selp.u32 %1, 1, 0, p; }"
               : "=f"(other), "=r"(is_within)
               : "f"(value), "r"(distance), "r"(last_lane));
  return is_within != 0;
#else
  other = __shfl_down_sync(kEveryLane, value, distance);
  return threadIdx.x % 32 + distance <= last_lane % 32;
#endif
}

// It tests the bits, because nvcc 13.0 takes `fabsf(x) >= 0` to be true of a token scale that is NaN.
__device__ __forceinline__ bool is_nan(float value) { return bit_cast<uint32_t>(value) << 1 > 0xFF000000; }

// The correctly rounded reciprocal of a number from 2^-125 to 2^125. It is __frcp_rn without that one's
// branch for the rest.
__device__ __forceinline__ float reciprocal_of(float value) {
#ifdef __CUDA_ARCH__
  float estimate = 0;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(estimate) : "f"(value));
  return multiply_add(estimate, -multiply_add(value, estimate, -1), estimate);
#else
  return 1 / value;
#endif
}

// rsqrtf without its three instructions for a subnormal, which gives infinity here.
__device__ __forceinline__ float inverse_root(float value) {
#ifdef __CUDA_ARCH__
  asm("rsqrt.approx.ftz.f32 %0, %0;" : "+f"(value));
  return value;
#else
  return 1 / std::sqrt(std::isnormal(value) ? value : value * 0);
#endif
}

// Unlike fmaxf, it keeps a NaN.
__device__ __forceinline__ float max_or_nan(float a, float b) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
#else
  return is_nan(a) || a > b ? a : b;
#endif
}

// Sets a bit of the caller's fault word. With none to set, it ends the kernel with an error, since the caller
// would otherwise take what was skipped for a result.
__device__ __forceinline__ void report(uint32_t* fault_word, uint32_t fault) {
#ifdef __CUDA_ARCH__
  // After __trap, which does not return, the compiler would test at every shuffle that the warp is still
  // whole.
  if (fault_word == nullptr) asm volatile("trap;");
#else
  if (fault_word == nullptr) __trap();
#endif
  atomicOr(fault_word, fault);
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
