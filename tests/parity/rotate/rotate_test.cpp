#include <cmath>

#include "tests/support/refusal.hpp"
#include "tests/support/scenario.hpp"

namespace ropekit::test {
namespace {

ROPEKIT_ON_EVERY_DEVICE(Rotate);

// Rotates one f32 head.
std::vector<double> rotated(const Device& device, const Rope& rope, const std::vector<double>& head,
                            int64_t position) {
  Workspace space(device);
  const Array& q = space.array_of(DType::f32, head);
  space.run([&](const Backend& on) {
    rotate(rope, {.q = q.view({1, q.size()}), .positions = position}, on);
  });
  return q.values();
}

void expect_near(const std::vector<double>& got, const std::vector<double>& expected) {
  ASSERT_EQ(got.size(), expected.size());
  for (size_t i = 0; i < got.size(); ++i) EXPECT_NEAR(got[i], expected[i], 1e-6) << "channel " << i;
}

TEST_P(Rotate, EachPairingTurnsItsOwnChannels) {
  const auto turn = [](Pairing pairing, int64_t position) {
    return rotated(device(), Rope({.head_dim = 4, .pairing = pairing, .theta = 1e4}), {1, 0, 0, 0}, position);
  };
  expect_near(turn(Pairing::interleaved, 1), {0.5403023, 0.8414710, 0, 0});
  expect_near(turn(Pairing::split_half, 1), {0.5403023, 0, 0.8414710, 0});
  expect_near(turn(Pairing::interleaved, -1), {0.5403023, -0.8414710, 0, 0});
  expect_near(turn(Pairing::interleaved, -2), {-0.4161468, -0.9092974, 0, 0});
  expect_near(turn(Pairing::interleaved, 257), {std::cos(257.0), std::sin(257.0), 0, 0});
  expect_near(turn(Pairing::interleaved, 131071), {-0.8179835, -0.5752417, 0, 0});
}

TEST_P(Rotate, PartialRotaryTakesItsFrequenciesFromTheRotarySize) {
  std::vector<double> head(256, 1), expected = head;
  for (int i = 0; i < 32; ++i) {
    const double angle = 7 * std::pow(1e4, -i / 32.0);
    expected[i] = std::cos(angle) - std::sin(angle);
    expected[i + 32] = std::sin(angle) + std::cos(angle);
  }
  const Rope rope({.head_dim = 256, .pairing = Pairing::split_half, .theta = 1e4, .rotary_dim = 64});
  expect_near(rotated(device(), rope, head, 7), expected);
}

TEST_P(Rotate, MatchesTheOracleAtEveryUsualHeadSize) {
  for (const int head_dim : {2, 6, 46, 64, 72, 80, 96, 128, 192, 256, 512}) {
    for (const DType dtype : kFloatDTypes) {
      for (const Pairing pairing : kPairings) {
        EXPECT_TRUE(matches_oracle(
            device(), {.rope{.head_dim = head_dim, .pairing = pairing, .theta = 5e5}, .dtype = dtype}));
      }
    }
  }
}

TEST_P(Rotate, MatchesTheOracleAtAnyAlignment) {
  for (const DType dtype : kFloatDTypes) {
    for (const int shift : {1, 2, 4}) {
      EXPECT_TRUE(matches_oracle(device(), {.dtype = dtype, .misalignment = shift}));
      EXPECT_TRUE(
          matches_oracle(device(), {.dtype = dtype, .misalignment = shift, .out_layout = Layout::bshd}));
      EXPECT_TRUE(
          matches_oracle(device(), {.dtype = dtype, .out_layout = Layout::bshd, .out_misalignment = shift}));
    }
  }
}

TEST_P(Rotate, ASeparateOutputReceivesTheChannelsThatPassThrough) {
  for (const auto& [head_dim, rotary_dim, offset] :
       {std::tuple(256, 64, 0), {192, 64, 128}, {4096, 2, 2047}, {4096, 512, 8}}) {
    const RopeOptions rope{head_dim, Pairing::split_half, 1e4, rotary_dim, offset};
    EXPECT_TRUE(matches_oracle(device(), {.rope = rope, .dtype = DType::bf16, .seq = 2}));
    EXPECT_TRUE(
        matches_oracle(device(), {.rope = rope, .dtype = DType::bf16, .seq = 2, .out_layout = Layout::bhsd}));
  }
}

TEST_P(Rotate, UnrolledRotarySizesHonourAnOffsetAndASeparateOutput) {
  for (const int rotary_dim : {64, 128}) {
    for (const DType dtype : kFloatDTypes) {
      for (const Pairing pairing : kPairings) {
        EXPECT_TRUE(matches_oracle(device(), {.rope{200, pairing, 1e4, rotary_dim, 40},
                                              .dtype = dtype,
                                              .seq = 2,
                                              .out_layout = Layout::padded}));
      }
    }
  }
}

TEST_P(Rotate, MatchesTheOracleOnRandomShapesStridesAndPositions) {
  for (uint64_t seed = 0; seed < 200; ++seed)
    ASSERT_TRUE(matches_oracle(device(), random_scenario(Call::rotate, false, seed)));
}

TEST_P(Rotate, LongSequencesWorkWithHeadsOutermost) {
  EXPECT_TRUE(matches_oracle(
      device(), {.dtype = DType::bf16, .batch = 2, .seq = 70, .q_heads = 2, .layout = Layout::bhsd}));
}

TEST_P(Rotate, TokensAndBatchesMayExceedAGridAxis) {
  Scenario scenario{.rope{.head_dim = 4, .pairing = Pairing::interleaved, .theta = 1e4},
                    .seq = 70000,
                    .q_heads = 1,
                    .k_heads = 0};
  EXPECT_TRUE(matches_oracle(device(), scenario));
  scenario.batch = std::exchange(scenario.seq, 1);
  EXPECT_TRUE(matches_oracle(device(), scenario));
}

TEST_P(Rotate, SubnormalsAreKept) {
  for (const auto& [dtype, magnitude] :
       {std::pair(DType::f32, 1e-40), {DType::bf16, 1e-38}, {DType::f16, 1e-5}}) {
    for (const Pairing pairing : kPairings) {
      EXPECT_TRUE(
          matches_oracle(device(), {.rope{94, pairing, 1e4}, .dtype = dtype, .magnitude = magnitude}));
    }
  }
}

TEST_P(Rotate, OverflowGivesInfinityAndNanStaysNan) {
  for (const auto& [dtype, large] : {std::pair(DType::f32, 3e38), {DType::bf16, 3e38}, {DType::f16, 6e4}}) {
    for (const Pairing pairing : kPairings) {
      const Rope rope({.head_dim = 94, .pairing = pairing, .inv_freq = std::vector(47, M_PI / 4)});
      Workspace space(device());
      const Array& q = space.array_of(dtype, std::vector(94, large));
      const Array& k = space.array(dtype, 94);  // NaN with every payload bit set.
      space.run([&](const Backend& on) { rotate(rope, {q.view({1, 94}), k.view({1, 94}), 1}, on); });
      for (int i = 0; i < 94; ++i) {
        EXPECT_EQ(q.get(i) == INFINITY, pairing == Pairing::interleaved ? i % 2 == 1 : i >= 47);
        EXPECT_TRUE(std::isnan(k.get(i)));
      }
    }
  }
}

// At position 0 the output is the input times the factor, exactly, and a factor of 1.5 makes many ties.
TEST_P(Rotate, EverySixteenBitValueRoundsToNearestEven) {
  for (const DType dtype : {DType::f16, DType::bf16}) {
    for (const Pairing pairing : kPairings) {
      const Rope rope(
          {.head_dim = 94, .pairing = pairing, .inv_freq = std::vector(47, 0.0), .attention_factor = 1.5});
      Workspace space(device());
      Array& q = space.array(dtype, 698 * 94);
      Array& expected = space.array(dtype, q.size());
      for (int i = 0; i < q.size(); ++i) {
        q.set_bits(i, i);
        if (!std::isfinite(q.get(i))) q.set(i, 1);
        expected.set(i, q.get(i) * 1.5);
      }
      space.run([&](const Backend& on) { rotate(rope, {.q = q.view({2, 349 * 94})}, on); });
      EXPECT_TRUE(q.values() == expected.values()) << name(dtype);
    }
  }
}

TEST_P(Rotate, SlicesOfPackedQkvLeaveVAlone) {
  const Rope rope({.head_dim = 64, .pairing = Pairing::split_half, .theta = 1e4});
  Workspace space(device());
  const Array& qkv = space.array_of(DType::f32, std::vector(3 * 8 * 64, 1.0));
  const Tensor all = qkv.view({3, 8, 64});
  space.run([&](const Backend& on) { rotate(rope, {all.slice(1, 0, 4), all.slice(1, 4, 2), 9}, on); });
  const std::vector<double> ones(64, 1), values = qkv.values();
  for (int head = 0; head < 3 * 8; ++head) {
    expect_near({&values[head * 64], &values[head * 64] + 64},
                head % 8 < 6 ? rotated(oracle(), rope, ones, 9 + head / 8) : ones);
  }
}

TEST_P(Rotate, ATokenAloneGetsTheBitsThatItGetsInABatch) {
  const Rope rope({.head_dim = 80, .pairing = Pairing::split_half, .theta = 1e4});
  Workspace space(device());
  const Array& together = space.array_of(DType::f32, std::vector(40 * 9 * 80, 0.3));
  const Array& apart = space.array_of(DType::f32, together.values());
  space.run([&](const Backend& on) {
    rotate(rope, {.q = together.view({40, 9, 80}), .positions = 1000}, on);
    for (int t = 0; t < 40; ++t)
      rotate(rope, {.k = apart.view({40, 9, 80}).slice(0, t, 1), .positions = 1000 + t}, on);
  });
  EXPECT_TRUE(together.bytes() == apart.bytes());
}

TEST_P(Rotate, NothingToDoSucceeds) {
  const Rope rope({.head_dim = 8, .pairing = Pairing::split_half, .theta = 1e4});
  Workspace space(device());
  const Array& k = space.array_of(DType::f32, std::vector(8, 1.0));
  space.run([&](const Backend& on) {
    rotate(rope, {.q = Tensor(nullptr, DType::f32, {0, 4, 8}), .positions = Tensor(nullptr, DType::i64, {0})},
           on);
    rotate(rope, {.q = Tensor(nullptr, DType::f32, {3, 0, 4, 8})}, on);
    rotate(rope, {Tensor(nullptr, DType::f32, {1, 0, 8}), k.view({1, 1, 8}), 5}, on);
  });
  expect_near(k.values(), rotated(oracle(), rope, std::vector(8, 1.0), 5));
}

TEST_P(Rotate, EachPairOfAnMropeReadsItsOwnAxis) {
  RopeOptions options{.head_dim = 128, .pairing = Pairing::split_half, .theta = 1e4};
  for (int i = 0; i < 64; ++i) options.pair_axis.push_back(i < 16 ? 0 : i < 40 ? 1 : 2);
  const Rope rope(options);
  std::vector<double> head(128), expected(128);
  for (int i = 0; i < 64; ++i) {
    const double angle = (i < 16 ? 1 : i < 40 ? 5 : 9) * std::pow(1e4, -i / 64.0);
    std::tie(head[i], expected[i], expected[64 + i]) = std::tuple(1, std::cos(angle), std::sin(angle));
  }
  Workspace space(device());
  const Array& q = space.array_of(DType::f32, head);
  const Array& k = space.array_of(DType::f32, head);
  const Array& cache = space.array(DType::f32, 128);
  const Tensor ids = space.array_of(DType::i32, {1, 5, 9}).view({3, 1});
  const Tensor slots = space.array_of(DType::i32, {0}).list();
  space.run([&](const Backend& on) {
    rotate(rope, {.q = q.view({1, 128}), .positions = ids}, on);
    rotate_and_cache(
        rope, {.k = k.view({1, 128}), .positions = ids, .cache{cache.view({1, 1, 1, 128})}, .slots = slots},
        on);
  });
  for (const Array* result : {&q, &k, &cache}) expect_near(result->values(), expected);
}

}  // namespace
}  // namespace ropekit::test
