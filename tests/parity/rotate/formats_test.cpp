// FP8 outputs, and caches with a scale for each token and head.
#include <algorithm>
#include <cmath>

#include "tests/support/random.hpp"
#include "tests/support/scenario.hpp"

namespace ropekit::test {
namespace {

ROPEKIT_ON_EVERY_DEVICE(Formats);

TEST_P(Formats, AnyShapeMatchesTheOracle) {
  for (uint64_t seed = 1; seed <= 120; ++seed) {
    const Scenario plain = random_scenario(seed % 3 == 0 ? Call::rotate : Call::cache, seed % 2 == 0, seed);
    ASSERT_TRUE(matches_oracle(
        device(), with_random_formats(seed % 5 == 0 ? with_random_diffusion_features(plain) : plain)));
  }
}

TEST_P(Formats, ModelsShapesMatchTheOracle) {
  for (uint64_t seed = 1; seed <= 150; ++seed) {
    const bool prefill = seed % 13 == 0;
    Scenario plain = random_model_scenario(seed % 3 == 0 ? Call::rotate : Call::cache, prefill, seed);
    if (prefill) plain = filling(device(), plain);
    ASSERT_TRUE(matches_oracle(
        device(), with_random_formats(seed % 5 == 0 ? with_random_diffusion_features(plain) : plain)));
  }
}

struct StoredHead {
  std::vector<double> codes;
  double scale;
};

// Stores one bf16 head that starts with `values`, as K and as V, at position 0. The two must agree.
StoredHead stored_head(const Device& device, DType dtype, int head_dim, std::vector<double> values) {
  const Rope rope({.head_dim = head_dim, .pairing = Pairing::split_half, .theta = 1e4});
  const auto given = std::ssize(values);
  values.resize(head_dim);
  Workspace space(device);
  const auto input = [&] { return space.array_of(DType::bf16, values).view({1, 1, head_dim}); };
  const Array &k = space.array(dtype, head_dim), &v = space.array(dtype, head_dim),
              &scales = space.array(DType::f32, 2);
  const PagedCache cache{k.view({1, 1, 1, head_dim}), v.view({1, 1, 1, head_dim}),  {}, {},
                         scales.view({1, 1, 1}),      scales.view({1, 1, 1}, {}, 1)};
  const RotateAndCacheArgs args{{}, input(), input(), 0, cache, space.array_of(DType::i32, {0}).list()};
  space.run([&](const Backend& on) { rotate_and_cache(rope, args, on); });
  std::vector<double> codes = v.values();
  EXPECT_EQ(k.values(), codes);
  EXPECT_EQ(scales.bits(0), scales.bits(1));
  codes.resize(given);
  return {codes, scales.get(1)};
}

TEST_P(Formats, TokenScalesHaveTheirStatedEdges) {
  using Codes = std::vector<double>;
  for (const int head_dim : {16, 18}) {
    const StoredHead ties = stored_head(device(), DType::i8, head_dim, {-254, 1, 3, 5, -1, -3, 0.75});
    EXPECT_EQ(ties.codes, (Codes{-127, 0, 2, 2, 0, -2, 0}));
    EXPECT_EQ(ties.scale, 2);
    const StoredHead small =
        stored_head(device(), DType::f8_e4m3, head_dim, {448, 0x1p-9, 0x1p-10, 0x3p-10, 17, 19});
    EXPECT_EQ(small.codes, (Codes{448, 0x1p-9, 0, 0x1p-8, 16, 20}));
    EXPECT_EQ(small.scale, 1);
    for (const DType dtype : {DType::i8, DType::f8_e4m3}) {
      for (const double tiny : {0.0, 0x1p-130}) {
        const StoredHead zeros = stored_head(device(), dtype, head_dim, {tiny, -tiny});
        EXPECT_EQ(zeros.codes, (Codes{0, 0}));
        EXPECT_EQ(zeros.scale, 1e-6F);
      }
      EXPECT_EQ(stored_head(device(), dtype, head_dim, {0x1.FEp127, 1}).codes,
                (Codes{dtype == DType::i8 ? 127.0 : 448.0, 0}));
      for (const double bad : {double{NAN}, double{INFINITY}, -double{INFINITY}}) {
        const StoredHead spoiled = stored_head(device(), dtype, head_dim, {1, bad, 2});
        EXPECT_EQ(spoiled.codes, (Codes{0, 0, 0}));
        EXPECT_TRUE(std::isnan(spoiled.scale));
      }
    }
  }
}

TEST_P(Formats, AnFp8OutputSaturatesAndKeepsNanAndTheSignOfZero) {
  for (const int head_dim : {32, 34}) {
    const Rope rope({.head_dim = head_dim,
                     .pairing = Pairing::split_half,
                     .theta = 1e4,
                     .rotary_dim = 16,
                     .rotary_offset = head_dim - 16});
    for (const DType dtype : kFp8DTypes) {
      Workspace space(device());
      std::vector<double> values{1e30, -INFINITY, NAN, -0.0, -1e-30, 0.75};
      values.resize(head_dim);
      const Array& out = space.array(dtype, head_dim);
      const RotateArgs args{.q = space.array_of(DType::bf16, values).view({1, head_dim}),
                            .q_out = out.view({1, head_dim}),
                            .q_out_scale = space.array_of(DType::f32, {0.375}).list()};
      space.run([&](const Backend& on) { rotate(rope, args, on); });
      const double largest = dtype == DType::f8_e4m3 ? 448 : 57344;
      EXPECT_EQ(out.get(0), largest);
      EXPECT_EQ(out.get(1), -largest);
      EXPECT_TRUE(std::isnan(out.get(2)));
      EXPECT_EQ(out.bits(3), 0x80U);
      EXPECT_EQ(out.bits(4), 0x80U);
      EXPECT_EQ(out.get(5), 2);
    }
  }
}

// A cache of two blocks of two rows and three heads. Slot 0 moves by 0, 1 is not named, and 2 and 3 move.
struct ScaledShift {
  ScaledShift(const Device& device, const Rope& rope, DType dtype)
      : space(device), codes(space.array(dtype, 12 * rope.head_dim())), scales(space.array(DType::f32, 12)) {
    Random random(5);
    for (int i = 0; i < codes.size(); ++i) codes.set(i, random.real() * 100);
    for (int i = 0; i < 12; ++i) scales.set(i, 0.03 * (1.5 + random.real()));
    for (int i = 0; i < codes.size(); ++i) before.push_back(codes.get(i) * scales.get(i / rope.head_dim()));
    old_scales = scales.values();
    const ShiftArgs args{codes.view({2, 2, 3, rope.head_dim()}), 0,
                         space.array_of(DType::i32, {-512, 0, 9, 7}).list(),
                         space.array_of(DType::i64, {3, 0, -1, 2}).list(), scales.view({2, 2, 3})};
    space.run([&](const Backend& on) { shift(rope, args, on); });
  }

