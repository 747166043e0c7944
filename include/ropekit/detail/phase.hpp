// The recipe that gives every fast path the same bits. host/simd/angles-inl.hpp follows it lane by lane.
#pragma once

#include <cstdint>

#include "ropekit/detail/portable.hpp"

namespace ropekit::detail {

struct Angle {
  float cos;
  float sin;
};

// Minimax fits of sin(x pi/2) / x and (cos(x pi/2) - 1) / x^2, as polynomials in x^2, for |x| <= 1/2.
inline constexpr float kSin0 = 0x1.921fb4p+0F, kSin1 = -0x1.4abb68p-1F;
inline constexpr float kSin2 = 0x1.46496cp-4F, kSin3 = -0x1.2a7638p-8F;
inline constexpr float kCos0 = -0x1.3bd3ccp+0F, kCos1 = 0x1.03c1aep-2F;
inline constexpr float kCos2 = -0x1.55b146p-6F, kCos3 = 0x1.d47d46p-11F;

inline constexpr uint32_t kQuarterTurn = 1U << 30;
inline constexpr uint32_t kHalfTurn = 1U << 31;  // Also a float's sign bit.

// The angle in turns, scaled by 2^32.
ROPEKIT_HD uint32_t phase_of(int64_t position, uint64_t step) {
  return static_cast<uint32_t>(static_cast<uint64_t>(position) * step >> 32);
}

// Within 1.5e-7 of the true values at every phase, and exact at the quarter turns.
ROPEKIT_HD Angle unit_angle(uint32_t phase) {
  const float x = multiply(static_cast<float>(static_cast<int32_t>(phase << 2)), 0x1p-32F);
  const float xx = multiply(x, x);
  const float sin_tail = multiply_add(multiply_add(kSin3, xx, kSin2), xx, kSin1);
  const float cos_tail = multiply_add(multiply_add(kCos3, xx, kCos2), xx, kCos1);
  const float sin = multiply(multiply_add(sin_tail, xx, kSin0), x);
  const float cos = multiply_add(multiply_add(cos_tail, xx, kCos0), xx, 1.0F);

  const uint32_t nearest = phase + kQuarterTurn / 2;  // Its top two bits count quarter turns.
  const bool swap = opaque(nearest & kQuarterTurn) != 0;
  return {bit_cast<float>(bit_cast<uint32_t>(swap ? sin : cos) ^ ((nearest + kQuarterTurn) & kHalfTurn)),
          bit_cast<float>(bit_cast<uint32_t>(swap ? cos : sin) ^ (nearest & kHalfTurn))};
}

// `gain` is (A, A), or (A, -A) for the inverse.
ROPEKIT_HD Angle scaled(Angle unit, Angle gain) {
  return {multiply(unit.cos, gain.cos), multiply(unit.sin, gain.sin)};
}

ROPEKIT_HD Angle angle_of(int64_t position, uint64_t step, Angle gain) {
  return scaled(unit_angle(phase_of(position, step)), gain);
}

ROPEKIT_HD void rotate_pair(float& x, float& y, Angle angle) {
  const float turned_x = multiply_add(-y, angle.sin, multiply(x, angle.cos));
  y = multiply_add(x, angle.sin, multiply(y, angle.cos));
  x = turned_x;
}

}  // namespace ropekit::detail
