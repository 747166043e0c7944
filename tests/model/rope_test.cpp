#include <gtest/gtest.h>

#include <cfenv>
#include <cmath>
#include <limits>

#include "ropekit/cpp/rope.hpp"
#include "tests/support/refusal.hpp"

namespace ropekit::test {
namespace {

constexpr Pairing kSplit = Pairing::split_half;

TEST(Rope, StepsAreTheNearestTurnFractions) {
  const Rope rope({.head_dim = 8, .pairing = kSplit, .inv_freq = {1, 1024, -1e-3, 1e-12}});
  // From mpmath at 200 bits.
  EXPECT_EQ(rope.info().steps[0], 0x28be60db9391054aU);
  EXPECT_EQ(rope.info().steps[1], 0xf9836e4e441529fcU);
  EXPECT_EQ(rope.info().steps[2], 0xfff591d2b973d2afU);
  EXPECT_EQ(rope.info().steps[3], 0x2ccc53U);
}

TEST(Rope, PartialRotaryTakesItsExponentFromTheSlice) {
  const Rope rope({.head_dim = 256, .pairing = kSplit, .theta = 1e4, .rotary_dim = 64, .rotary_offset = 192});
  EXPECT_EQ(rope.inv_freq()[16], 0.01);
  const Rope slice = rope.rotary_only();
  EXPECT_EQ(slice.head_dim(), 64);
  EXPECT_EQ(slice.rotary_offset(), 0);
  EXPECT_EQ(slice.inv_freq(), rope.inv_freq());
}

TEST(Rope, SpectrumOfTheClassicHead) {
  const Rope rope({.head_dim = 128, .pairing = kSplit, .theta = 1e4});
  EXPECT_NEAR(rope.wavelengths().front(), 6.28, 0.005);
  EXPECT_NEAR(rope.wavelengths().back(), 54410.1, 0.05);
  EXPECT_NEAR(rope.slowest_quarter_period(), 13602.5, 0.05);
}

TEST(Rope, IgnoresTheCallersRoundingMode) {
  const RopeOptions options{.head_dim = 128, .pairing = kSplit, .theta = 5e5};
  std::fesetround(FE_UPWARD);
  const Rope upward(options);
  EXPECT_EQ(std::fegetround(), FE_UPWARD);
  std::fesetround(FE_TONEAREST);
  EXPECT_EQ(upward.inv_freq(), Rope(options).inv_freq());
}

TEST(Rope, RefusesBadOptionsByName) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  const std::pair<RopeOptions, const char*> cases[] = {
      {{.head_dim = 8, .theta = 1e4}, "pairing"},
      {{.pairing = kSplit, .theta = 1e4}, "head_dim is 0"},
      {{.head_dim = 4098, .pairing = kSplit, .theta = 1e4, .rotary_dim = 2}, "head_dim is 4098"},
      {{.head_dim = 7, .pairing = kSplit, .theta = 1e4}, "rotary_dim is 7"},
      {{.head_dim = 514, .pairing = kSplit, .theta = 1e4}, "rotary_dim is 514"},
      {{.head_dim = 8, .pairing = kSplit, .theta = 1e4, .rotary_dim = 6, .rotary_offset = 4}, "does not fit"},
      {{.head_dim = 8, .pairing = kSplit, .theta = 1e4, .rotary_offset = -2}, "rotary_offset is -2"},
      {{.head_dim = 8, .pairing = kSplit}, "theta is 0"},
      {{.head_dim = 8, .pairing = kSplit, .theta = kInfinity}, "theta is inf"},
      {{.head_dim = 8, .pairing = kSplit, .theta = std::nan("")}, "theta is nan"},
      {{.head_dim = 2, .pairing = kSplit, .theta = 1e4, .inv_freq = {1}}, "not both"},
      {{.head_dim = 4, .pairing = kSplit, .inv_freq = {1}}, "inv_freq has 1"},
      {{.head_dim = 4, .pairing = kSplit, .inv_freq = {1, 1025}}, "inv_freq[1] is 1025"},
      {{.head_dim = 4, .pairing = kSplit, .theta = 1e4, .attention_factor = -1}, "attention_factor is -1"},
      {{.head_dim = 4, .pairing = kSplit, .theta = 1e4, .pair_axis = {0, 4}}, "pair_axis[1] is 4"},
  };
  for (const auto& bad : cases) EXPECT_TRUE(refused([&] { Rope{bad.first}; }, bad.second));
}

}  // namespace
}  // namespace ropekit::test
