#include <cmath>

#include "tests/support/decay_case.hpp"
#include "tests/support/scenario.hpp"

namespace ropekit::test {
namespace {

ROPEKIT_ON_EVERY_DEVICE(Scores);

RopeOptions head_of(int head_dim, Pairing pairing = Pairing::split_half) {
  return {.head_dim = head_dim, .pairing = pairing, .theta = 1e4};
}

TEST_P(Scores, AllOnesPeakAtTheQuery) {
  const std::vector<double> scores = StagedDecay(device(), {.num_keys = 100, .query = 32}).scores();
  EXPECT_NEAR(scores[32], std::sqrt(128), 2e-5);
  EXPECT_NEAR(scores[22], 7.569582, 2e-5);
  EXPECT_NEAR(scores[42], 7.569582, 2e-5);
}

TEST_P(Scores, OnePairGivesTheSineOfTheSignedDistance) {
  const Rope rope({.head_dim = 2, .pairing = Pairing::interleaved, .inv_freq = {0.5}, .attention_factor = 2});
  Workspace space(device());
  const Tensor q = space.array_of(DType::f32, {0, 1}).list();
  const Tensor k = space.array_of(DType::f32, {1, 0}).list();
  const Array& out = space.array(DType::f32, 7);
  space.run([&](const Backend& on) {
    scores(rope, {{.num_keys = 7, .query_position = 3, .q = q, .k = k, .scale = 0.25}, out.list()}, on);
  });
  for (int n = 0; n < 7; ++n) EXPECT_NEAR(out.get(n), std::sin(0.5 * (n - 3)), 1e-6);
}

TEST_P(Scores, FixedContentDependsOnTheDistanceAlone) {
  const std::vector<double> near =
      StagedDecay(device(), {.keys = Keys::fixed, .num_keys = 60, .query = 32}).scores();
  const std::vector<double> far =
      StagedDecay(device(), {.keys = Keys::fixed, .num_keys = 92, .query = 64}).scores();
  EXPECT_EQ(near, std::vector(far.begin() + 32, far.end()));
  EXPECT_NE(near[22], near[42]);
}

TEST_P(Scores, AnAbsentQOrKIsAllOnes) {
  for (const Keys keys : {Keys::only_q, Keys::only_k}) {
    EXPECT_TRUE(
        matches_oracle(device(), {.keys = keys, .num_keys = 20, .query = 7, .dtype = DType::bf16}, {}));
  }
}

TEST_P(Scores, KeysAfterACausalQueryScoreMinusInfinity) {
  for (const int query : {-1, 0, 8, 9, 30}) {
    const DecayCase decay{.rope = head_of(16),
                          .keys = Keys::real,
                          .num_keys = 10,
                          .query = query,
                          .causal = true,
                          .q_heads = 2};
    const std::vector<double> scores = StagedDecay(device(), decay).scores();
    for (int i = 0; i < 20; ++i)
      EXPECT_TRUE(i % 10 > query ? scores[i] == -INFINITY : std::isfinite(scores[i])) << i;
  }
}

TEST_P(Scores, CachedKeysScoreAsTheyDidBeforeTheyWereRotated) {
  const RopeOptions partial{.head_dim = 48,
                            .pairing = Pairing::split_half,
                            .theta = 1e4,
                            .rotary_dim = 32,
                            .attention_factor = 1.4};
  StagedDecay staged(
      device(),
      {.rope = partial, .keys = Keys::real, .num_keys = 20, .query = 13, .q_heads = 4, .kv_heads = 2});
  const std::vector<double> before = staged.scores();
  staged.space.run([&](const Backend& on) { rotate(staged.rope, {.k = staged.options.k}, on); });
  staged.options.rotated = true;
  const std::vector<double> after = staged.scores();
  // One bound for each of the two scorings, and one for the rotation.
  for (int i = 0; i < 80; ++i) EXPECT_NEAR(after[i], before[i], 3 * staged.bound(i / 20, i % 20));
}

TEST_P(Scores, StayExactTwoBillionPositionsAway) {
  for (const Keys keys : {Keys::fixed, Keys::real, Keys::cached}) {
    for (const int64_t query : {int64_t{1} << 31, -(int64_t{1} << 31)}) {
      EXPECT_TRUE(
          matches_oracle(device(), {.keys = keys, .num_keys = 12, .query = query}, {(int64_t{1} << 30) + 2}));
    }
  }
}

TEST_P(Scores, MatchTheOracleAtModelsHeadSizes) {
  for (const int head_dim : {72, 128, 192}) {
    for (const Pairing pairing : kPairings) {
      for (const DType dtype : kFloatDTypes) {
        DecayCase decay{.rope = head_of(head_dim, pairing),
                        .keys = Keys::real,
                        .num_keys = 5,
                        .query = 9,
                        .dtype = dtype,
                        .kv_heads = 2};
        for (const int q_heads : {2, 8}) {
          decay.q_heads = q_heads;
          EXPECT_TRUE(matches_oracle(device(), decay, {}));
        }
      }
    }
  }
}

TEST_P(Scores, MatchTheOracleForAnyHeadAndLayout) {
  for (uint64_t seed = 0; seed < 80; ++seed) {
    ASSERT_TRUE(matches_oracle(device(), random_decay_case(seed), {static_cast<int64_t>(seed % 9 + 1)}));
  }
}

TEST_P(Scores, MatchTheOracleAtTheLargestHead) {
  const RopeOptions largest{.head_dim = 4096,
                            .pairing = Pairing::interleaved,
                            .theta = 1e4,
                            .rotary_dim = 512,
                            .rotary_offset = 1024};
  EXPECT_TRUE(
      matches_oracle(device(), {.rope = largest, .keys = Keys::fixed, .num_keys = 5, .query = -2}, {}));
  EXPECT_TRUE(matches_oracle(
      device(), {.rope = largest, .keys = Keys::real, .num_keys = 3, .query = 4, .q_heads = 2}, {}));
}

// Equal terms round the same way at every step, so a long f32 sum of them drifts.
TEST_P(Scores, ThousandsOfEqualPassThroughChannelsKeepTheBound) {
  const RopeOptions wide{.head_dim = 4094, .pairing = Pairing::split_half, .theta = 1e4, .rotary_dim = 2};
  for (const Keys keys : {Keys::fixed, Keys::real}) {
    EXPECT_TRUE(
        matches_oracle(device(), {.rope = wide, .keys = keys, .num_keys = 1, .every_value = 0.1}, {}));
  }
}

// An f32 sum that starts with the large channel drops each of the others.
TEST_P(Scores, OneLargeChannelAmongTinyOnesKeepsTheBound) {
  constexpr double kTiny = 0x1.fp-25;
  for (const int head_dim : {64, 128}) {
    StagedDecay staged(device(), {.rope = head_of(head_dim),
                                  .keys = Keys::real,
                                  .num_keys = 1,
                                  .scale = 1,
                                  .dtype = DType::bf16,
                                  .q_heads = 8,
                                  .every_value = 1});
    for (int channel = 1; channel < head_dim; ++channel) staged.set_key(0, 0, channel, kTiny);
    // The pairs' magnitudes add up to the square root of 2.
    for (const double score : staged.scores())
      EXPECT_NEAR(score, 1 + (head_dim - 1) * kTiny, 1e-6 * std::sqrt(2) * head_dim / 64);
  }
}

TEST_P(Scores, MatchTheOracleWithMoreHeadsThanOneBlockHolds) {
  for (const auto& [q_heads, kv_heads] : {std::pair{35, 35}, {70, 2}, {66, 11}}) {
    const DecayCase decay{.rope = head_of(32),
                          .keys = Keys::real,
                          .num_keys = 4,
                          .query = 6,
                          .q_heads = q_heads,
                          .kv_heads = kv_heads};
    EXPECT_TRUE(matches_oracle(device(), decay, {4}));
  }
}

// A GPU has kernels of their own for these heads, which score a group four heads at a time.
TEST_P(Scores, MatchTheOracleForModelsGroups) {
  uint64_t seed = 0;
  for (const int head_dim : {64, 128}) {
    for (const auto& [group, kv_heads] :
         {std::pair{3, 11}, {5, 2}, {6, 6}, {7, 1}, {8, 5}, {12, 3}, {35, 1}}) {
      ++seed;
      const DecayCase decay{
          .rope = head_of(head_dim, seed % 2 == 0 ? Pairing::interleaved : Pairing::split_half),
          .keys = Keys::real,
          .num_keys = 9,
          .query = 5,
          .dtype = seed % 3 == 0 ? DType::f16 : DType::bf16,
          .q_heads = group * kv_heads,
          .kv_heads = kv_heads,
          .layout = seed % 4 == 0 ? KeyLayout::reversed : KeyLayout::token_major,
          .seed = seed};
      EXPECT_TRUE(matches_oracle(device(), decay, {4}));
    }
  }
}

TEST_P(Scores, NoKeysSucceed) {
  for (const Keys keys : {Keys::ones, Keys::real}) {
    EXPECT_TRUE(matches_oracle(device(), {.keys = keys, .num_keys = 0, .query = 5}, {1}));
  }
}

}  // namespace
}  // namespace ropekit::test
