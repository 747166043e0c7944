#include <cmath>
#include <numbers>
#include <numeric>

#include "tests/support/scenario.hpp"

namespace ropekit::test {
namespace {

ROPEKIT_ON_EVERY_DEVICE(Shift);

TEST_P(Shift, MatchesTheOracleOnRandomKeys) {
  for (uint64_t seed = 0; seed < 80; ++seed)
    ASSERT_TRUE(matches_oracle(device(), random_scenario(Call::shift, false, seed)));
}

TEST_P(Shift, MovesOnlyTheChosenSlotsOfACache) {
  for (uint64_t seed = 100; seed < 180; ++seed) {
    ASSERT_TRUE(matches_oracle(device(), random_scenario(Call::shift_slots, false, seed)));
  }
}

TEST_P(Shift, DoesNotReapplyTheAttentionFactor) {
  const Rope rope = Rope::from_parameters(
      {.head_dim = 64, .pairing = Pairing::split_half, .theta = 1e4},
      R"({"rope_type": "yarn", "factor": 4, "original_max_position_embeddings": 4096})");
  Workspace space(device());
  const Array& shifted = space.array_of(DType::f32, std::vector(4 * 128, 0.5));
  const Array& direct = space.array_of(DType::f32, shifted.values());
  const auto strided = [](const Array& array) { return array.view({2, 2, 64}, {256, 128, 1}); };
  space.run([&](const Backend& on) {
    rotate(rope, {.k = strided(shifted), .positions = 100}, on);
    shift(rope, {strided(shifted), -40}, on);
    rotate(rope, {.k = strided(direct), .positions = 60}, on);
  });
  for (int i = 0; i < shifted.size(); ++i) EXPECT_NEAR(shifted.get(i), direct.get(i), 3e-6);
  EXPECT_NEAR(std::hypot(shifted.get(0), shifted.get(32)) / std::hypot(0.5, 0.5), 1.1386, 1e-4);
}

// Turning by zero would not do: infinity times a sine of zero is NaN.
TEST_P(Shift, AKeyThatDoesNotMoveKeepsItsBits) {
  const Rope rope({.head_dim = 2, .pairing = Pairing::split_half, .theta = 1e4});
  for (const int64_t head_stride : {2, 6}) {
    Workspace space(device());
    const Array& k = space.array_of(DType::f32, std::vector<double>(12, INFINITY));
    const Tensor deltas = space.array_of(DType::i32, {1, -2, 1}).list();
    const int64_t token_stride = head_stride == 2 ? 4 : 2;
    space.run([&](const Backend& on) {
      shift(rope, {k.view({3, 2, 2}, {token_stride, head_stride, 1}), 2, deltas}, on);
    });
    for (const int token : {0, 1, 2}) {
      const int64_t first = token * token_stride + head_stride;
      EXPECT_EQ(k.get(first) == INFINITY && k.get(first + 1) == INFINITY, token == 1);
    }
  }
}

TEST_P(Shift, ReadsEveryFp8Code) {
  const Rope rope({.head_dim = 94, .pairing = Pairing::split_half, .inv_freq = std::vector(47, 0.0)});
  for (const DType dtype : kFp8DTypes) {
    Workspace space(device());
    Array& k = space.array_of(dtype, std::vector(256 * 94, 0.0));
    for (int i = 0; i < 256 * 47; ++i) k.set_bits(i / 47 * 94 + i % 47, i / 47);
    const std::vector<double> before = k.values();
    space.run([&](const Backend& on) { shift(rope, {k.view({256, 94}), 1}, on); });
    for (int i = 0; i < k.size(); ++i) {
      if (i % 94 >= 47) continue;
      ASSERT_TRUE(std::isnan(before[i]) ? std::isnan(k.get(i))
                                        : k.get(i) == std::clamp(before[i], -57344.0, 57344.0))
          << i / 94;
    }
  }
}

// Each head is one pair, which a shift by 1 turns by an eighth of a turn, so (x, x) becomes (0, x sqrt(2)).
TEST_P(Shift, CodesWithATokenScaleFillTheirRangeAgain) {
  const Rope rope({.head_dim = 2, .pairing = Pairing::split_half, .inv_freq = {std::numbers::pi / 4}});
  struct Case {
    DType dtype;
    double code, new_code;
  };
  for (const auto& [dtype, code, new_code] : {Case{DType::i8, 0, 0},
                                              {DType::i8, 3, 127},
                                              {DType::i8, -128, -127},
                                              {DType::f8_e4m3, 0x1p-9, 448},
                                              {DType::f8_e4m3, 448, 448}}) {
    Workspace space(device());
    const Array& codes = space.array_of(dtype, std::vector(2, code));
    const Array& scale = space.array_of(DType::f32, std::vector(1, 0.5));
    space.run([&](const Backend& on) {
      shift(rope, {.k = codes.view({1, 1, 2}), .delta = 1, .token_scales = scale.view({1, 1})}, on);
    });
    EXPECT_NEAR(codes.get(0), 0, 1e-9) << code;
    EXPECT_EQ(codes.get(1), new_code) << code;
    EXPECT_NEAR(scale.get(0) / (code == 0 ? 1 : code * std::numbers::sqrt2 / new_code), 0.5, 1e-6) << code;
  }
}

// The rounding alone would change these lengths by several percent.
TEST_P(Shift, ManyShiftsKeepTheLengthOfAHeadWithATokenScale) {
  for (const DType dtype : {DType::i8, DType::f8_e4m3}) {
    for (const int dim : {128, 22}) {
      const Rope rope({.head_dim = dim, .pairing = Pairing::split_half, .theta = 5e5});
      std::vector<double> first(dim);
      for (int i = 0; i < dim; ++i) first[i] = i == 1 ? 120 : i % 7 - 3;
      Workspace space(device());
      const Array& codes = space.array_of(dtype, first);
      const Array& scale = space.array_of(DType::f32, std::vector(1, 1.0));
      const auto length = [&] {
        const std::vector<double> now = codes.values();
        return scale.get(0) * std::sqrt(std::inner_product(now.begin(), now.end(), now.begin(), 0.0));
      };
      const double before = length();
      space.run([&](const Backend& on) {
        for (int i = 0; i < 300; ++i)
          shift(rope,
                {.k = codes.view({1, 1, dim}), .delta = -1 - i * i % 512, .token_scales = scale.view({1, 1})},
                on);
      });
      EXPECT_NEAR(length() / before, 1, 1e-3) << dim;
    }
  }
}

TEST_P(Shift, TakesSlotsAndDeltasForABatch) {
  const Rope rope({.head_dim = 2, .pairing = Pairing::split_half, .theta = 1e4});
  Workspace space(device());
  const Array& k = space.array_of(DType::f32, {1, 0, 1, 0, 1, 0, 1, 0});
  const Tensor deltas = space.array_of(DType::i32, {1, 2, 3, 4}).view({2, 2});
  const Tensor slots = space.array_of(DType::i32, {3, -1, 0, 2}).view({2, 2});
  space.run([&](const Backend& on) { shift(rope, {k.view({2, 2, 1, 2}), 0, deltas, slots}, on); });
  const double moved[] = {3, 0, 4, 1};
  for (int slot = 0; slot < 4; ++slot) EXPECT_NEAR(k.get(2 * slot + 1), std::sin(moved[slot]), 1e-6);
}

}  // namespace
}  // namespace ropekit::test
