// The scale that a call works out for one head of one token, in a cache that needs no calibration.
#pragma once

#include <cfloat>
#include <cmath>

#include "ropekit/detail/dtypes.hpp"

namespace ropekit::detail {

inline constexpr float kSmallestTokenScale = 1e-6F;
inline constexpr uint32_t kQuietNan = 0x7FC00000;

// What a head's or a group's largest magnitude is stored as, in int8, e4m3 or e2m1.
struct LargestCode {
  float value;
  float reciprocal;

  static ROPEKIT_HD LargestCode of_byte(DType dtype) {
    return {dtype == DType::i8 ? 127.0F : 448.0F, dtype == DType::i8 ? 1 / 127.0F : 1 / 448.0F};
  }
  static ROPEKIT_HD LargestCode of(DType dtype) {
    return dtype == DType::f4_e2m1 ? LargestCode{6, 1 / 6.0F} : of_byte(dtype);
  }

  // The correctly rounded quotient, in three instructions. A test tries every mantissa.
  [[nodiscard]] ROPEKIT_HD float divide(float dividend) const {
    const float estimate = multiply(dividend, reciprocal);
    return multiply_add(multiply_add(-estimate, value, dividend), reciprocal, estimate);
  }
};

// `largest` is the head's largest magnitude, or NaN if it holds one. A head that is not all finite gets a
// scale of NaN, and is stored as zeros. So it reads back as NaN, even from int8, which has no code for that.
ROPEKIT_HD float token_scale(float largest, DType dtype) {
  const float scale = greater(LargestCode::of_byte(dtype).divide(largest), +kSmallestTokenScale);
  return largest <= FLT_MAX ? scale : bit_cast<float>(+kQuietNan);
}

// The square of a code, or of a value that is about to be rounded to one, as an integer below 2^20. A head's
// sum of these fits 32 bits, and is the same in any order.
ROPEKIT_HD uint32_t whole_square(float code, DType dtype) {
  constexpr float kStepOfOne = 0x1p23F;  // The floats from here on are the integers.
  const float enlarged = multiply(code, dtype == DType::i8 ? 8.0F : 2.0F);
  return bit_cast<uint32_t>(multiply(enlarged, enlarged) + kStepOfOne) - bit_cast<uint32_t>(+kStepOfOne);
}

// A shift rotates a head's codes as they are, divides the results by their own token scale, which is
// `divisor`, and rounds them. That changes the head's length a little, and repeated shifts would compound it
// without bound. So the new scale also undoes that change, from the sums of whole squares before and after
// the rounding.
ROPEKIT_HD float shifted_scale(float old_scale, float divisor, uint32_t unrounded, uint32_t rounded) {
  if (rounded == 0) return divisor <= FLT_MAX ? old_scale : divisor;  // The head is zeros, or is not finite.
  const float correction = sqrtf(static_cast<float>(unrounded) / static_cast<float>(rounded));
  return multiply(old_scale, multiply(divisor, correction));
}

}  // namespace ropekit::detail
