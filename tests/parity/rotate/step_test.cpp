// The step of every family, into every format, and moving the keys that it has stored.
#include <cmath>

#include "tests/support/step_case.hpp"
#include "tests/support/stored_heads.hpp"

namespace ropekit::test {
namespace {

ROPEKIT_ON_EVERY_DEVICE(Step);

TEST_P(Step, OfEachFamilyMatchesTheOracle) {
  for (StepCase step : family_steps()) {
    for (const DType dtype : kFloatDTypes) {
      step.dtype = dtype;
      EXPECT_TRUE(step_matches_oracle(device(), step));
      StepCase without_norms = step;  // Then the bits must be the same too.
      without_norms.q_norm = without_norms.k_norm = without_norms.v_norm = {};
      EXPECT_TRUE(step_matches_oracle(device(), without_norms));
    }
  }
}

TEST_P(Step, WithRandomChoicesMatchesTheOracle) {
  for (uint64_t seed = 0; seed < 300; ++seed) ASSERT_TRUE(step_matches_oracle(device(), random_step(seed)));
}

TEST_P(Step, LeavesKeysThatShiftAndConvert) {
  std::vector<StepCase> steps = family_steps();
  for (uint64_t seed = 0; seed < 80; ++seed) steps.push_back(random_step(seed));
  for (StepCase& step : steps) {
    if (step.k_cache == DType::i8) step.k_cache = DType::f16;  // Other tests shift token scales.
    for (const bool converts : {false, true}) ASSERT_TRUE(moved_keys_match_oracle(device(), step, converts));
  }
}

TEST_P(Step, NormalizesATokenToTheSameBitsInABatchOfAnySize) {
  const StepCase step{.dtype = DType::f16,
                      .tokens = filling(device(), {}).seq,
                      .q_heads = 1,
                      .q_norm = NormChoice{},
                      .k_norm = NormChoice{.layer_norm = true},
                      .format = "indexer_fp8"};
  EXPECT_EQ(first_results(device(), step, 30), first_results(device(), step, step.tokens));
}

// One token's K and V are `values`, in pages of a preset.
class OneToken {
 public:
  OneToken(const Device& device, const char* format, const std::vector<double>& values, int misalignment = 0)
      : space_(device), dim_(static_cast<int>(values.size())) {
    const std::string name = format;
    const bool is_mla = name == "ds_mla", is_nvfp4 = name == "nvfp4";
    const Pages pages{&page_format(format), 4, 1, is_nvfp4 ? dim_ : 0, DType::bf16};
    Array& memory = space_.array(DType::u8, page_bytes(pages));
    const auto [k, v] = preset_heads(name, memory, memory.size(), pages, dim_);
    stored = is_mla ? v : k;
    std::vector<double> padded(misalignment);
    padded.insert(padded.end(), values.begin(), values.end());
    const Tensor head = space_.array_of(DType::bf16, padded).view({1, 1, dim_}, {}, misalignment);
    const Tensor one = is_nvfp4 ? space_.array_of(DType::f32, {1}).list() : Tensor();
    const RotateAndCacheArgs args{
        .k = is_mla ? head.slice(2, 0, 64) : head,
        .v = is_mla || is_nvfp4 ? head : Tensor(),
        .cache = PagedCache::from_pages(memory.view({1, memory.size()}), pages, one, one),
        .slots = space_.array_of(DType::i64, {0}).list(),
        .write_k = false};
    const Rope rope({dim_, Pairing::interleaved, 1e4, 64, dim_ - 64});
    space_.run([&](const Backend& on) { rotate_and_cache(rope, args, on); });
  }

  StoredHeads stored;

