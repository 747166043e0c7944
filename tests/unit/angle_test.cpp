#include <gtest/gtest.h>

#include <cmath>

#include "host/reference/number.hpp"
#include "ropekit/detail/phase.hpp"
#include "ropekit/device.cuh"

namespace ropekit::detail {
namespace {

// Worked out with mpmath at 60 digits.
constexpr struct {
  int64_t position;
  double frequency;
  long double cos, sin;
} kKnownAngles[] = {
    {1, 1.0, 0.540302305868139717401L, 0.841470984807896506653L},
    {-257, 1.0, 0.819305529144982200052L, 0.573357174815542639478L},
    {131071, 0.8659643233600653, -0.978270912936606112167L, -0.207330704195445263179L},
    {16777217, 0.0001, 0.993821097665145277635L, 0.110993809897875708477L},
    {2147483647, 0.8146172338565447, 0.565090330704632258712L, -0.825029040788340582335L},
    {-2147483647, 1023.9999999999999, 0.54495488889958769458L, -0.838465365453122358425L},
    {2147483647, 2.455140791131609e-06, 0.709345351746334196382L, 0.704861101179423443895L},
};

TEST(Angles, TheOracleIsGoodToEighteenDigits) {
  for (const auto& [position, frequency, cos, sin] : kKnownAngles) {
    EXPECT_LT(std::abs(reference::turn(position, frequency) - reference::Complex(cos, sin)), 1e-18L)
        << position;
  }
}

TEST(Angles, IntegerPhasesHoldAtTheLimitsOfPositionAndFrequency) {
  for (const auto& [position, frequency, cos, sin] : kKnownAngles) {
    const DeviceRope rope(Rope({.head_dim = 2, .pairing = Pairing::interleaved, .inv_freq = {frequency}}));
    EXPECT_NEAR(rope.angle(0, position).cos, static_cast<double>(cos), 1.5e-7);
    EXPECT_NEAR(rope.angle(0, position).sin, static_cast<double>(sin), 1.5e-7);
    const DeviceRope scaled(Rope(
        {.head_dim = 2, .pairing = Pairing::interleaved, .inv_freq = {frequency}, .attention_factor = 2}));
    EXPECT_NEAR(scaled.shift_angle(0, position).sin, static_cast<double>(sin), 1.5e-7);
  }
}

TEST(Angles, ThePolynomialsKeepTheirBoundAroundTheCircle) {
  double worst = 0;
  for (uint64_t phase = 0; phase < uint64_t{1} << 32; phase += 2039) {
    const double radians = static_cast<double>(phase) * 0x1p-31 * M_PI;
    const Angle angle = unit_angle(static_cast<uint32_t>(phase));
    worst =
        std::max({worst, std::abs(angle.cos - std::cos(radians)), std::abs(angle.sin - std::sin(radians))});
  }
  EXPECT_LT(worst, 1.5e-7);
}

TEST(Angles, QuarterTurnsAreExact) {
  constexpr float kCos[] = {1, 0, -1, 0, 1};
  for (uint32_t quarter = 1; quarter <= 4; ++quarter) {
    EXPECT_EQ(unit_angle(quarter * kQuarterTurn).cos, kCos[quarter]);
    EXPECT_EQ(unit_angle(quarter * kQuarterTurn).sin, kCos[quarter - 1]);
  }
}

}  // namespace
}  // namespace ropekit::detail
