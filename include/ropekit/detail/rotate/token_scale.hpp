// The scale that a call works out for one head of one token, in a cache that needs no calibration.
#pragma once

#include <cfloat>
#include <cmath>

#include "ropekit/detail/dtypes.hpp"

namespace ropekit::detail {

inline constexpr float kSmallestTokenScale = 1e-6F;

// What a head's largest magnitude is stored as, in int8 or e4m3.
ROPEKIT_HD float largest_code(DType dtype) { return dtype == DType::i8 ? 127.0F : 448.0F; }

// The correctly rounded quotient, in three instructions. A test tries every mantissa.
ROPEKIT_HD float divided_by_largest_code(float value, DType dtype) {
  const float reciprocal = dtype == DType::i8 ? 1 / 127.0F : 1 / 448.0F;
  const float estimate = multiply(value, reciprocal);
  return multiply_add(multiply_add(-estimate, largest_code(dtype), value), reciprocal, estimate);
}

// `largest` is the head's largest magnitude, or NaN if it holds one. A head that is not all finite gets a
// scale of NaN, and is stored as zeros. So it reads back as NaN, even from int8, which has no code for that.
ROPEKIT_HD float token_scale(float largest, DType dtype) {
  const float scale = greater(divided_by_largest_code(largest, dtype), +kSmallestTokenScale);
  return largest <= FLT_MAX ? scale : bit_cast<float>(0x7FC00000U);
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