 private:
  Workspace space_;
  int dim_;
};

TEST_P(Step, StoresAGroupThatIsNotFiniteAsSuch) {
  for (const auto& [format, dim] :
       {std::pair("ds_mla", 512), {"ds_v4", 512}, {"ds_v41", 512}, {"indexer_fp8", 128}, {"nvfp4", 128}}) {
    for (const double bad : {NAN, INFINITY, -INFINITY}) {
      for (const int misalignment : {0, 1}) {
        std::vector<double> values(dim, 1.5);
        values[19] = bad;
        const OneToken token(device(), format, values, misalignment);
        const std::vector<double> read = token.stored.read(0, 0);
        for (int i = 0; i < dim; ++i) {
          const bool is_in_group = i / token.stored.group == 19 / token.stored.group;
          ASSERT_TRUE(is_in_group ? !std::isfinite(read[i]) : read[i] == 1.5) << format << ", channel " << i;
        }
      }
    }
  }
}

TEST_P(Step, RoundsFourBitTiesToEvenAndSaturates) {
  // The first group's scale is 1, the second's rounds down to 2^-9, the third's is 448, and the fourth's is
  // 0.
  const double tiny = 0x1p-9;
  std::vector<double> values{6,      0.25,  0.75,        1.25,      1.75,     2.5,     3.5, 5,
                             -0.125, -0.75, 0.251953125, 1.2578125, 2.515625, 5.03125, -6,  0};
  std::vector<double> expected{6, 0, 1, 1, 2, 2, 4, 4, -0.0, -1, 0.5, 1.5, 3, 6, -6, 0};
  for (const auto& [value, read] :
       {std::pair(-8.5 * tiny, -6 * tiny), {1e30, 6 * 448.0}, {1e-4, 0}, {0, 0}}) {
    values.resize(values.size() + 16, value);
    expected.resize(values.size(), read);
  }
  values.resize(128);
  expected.resize(128);
  for (const int misalignment : {0, 1}) {
    const std::vector<double> read = OneToken(device(), "nvfp4", values, misalignment).stored.read(0, 0);
    EXPECT_EQ(read, expected);
    EXPECT_TRUE(std::signbit(read[8]));
  }
}

// The groups' scales have each mantissa of e4m3. Multiplying by a reciprocal would miss some of these ties.
TEST_P(Step, FourBitCodesTakeTheCorrectlyRoundedQuotient) {
  std::vector<double> values, expected;
  for (int eighths = 8; eighths < 16; ++eighths) {
    for (const auto& [quotient, code] :
         {std::pair(6.0, 6.0), {0.25, 0}, {0.75, 1}, {1.25, 1}, {1.75, 2}, {2.5, 2}, {3.5, 4}, {5, 4}}) {
      values.resize(values.size() + 2, quotient * eighths / 8);
      expected.resize(values.size(), code * eighths / 8);
    }
  }
  for (const int misalignment : {0, 1})
    EXPECT_EQ(OneToken(device(), "nvfp4", values, misalignment).stored.read(0, 0), expected);
}

TEST_P(Step, ConvertGivesTheKeysOfTheNewRope) {
  const Rope old_rope({64, Pairing::split_half, 1e4, 32});
  RopeOptions options{64, Pairing::split_half, 3e5, 32};
  options.attention_factor = 1.2;
  const Rope new_rope(options);
  for (const int64_t start : {int64_t{0}, (int64_t{1} << 31) - 4}) {
    Workspace space(device());
    Array &converted = space.array_of(DType::f32, std::vector<double>(2 * 3 * 64, 0.5)),
          &direct = space.array_of(DType::f32, converted.values());
    space.run([&](const Backend& on) {
      rotate(old_rope, {.k = converted.view({2, 3, 1, 64}), .positions = start}, on);
      convert(old_rope, new_rope, {.k = converted.view({2, 3, 1, 64}), .start = start}, on);
      rotate(new_rope, {.k = direct.view({2, 3, 1, 64}), .positions = start}, on);
    });
    // Each of the three calls may be off by the design's bound.
    for (int64_t i = 0; i < direct.size(); ++i)
      ASSERT_NEAR(converted.get(i), direct.get(i), 3 * 1e-6 * 1.2 * std::hypot(0.5, 0.5)) << i;
  }
}

}  // namespace
}  // namespace ropekit::test
