// Lists of frequencies are from transformers 5.17, which works in f32.
#include <gtest/gtest.h>

#include <cmath>
#include <limits>

#include "tests/model/config_text.hpp"

namespace ropekit::test {
namespace {

constexpr int64_t kAnyLength = std::numeric_limits<int64_t>::max();

Rope scaled(const Scaling& scaling, int64_t seq_len = 0, double attention_factor = 0) {
  return Rope({.head_dim = 16,
               .pairing = Pairing::split_half,
               .theta = 1e4,
               .attention_factor = attention_factor,
               .scaling = scaling,
               .seq_len = seq_len});
}

void expect_frequencies(const Rope& rope, const std::vector<double>& expected) {
  const std::vector<double> actual = rope.inv_freq();
  ASSERT_EQ(actual.size(), expected.size());
  for (size_t i = 0; i < actual.size(); ++i) EXPECT_NEAR(actual[i], expected[i], 1e-6 * expected[i]) << i;
}

std::vector<double> unscaled_over(double divisor) {
  std::vector<double> frequencies = scaled({}).inv_freq();
  for (double& frequency : frequencies) frequency /= divisor;
  return frequencies;
}

std::pair<int64_t, int64_t> lengths(const Rope& rope) {
  return {rope.valid_lengths().lo, rope.valid_lengths().hi};
}

TEST(Scaling, LinearDividesEveryFrequencyAtAnyLength) {
  const Rope rope = scaled(LinearScaling{4}, 1'000'000);
  EXPECT_EQ(rope.inv_freq(), unscaled_over(4));
  EXPECT_EQ(rope.attention_factor(), 1);
  EXPECT_EQ(lengths(rope), std::pair(int64_t{1}, kAnyLength));
}

TEST(Scaling, DynamicNtkStartsBeyondTheTrainedLength) {
  const DynamicNtkScaling dynamic{2, 4096};
  EXPECT_EQ(scaled(dynamic, 4096).inv_freq(), unscaled_over(1));
  EXPECT_EQ(lengths(scaled(dynamic, 4096)), std::pair(int64_t{1}, int64_t{4096}));
  EXPECT_EQ(lengths(scaled(dynamic, 4097)), std::pair(int64_t{4097}, int64_t{4097}));
  expect_frequencies(scaled(dynamic, 8192), {1, 0.2702961, 0.07306, 0.01974783, 0.005337763, 0.001442777,
                                             0.0003899769, 0.0001054093});
}

TEST(Scaling, DynamicNtkKeepsNoStateBetweenLengths) {
  const DynamicNtkScaling dynamic{2, 4096};
  const Rope before = scaled(dynamic, 16);
  EXPECT_NE(scaled(dynamic, 8192), before);
  EXPECT_EQ(scaled(dynamic, 16), before);
}

TEST(Scaling, NtkAlphaIsALargerTheta) {
  expect_frequencies(scaled(NtkAlphaScaling{1000}),
                     split_half(16, 1e4 * std::pow(1000, 16.0 / 14)).inv_freq());
  EXPECT_EQ(split_half(2, 1e4, NtkAlphaScaling{1000}).inv_freq(), std::vector{1.0});
}

TEST(Scaling, YarnRampsBetweenFastAndSlowPairs) {
  YarnScaling yarn{.factor = 4, .original_max_position_embeddings = 4096};
  expect_frequencies(scaled(yarn),
                     {1, 0.3162278, 0.1, 0.02569351, 0.00625, 0.001383497, 0.00025, 7.905695e-05});
  yarn.truncate = false;
  expect_frequencies(scaled(yarn),
                     {1, 0.3162278, 0.1, 0.02861361, 0.006556971, 0.001285632, 0.00025, 7.905695e-05});
  expect_frequencies(scaled(YarnScaling{4, 4096, 8, 2}),
                     {1, 0.3162278, 0.1, 0.03162278, 0.0075, 0.001581139, 0.00025, 7.905695e-05});
}

TEST(Scaling, YarnsRampMayHaveNoWidthOrLieBeyondTheLastPair) {
  expect_frequencies(scaled(YarnScaling{4, 6}),
                     {1, 0.07905694, 0.025, 0.007905695, 0.0025, 0.0007905695, 0.00025, 7.905695e-05});
  expect_frequencies(scaled(YarnScaling{4, 1 << 30}), unscaled_over(1));
}

TEST(Scaling, AGivenAttentionFactorReplacesYarnsOwn) {
  const YarnScaling yarn{128, 4096};
  EXPECT_NEAR(scaled(yarn).attention_factor(), 1.4852, 5e-5);
  EXPECT_EQ(scaled(yarn, 0, 1.4852).attention_factor(), 1.4852);
  EXPECT_EQ(scaled(yarn, 0, 1).attention_factor(), 1);
}

TEST(Scaling, YarnsMscalesCountOnlyTogether) {
  EXPECT_DOUBLE_EQ(scaled(YarnScaling{4, 4096, 0, 0, 0.7, 1.2}).attention_factor(), 0.9405715251010841);
  EXPECT_DOUBLE_EQ(scaled(YarnScaling{4, 4096, 0, 0, 1, 0}).attention_factor(), 1.138629436111989);
  EXPECT_TRUE(refused([] { scaled(YarnScaling{4, 4096, 0, 0, 0.7, 0}); }, "set both"));
  EXPECT_TRUE(refused([] { scaled(YarnScaling{4, 4096, 0, 0, 0, 1.2}); }, "set both"));
  EXPECT_EQ(scaled(YarnScaling{0.5, 4096}).attention_factor(), 1);
}

TEST(Scaling, Llama3BlendsTheMiddleBandIfThereIsOne) {
  expect_frequencies(scaled(Llama3Scaling{8, 4096, 1, 4}),
                     {1, 0.3162278, 0.1, 0.03162278, 0.01, 0.001374325, 0.000125, 3.952847e-05});
  expect_frequencies(scaled(Llama3Scaling{8, 4096, 1, 1}),
                     {1, 0.3162278, 0.1, 0.03162278, 0.01, 0.003162278, 0.000125, 3.952847e-05});
}

TEST(Scaling, LongRopeSwitchesAboveTheTrainedLengthAndSaysWhere) {
  const LongRopeScaling longrope{32, 4096, std::vector(8, 2.0), std::vector(8, 8.0)};
  const Rope within = scaled(longrope, 4096);
  const Rope beyond = scaled(longrope, 4097);
  EXPECT_EQ(within, scaled(longrope));
  EXPECT_EQ(within.inv_freq(), unscaled_over(2));
  EXPECT_EQ(beyond.inv_freq(), unscaled_over(8));
  EXPECT_EQ(lengths(within), std::pair(int64_t{1}, int64_t{4096}));
  EXPECT_EQ(lengths(beyond), std::pair(int64_t{4097}, kAnyLength));
  EXPECT_DOUBLE_EQ(within.attention_factor(), std::sqrt(17.0 / 12));
  EXPECT_EQ(beyond.attention_factor(), within.attention_factor());
}

TEST(Scaling, ProportionalStopsTheSlowPairsAndKeepsTheWholeHeadsExponent) {
  expect_frequencies(scaled(ProportionalScaling{2, 0.4}), {0.5, 0.1581139, 0.05, 0, 0, 0, 0, 0});
  EXPECT_EQ(scaled(ProportionalScaling{}).inv_freq(), unscaled_over(1));
}

TEST(Scaling, RefusesBadFieldsByName) {
  const std::vector ones(8, 1.0);
  const std::pair<Scaling, const char*> cases[] = {
      {LinearScaling{}, "factor is 0"},
      {LinearScaling{std::nan("")}, "factor is nan"},
      {DynamicNtkScaling{2}, "original_max_position_embeddings is 0"},
      {NtkAlphaScaling{-1}, "alpha is -1"},
      {YarnScaling{4, 4096, 1, 2}, "beta_fast is 1"},
      {Llama3Scaling{8, 4096, 0, 4}, "low_freq_factor is 0"},
      {Llama3Scaling{8, 4096, 4, 1}, "high_freq_factor is 1"},
      {LongRopeScaling{2, 4096, ones, {1}}, "long_factor has 1 entries"},
      {LongRopeScaling{2, 4096, std::vector(8, 0.0), ones}, "short_factor[0] is 0"},
      {LongRopeScaling{0, 4096, ones, ones}, "factor is 0"},
      {ProportionalScaling{1, 1.5}, "partial_rotary_factor is 1.5"},
  };
  for (const auto& bad : cases) EXPECT_TRUE(refused([&] { scaled(bad.first); }, bad.second));
  EXPECT_TRUE(refused([] { scaled({}, -1); }, "seq_len is -1"));
  EXPECT_TRUE(refused([] { split_half(16, 1, YarnScaling{4, 4096}); }, "theta above 1"));
}

TEST(Scaling, RefusesAFieldOfAnotherScheme) {
  ropekit_scaling scaling = detail::raw_scaling(LinearScaling{2});
  scaling.beta_fast = 32;
  const auto options =
      detail::raw_options({.head_dim = 16, .pairing = Pairing::split_half, .theta = 1e4}, scaling);
  ropekit_rope* handle = nullptr;
  EXPECT_TRUE(refused([&] { detail::call(ropekit_rope_create, &options, &handle); }, "beta_fast is set"));
}

}  // namespace
}  // namespace ropekit::test