  Workspace space;
  Array& codes;
  Array& scales;
  std::vector<double> before;
  std::vector<double> old_scales;
};

TEST_P(Formats, AShiftRoundsTheCodesAgainAndKeepsTheirLength) {
  for (const RopeOptions& options : {RopeOptions{128, Pairing::split_half, 1e4},
                                     {64, Pairing::interleaved, 1e4, 32},
                                     {22, Pairing::split_half, 1e4, 10, 3}}) {
    for (const DType dtype : {DType::i8, DType::f8_e4m3}) {
      const Rope rope(options);
      const int dim = rope.head_dim();
      const ScaledShift got(device(), rope, dtype);
      std::vector<double> truth = got.before;
      shift(rope, {Tensor(&truth[6 * dim], DType::f64, {1, 3, dim}), 7}, Reference{});
      shift(rope, {Tensor(&truth[9 * dim], DType::f64, {1, 3, dim}), -512}, Reference{});
      for (int head = 0; head < 12; ++head) {
        double largest = 0, squares = 0, code_squares = 0;
        for (int i = head * dim; i < (head + 1) * dim; ++i) {
          largest = std::max(largest, std::abs(truth[i]));
          squares += truth[i] * truth[i];
          code_squares += got.codes.get(i) * got.codes.get(i);
        }
        const bool moved = head >= 6;
        const double step = moved ? largest / (dtype == DType::i8 ? 127 : 448) : got.old_scales[head];
        for (int i = head * dim; i < (head + 1) * dim; ++i) {
          const double bound = moved ? half_ulp(dtype, truth[i] / step) * step + 2e-6 * largest : 0;
          ASSERT_NEAR(got.codes.get(i) * step, truth[i], bound) << i;
        }
        EXPECT_NEAR(got.scales.get(head) * std::sqrt(code_squares / squares), 1, 4e-6);
      }
      if (device().is_oracle()) continue;
      const ScaledShift same(portable(), rope, dtype);
      EXPECT_TRUE(got.codes.bytes() == same.codes.bytes() && got.scales.bytes() == same.scales.bytes());
    }
  }
}

}  // namespace
}  // namespace ropekit::test
