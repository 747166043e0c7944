// Between f32 results and the codes of FP8, FP4 or int8.
#pragma once

#include <cfloat>

#include "kernels/rotate/head_share.cuh"

#if defined(__CUDA_ARCH_FAMILY_SPECIFIC__) && __CUDA_ARCH_FAMILY_SPECIFIC__ >= 1000
#define ROPEKIT_CONVERTS_FP4
#include <cuda_fp4.h>
#endif

namespace ropekit::detail::gpu {

// It is NaN if any of the values is.
template <int kCount>
__device__ __forceinline__ float largest_magnitude(const float* values) {
  float largest = fabsf(values[0]);
  ROPEKIT_UNROLL
  for (int i = 1; i < kCount; ++i) largest = max_or_nan(largest, fabsf(values[i]));
  return largest;
}

// A share of any one-byte dtype.
template <int kWidth>
using Codes = PackedShare<I8, kWidth>;

// Rounds a share's values to codes. For int8, they must be in range.
template <int kWidth>
__device__ __forceinline__ Codes<kWidth> encode(const float* values, DType dtype, bool may_be_int8) {
  const auto round_to = [values](auto element) {
    return bit_cast<Codes<kWidth>>(PackedShare<decltype(element), kWidth>::from(values));
  };
  return may_be_int8 ? with_quantized_type(dtype, round_to) : with_fp8_type(dtype, round_to);
}

template <int kWidth>
__device__ __forceinline__ void decode(const Codes<kWidth>& codes, DType dtype, float* values) {
  with_quantized_type(
      dtype, [&](auto element) { bit_cast<PackedShare<decltype(element), kWidth>>(codes).widen_to(values); });
}

// A share of e2m1: two vectors of up to eight codes, each with its first in the lowest bits.
template <int kWidth>
using Nibbles = Codes<kWidth / 2>;

// The values' magnitudes must be below 7.
template <int kWidth>
__device__ __forceinline__ Nibbles<kWidth> encode_nibbles(const float* values) {
  std::conditional_t<kWidth == 8, uint32_t, uint16_t> halves[2];
  ROPEKIT_UNROLL
  for (auto& half : halves) {
    uint32_t word = 0;
#ifdef ROPEKIT_CONVERTS_FP4
    ROPEKIT_UNROLL
    for (int i = 0; i < kWidth; i += 2)
      word |= uint32_t{__nv_cvt_float2_to_fp4x2({values[i], values[i + 1]}, __NV_E2M1, cudaRoundNearest)}
              << 4 * i;
#else
    uint32_t rounders = 0;  // Their bits come in with each code, and add up to a constant.
    ROPEKIT_UNROLL
    for (int i = kWidth - 1; i >= 0; --i) {
      word = opaque(word << 1 | bit_cast<uint32_t>(values[i]) >> 31) * 8 +
             E2M1::magnitude_code(fabsf(values[i]));
      rounders = rounders * 16 + bit_cast<uint32_t>(+E2M1::kRounder);
    }
    word -= rounders;
#endif
    half = word;
    values += kWidth;
  }
  return bit_cast<Nibbles<kWidth>>(halves);
}

// A code's three bits of magnitude, as the last two of an f32's exponent and the first of its mantissa, give
// its value times 2^-126.
__device__ __forceinline__ void decode_nibbles(const Nibbles<8>& codes, float* values) {
  ROPEKIT_UNROLL
  for (int i = 0; i < 16; ++i) {
    const auto code_on_top =
        static_cast<int32_t>(bit_cast<uint32_t>(codes.halves[i / 8]) << (28 - i % 8 * 4));
    values[i] = multiply(bit_cast<float>(static_cast<uint32_t>(code_on_top >> 6) & 0x81C00000), 0x1p126F);
  }
}

// The host refuses a given scale outside this range, within which `Quantizer` is exact.
inline constexpr float kSmallestScale = 1e-18F, kLargestScale = 1e18F;

// Counts the floats from the smallest scale up to this one. One that is smaller, negative or NaN comes after
// all that are usable, so one comparison tests for them all.
__device__ __forceinline__ uint32_t place_among_scales(float scale) {
  return bit_cast<uint32_t>(scale) - bit_cast<uint32_t>(+kSmallestScale);
}

// Divides a head's results by its scale, with none of a division's branches.
class Quantizer {
 public:
  __device__ __forceinline__ explicit Quantizer(float scale) : scale_(scale) {
    reciprocal_ = reciprocal_of(scale);
  }

  [[nodiscard]] __device__ __forceinline__ float reciprocal() const { return reciprocal_; }

  // It has the bits of a true division: one Newton step on the excess rounds the quotient correctly, and in
  // this form it keeps a zero's sign. The quotient must not overflow.
  [[nodiscard]] __device__ __forceinline__ float divide(float x) const {
    const float estimate = multiply(x, reciprocal_);
    return multiply_add(-multiply_add(estimate, scale_, -x), reciprocal_, estimate);
  }

  // It is false if any quotient overflows, and sometimes if they are only huge. One instruction tests two,
  // since a product with an infinity is not finite.
  template <int kCount>
  [[nodiscard]] __device__ __forceinline__ bool can_divide(const float* values) const {
    float sum = 0;
    ROPEKIT_UNROLL
    for (int i = 0; i < kCount; i += 2)
      sum = multiply_add(multiply(values[i], reciprocal_), multiply(values[i + 1], reciprocal_), sum);
    return fabsf(sum) <= FLT_MAX;
  }

  // A quotient of 2^20 is far from overflow, but saturates in FP8 as every larger one does.
  [[nodiscard]] __device__ __forceinline__ float brought_in_range(float x) const {
    return fabsf(x) > scale_ * 0x1p20F ? copysignf(scale_ * 0x1p20F, x) : x;
  }

 private:
  float scale_;
  float reciprocal_;
};

}  // namespace ropekit::detail::gpu
