// The one vector type: elements that move in a single access, and convert to and from f32.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>
#include <cuda_runtime.h>

#include <type_traits>

#include "kernels/intrinsics.cuh"
#include "ropekit/detail/dtypes.hpp"

namespace ropekit::detail::gpu {

__device__ __forceinline__ float widen(float value) { return value; }
__device__ __forceinline__ float widen(__half value) { return __half2float(value); }
__device__ __forceinline__ float widen(__nv_bfloat16 value) { return __bfloat162float(value); }
__device__ __forceinline__ float widen(E4M3 value) { return value.widen(); }
__device__ __forceinline__ float widen(I8 value) { return value.widen(); }
__device__ __forceinline__ float widen(E5M2 value) { return value.widen(); }

template <class T>
__device__ __forceinline__ T narrow(float value) {
  if constexpr (std::is_same_v<T, float>) {
    return value;
  } else if constexpr (std::is_same_v<T, __half>) {
    return __float2half_rn(value);
  } else if constexpr (std::is_same_v<T, __nv_bfloat16>) {
    return __float2bfloat16_rn(value);
  } else {
    return T::from(value);
  }
}

template <class T>
inline constexpr bool kIsFp8 = std::is_same_v<T, E4M3> || std::is_same_v<T, E5M2>;

// One of two FP8 values, which the hardware widens together.
template <class T>
__device__ __forceinline__ float widen_two(uint16_t both, int which) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 890
  const __half2 halves = __nv_cvt_fp8x2_to_halfraw2(both, std::is_same_v<T, E4M3> ? __NV_E4M3 : __NV_E5M2);
  return which == 0 ? __low2float(halves) : __high2float(halves);
#else
  return T{static_cast<uint8_t>(both >> 8 * which)}.widen();
#endif
}

// Two narrow values together, with the first in the lowest bits. Above two bytes of int8, the bits mean
// nothing.
template <class T>
__device__ __forceinline__ uint32_t narrow_two(float first, float second) {
  if constexpr (std::is_same_v<T, __half>) {
    const __half2_raw both = __floats2half2_rn(first, second);
    return bit_cast<uint32_t>(both);
  } else if constexpr (std::is_same_v<T, __nv_bfloat16>) {
    const __nv_bfloat162_raw both = __floats2bfloat162_rn(first, second);
    return bit_cast<uint32_t>(both);
  } else if constexpr (std::is_same_v<T, I8>) {
    return __byte_perm(bit_cast<uint32_t>(first + I8::kRounder), bit_cast<uint32_t>(second + I8::kRounder),
                       0x40);
  } else {
    static_assert(kIsFp8<T>);
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 890
    return __nv_cvt_float2_to_fp8x2({first, second}, __NV_SATFINITE,
                                    std::is_same_v<T, E4M3> ? __NV_E4M3 : __NV_E5M2);
#else  // Here NVIDIA's header would go through FP64.
    return T::from(first).bits | uint32_t{T::from(second).bits} << 8;
#endif
  }
}

template <class T, int kWidth>
class Vector {
 public:
  // `data` is aligned to the vector's size, or to 16 bytes if that is less.
  static __device__ __forceinline__ Vector load(const void* data, int first = 0) {
    return *reinterpret_cast<const Vector*>(static_cast<const T*>(data) + first);
  }
  // `data` is in global memory.
  __device__ __forceinline__ void store(void* data, int first = 0) const {
    T* to = static_cast<T*>(data) + first;
    if constexpr (kBytes == 4 || kBytes == 8 || kBytes == 16) {
      store_words(to, words_);
    } else {
      *reinterpret_cast<Vector*>(to) = *this;
    }
  }

  // The same for `data` that is aligned to only four bytes.
  static __device__ __forceinline__ Vector load_by_words(const void* data) {
    Vector vector;
    ROPEKIT_UNROLL
    for (int i = 0; i < kWords; ++i) vector.words_[i] = static_cast<const Word*>(data)[i];
    return vector;
  }
  __device__ __forceinline__ void store_by_words(void* data) const {
    if constexpr (kWords == 1) {
      store(data);
    } else {
      ROPEKIT_UNROLL
      for (int i = 0; i < kWords; ++i) store_words<1>(static_cast<Word*>(data) + i, {words_[i]});
    }
  }

  // For int8, the values must be in range.
  static __device__ __forceinline__ Vector from(const float* values) {
    Vector vector;
    ROPEKIT_UNROLL
    for (int i = 0; i < kWords; ++i) {
      const float* some = values + i * kPerWord;
      if constexpr (kPerWord == 1) {
        vector.words_[i] = bit_cast<Word>(narrow<T>(some[0]));
      } else if constexpr (kPerWord == 2) {
        vector.words_[i] = narrow_two<T>(some[0], some[1]);
      } else {
        const uint32_t low = narrow_two<T>(some[0], some[1]), high = narrow_two<T>(some[2], some[3]);
        vector.words_[i] = std::is_same_v<T, I8> ? __byte_perm(low, high, 0x5410) : low | high << 16;
      }
    }
    return vector;
  }

  // Flips these bits of every 32-bit word.
  [[nodiscard]] __device__ __forceinline__ Vector with_bits_flipped(uint32_t bits) const {
    Vector flipped;
    ROPEKIT_UNROLL
    for (int i = 0; i < kWords; ++i) flipped.words_[i] = words_[i] ^ bits;
    return flipped;
  }

  __device__ __forceinline__ void widen_to(float* values) const {
    ROPEKIT_UNROLL
    for (int i = 0; i < kWidth; ++i) {
      if constexpr (kIsFp8<T>) {
        values[i] = widen_two<T>(static_cast<uint16_t>(words_[i / kPerWord] >> i % kPerWord / 2 * 16), i % 2);
      } else {
        values[i] = (*this)[i];
      }
    }
  }

  __device__ __forceinline__ float operator[](int i) const {
    const uint32_t word = words_[i / kPerWord];
    const uint32_t bits = word >> (i % kPerWord * 8 * sizeof(T));
    if constexpr (std::is_same_v<T, float>) {
      return bit_cast<float>(word);
    } else if constexpr (std::is_same_v<T, __nv_bfloat16>) {
      return bit_cast<float>(i % kPerWord == 0 ? word << 16 : word & 0xFFFF0000);
    } else if constexpr (std::is_same_v<T, __half>) {
      return widen(__half(__half_raw{static_cast<uint16_t>(bits)}));
    } else {
      return widen(T{static_cast<uint8_t>(bits)});
    }
  }

 private:
  // Whole registers, so that the compiler has no elements to split and repack.
  static constexpr int kBytes = kWidth * sizeof(T);
  using Word = std::conditional_t<kBytes == 1, uint8_t, std::conditional_t<kBytes == 2, uint16_t, uint32_t>>;
  static constexpr int kWords = kBytes / sizeof(Word);
  static constexpr int kPerWord = kWidth / kWords;

  alignas(kBytes < 16 ? kBytes : 16) Word words_[kWords];
};

// Calls `function` with a value of the dtype's element type: f32, f16 or bf16.
ROPEKIT_CALLS_HOST_OR_DEVICE
template <class Function>
ROPEKIT_HD auto with_float_type(DType dtype, const Function& function) {
  return with_float_among<__half, __nv_bfloat16>(dtype, function);
}

}  // namespace ropekit::detail::gpu
