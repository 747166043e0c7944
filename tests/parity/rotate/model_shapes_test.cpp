// The shapes of real models, which on a GPU take the token kernel.
#include <algorithm>
#include <cmath>

#include "tests/support/random.hpp"
#include "tests/support/scenario.hpp"

namespace ropekit::test {
namespace {

ROPEKIT_ON_EVERY_DEVICE(ModelShapes);

TEST_P(ModelShapes, MatchTheOracleAtDecode) {
  for (uint64_t seed = 1; seed <= 120; ++seed) {
    ASSERT_TRUE(matches_oracle(
        device(), random_model_scenario(seed % 4 < 2 ? Call::rotate : Call::cache, false, seed)));
  }
}

TEST_P(ModelShapes, MatchTheOracleAtPrefill) {
  for (uint64_t seed = 1; seed <= (device().is_cuda() ? 16 : 4); ++seed) {
    ASSERT_TRUE(matches_oracle(
        device(),
        filling(device(), random_model_scenario(seed % 4 < 2 ? Call::rotate : Call::cache, true, seed))));
  }
}

// Vision towers have heads of 72 or 88, Pythia rotates 20 channels, and vLLM leaves four bytes after a cached
// head.
TEST_P(ModelShapes, MatchTheOracleWithAnAlignmentOfFourOrEightBytes) {
  for (uint64_t seed = 1; seed <= 90; ++seed) {
    const bool prefill = seed % 18 < 2;
    Scenario s = random_model_scenario(seed % 4 < 2 ? Call::rotate : Call::cache, prefill, seed);
    Random random(seed);
    if (seed % 3 == 0) {
      s.rope = {random.among({72, 80, 88, 100}), s.rope.pairing, 1e4};
      s.rope.rotary_dim = s.rope.head_dim == 80 ? 20 : s.rope.head_dim;
      s.v_dim = s.rope.head_dim;
    } else {
      s.misalignment = random.among({0, 4, 8}) / size_of(s.dtype);
      s.out_misalignment = 4;
    }
    if (seed % 5 < 2) s = with_random_formats(s);
    if (seed % 7 < 2) s = with_random_diffusion_features(s);
    ASSERT_TRUE(matches_oracle(device(), prefill ? filling(device(), s) : s));
  }
}

TEST_P(ModelShapes, HeadsOf576AndF32HeadsOf512MatchTheOracle) {
  for (uint64_t seed = 1; seed <= 40; ++seed) {
    Scenario s = random_model_scenario(seed % 4 < 2 ? Call::rotate : Call::cache, seed <= 2, seed);
    const bool is_absorbed = seed % 2 == 1;  // These seeds have no norm.
    s.rope =
        is_absorbed ? RopeOptions{576, s.rope.pairing, 1e4, 64, 512} : RopeOptions{512, s.rope.pairing, 1e4};
    s.dtype = is_absorbed ? DType::bf16 : DType::f32;
    s.v_dim = 512;
    if (s.table) s.table = DType::f32;
    ASSERT_TRUE(matches_oracle(device(), seed <= 2 ? filling(device(), s) : s));
  }
}

TEST_P(ModelShapes, ALatentHasOneTokenScaleForAllItsChannels) {
  for (const DType codes : {DType::i8, DType::f8_e4m3}) {
    const Scenario mla{.rope = {64, Pairing::interleaved, 1e4},
                       .call = Call::cache,
                       .dtype = DType::bf16,
                       .q_heads = 3,
                       .k_heads = 1,
                       .fp8 = codes,
                       .v_heads = 1,
                       .v_dim = 512,
                       .token_scales = true};
    EXPECT_TRUE(matches_oracle(device(), mla));
    EXPECT_TRUE(matches_oracle(device(), filling(device(), mla)));
  }
}

// A warp searches 32 boundaries at a time, so these counts take it from no step to three.
TEST_P(ModelShapes, ARaggedBatchOfManySequencesEqualsItsPositions) {
  const Rope rope({.head_dim = 32, .pairing = Pairing::split_half, .theta = 1e4});
  for (const auto& [sequences, tokens] :
       {std::pair(1, 5), {32, 32}, {33, 70}, {1100, 60}, {40, 4300}, {1025, 4300}}) {
    Random random(sequences);
    std::vector<double> boundaries{0, static_cast<double>(tokens)}, offsets, ids;
    for (int i = 1; i < sequences; ++i) boundaries.push_back(random.below(tokens + 1));
    std::ranges::sort(boundaries);
    for (int i = 0; i < sequences; ++i) {
      offsets.push_back(random.below(100000));
      for (int j = 0; j < boundaries[i + 1] - boundaries[i]; ++j) ids.push_back(offsets[i] + j);
    }
    Workspace space(device());
    const Array& ragged = space.array_of(DType::f16, std::vector(tokens * 32, 0.5));
    const Array& listed = space.array_of(DType::f16, ragged.values());
    const Positions by_sequence = Positions::ragged(space.array_of(DType::i32, boundaries).list(),
                                                    space.array_of(DType::i64, offsets).list());
    const Positions by_token = space.array_of(DType::i32, ids).list();
    const int count = tokens;
    EXPECT_EQ(space.run([&](const Backend& on) {
      rotate(rope, {.q = ragged.view({count, 32}), .positions = by_sequence}, on);
      rotate(rope, {.q = listed.view({count, 32}), .positions = by_token}, on);
    }),
              0U);
    EXPECT_TRUE(ragged.bytes() == listed.bytes()) << sequences << " sequences";
  }
}

// The oracle's squares cannot overflow. Heads of 30 take the scalar kernel.
TEST_P(ModelShapes, ANormWhoseSquaresOverflowGivesNanAndNotZeros) {
  for (const int head_dim : {32, 30}) {
    const Rope rope({.head_dim = head_dim, .pairing = Pairing::split_half, .theta = 1e4});
    for (const int kind : {0, 1, 2, 3}) {
      Workspace space(device());
      Array& q = space.array(DType::bf16, head_dim);
      for (int i = 0; i < head_dim; ++i) q.set(i, i % 2 == 0 ? 1e20 : -1e20);
      RotateArgs args{.q = q.view({1, head_dim})};
      if (kind == 3) {
        args.q_layer_norm = LayerNorm{};
      } else {
        args.q_norm = RmsNorm{.gain = Gain::none, .after_rotation = kind == 1, .across_heads = kind == 2};
      }
      space.run([&](const Backend& on) { rotate(rope, args, on); });
      for (const double x : q.values())
        ASSERT_TRUE(device().is_oracle() ? std::abs(x) == 1 : std::isnan(x)) << kind;
    }
  }
}

TEST_P(ModelShapes, ATokensNormHasTheSameBitsInABatchOfAnySize) {
  const Rope rope({.head_dim = 80, .pairing = Pairing::split_half, .theta = 1e4});
  constexpr int kChannels = 7 * 80;
  for (const bool across_heads : {false, true}) {
    const auto first_token_among = [&](int tokens) {
      Workspace space(device());
      Array& q = space.array(DType::f16, tokens * kChannels);
      for (int i = 0; i < q.size(); ++i) q.set(i, std::sin(i % kChannels * 0.7) * 3);
      const RmsNorm norm{.gain = Gain::none, .across_heads = across_heads};
      space.run([&](const Backend& on) {
        rotate(rope, {.q = q.view({tokens, 7, 80}), .positions = 77, .q_norm = norm}, on);
      });
      return std::vector(q.bytes().begin(), q.bytes().begin() + 2 * kChannels);
    };
    EXPECT_EQ(first_token_among(1), first_token_among(filling(device(), {.k_heads = 0}).seq));
  }
}

}  // namespace
}  // namespace ropekit::test
