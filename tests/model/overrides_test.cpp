// A caller's theta or scaling in place of a config's, and the theta that a Rope reports.
#include <gtest/gtest.h>

#include <limits>

#include "tests/model/config_text.hpp"

namespace ropekit::test {
namespace {

constexpr const char* kLinear = R"({"rope_type": "linear", "factor": 4})";
constexpr const char* kYarnWithoutLength = R"({"rope_type": "yarn", "factor": 4})";
constexpr const char* kScaledLlama =
    R"("rope_theta": 5e5, "max_position_embeddings": 8192, "rope_scaling": {"type": "linear", "factor": 2})";

TEST(Overrides, ANewThetaKeepsTheScaling) {
  const Rope rope = load("llama", kScaledLlama, {.theta = 1e6});
  EXPECT_EQ(rope, split_half(128, 1e6, LinearScaling{.factor = 2}));
}

TEST(Overrides, ThetaIsReplacedWhereverItsFamilyKeepsIt) {
  EXPECT_EQ(load("gpt_neox", R"("rotary_emb_base": 77)", {.theta = 500}),
            load("gpt_neox", R"("rotary_emb_base": 500)"));
  EXPECT_EQ(load("gemma3_text", "", {.layer_type = "sliding_attention", .theta = 500}), split_half(256, 500));
  EXPECT_EQ(load("qwen2_vl", R"("vision_config": {})", {.tower = "vision", .theta = 500}),
            Rope::axial({{40, 40}, Pairing::split_half, 500}));
}

TEST(Overrides, ANewScalingKeepsThetaAndTakesAMissingLengthFromTheConfig) {
  EXPECT_EQ(load("llama", kScaledLlama, {.scaling = "{}"}), split_half(128, 5e5));
  EXPECT_EQ(load("llama", kScaledLlama, {.scaling = R"({"rope_theta": 7})"}), split_half(128, 7));
  EXPECT_EQ(load("llama", kScaledLlama, {.theta = 1e6, .scaling = kYarnWithoutLength}),
            split_half(128, 1e6, YarnScaling{.factor = 4, .original_max_position_embeddings = 8192}));
  const char* dynamic = R"({"rope_type": "dynamic", "factor": 2, "original_max_position_embeddings": 100})";
  EXPECT_EQ(load("llama", kScaledLlama, {.scaling = dynamic}).valid_lengths().hi, 100);
}

TEST(Overrides, ANewScalingReplacesAFamilysOwnKeys) {
  EXPECT_EQ(load("qwen", R"("kv_channels": 128, "seq_length": 2048)", {.scaling = kYarnWithoutLength}),
            split_half(128, 1e4, YarnScaling{.factor = 4, .original_max_position_embeddings = 2048}));
}

TEST(Overrides, ANewScalingKeepsTheShapeTheAxesAndTheDirection) {
  for (const char* type : {"deepseek_v3", "gpt_neox", "qwen3_vl_text", "nanochat"}) {
    const Rope own = load(type);
    const Rope slowed = load(type, "", {.scaling = kLinear});
    std::vector<double> expected = own.inv_freq();
    for (double& frequency : expected) frequency /= 4;
    EXPECT_EQ(slowed.inv_freq(), expected) << type;
    EXPECT_EQ(slowed.pair_axis(), own.pair_axis()) << type;
    EXPECT_EQ(load(type, "", {.scaling = "{}"}), own) << type;
  }
}

TEST(Overrides, PairsThatStandStillStayStill) {
  const char* own = R"("rope_parameters": {"rope_type": "proportional", "partial_rotary_factor": 0.25})";
  const Rope slowed = load("llama", own, {.scaling = R"({"rope_type": "proportional", "factor": 2})"});
  EXPECT_EQ(slowed.inv_freq().front(), 0.5);
  EXPECT_EQ(slowed.inv_freq().back(), 0);
  expect_refused({{"llama", own, "keeps still"}}, {.scaling = kLinear});
}

TEST(Overrides, ARefusalSaysWhy) {
  expect_refused({{"llama", "", "theta is -1"}}, {.theta = -1});
  expect_refused({{"llama", "", "theta is inf"}}, {.theta = std::numeric_limits<double>::infinity()});
  expect_refused({{"llama", "", "scaling: not valid JSON"}}, {.scaling = "{"});
  expect_refused({{"llama", "", "give only one"}}, {.theta = 5, .scaling = R"({"rope_theta": 7})"});
  expect_refused({{"llama", "", "in the new scaling, factor"}}, {.scaling = R"({"rope_type": "linear"})"});
  expect_refused({{"llama", "", "in the new scaling, beta_fast"}},
                 {.scaling = R"({"rope_type": "linear", "factor": 4, "beta_fast": 9})"});
  expect_refused({{"llama", "", "rotary_dim is 128"}}, {.scaling = R"({"partial_rotary_factor": 0.5})"});
  expect_refused({{"qwen2_vl", R"("vision_config": {})", "axial"}}, {.tower = "vision", .scaling = kLinear});
}

TEST(Theta, IsTheBaseBeforeScaling) {
  EXPECT_EQ(load("llama", kScaledLlama).theta(), 5e5);
  EXPECT_EQ(load("llama", R"("rope_theta": 300, "rope_scaling": {"type": "ntk", "factor": 2})").theta(), 300);
  EXPECT_EQ(load("deepseek_v3", R"("rope_theta": 300)").rotary_only().theta(), 300);
  EXPECT_EQ(Rope::axial({{4, 8}, Pairing::interleaved, 300}).theta(), 300);
}

TEST(Theta, IsZeroWhereOnlyFrequenciesWereGiven) {
  EXPECT_EQ(Rope({.head_dim = 2, .pairing = Pairing::split_half, .inv_freq = {1}}).theta(), 0);
  EXPECT_EQ(Rope::deserialize(split_half(8, 300).serialize()).theta(), 0);
}

}  // namespace
}  // namespace ropekit::test
