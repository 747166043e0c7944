// The scale that a call works out for one head of one token, in a cache that needs no calibration.
#pragma once

#include <cfloat>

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

// A shift rotates a head's codes as they are, with no scale. This takes the largest magnitude among the
// results, and gives the factor by which the head's scale grows. The shift stores `result / factor`, and
// multiplies the scale by the factor. For a head that is not all finite the factor is NaN, and zeros are
// stored.
//
// A new scale moves every code off its grid, and one that is fitted to the largest value follows that value's
// rounding errors upwards, so that repeated shifts lengthen the keys without bound. The factor is therefore 1
// until a code would overflow, and then leaves room to spare. Doubling costs e4m3 no precision.
ROPEKIT_HD float scale_growth(float largest, DType dtype) {
  const float overflow = dtype == DType::i8 ? 127.5F : 464.0F;  // Half a step past the largest code.
  const float least = dtype == DType::i8 ? 1.25F : 2.0F;
  if (largest < overflow) return 1;
  return largest <= FLT_MAX ? greater(least, divided_by_largest_code(largest, dtype))
                            : bit_cast<float>(0x7FC00000U);
}

}  // namespace ropekit::detail
