// How a config's keys combine.
#include <gtest/gtest.h>

#include "tests/model/config_text.hpp"

namespace ropekit::test {
namespace {

TEST(Config, ThetaIsFoundUnderEitherSpelling) {
  EXPECT_NEAR(load("llama", R"("rope_parameters": {"rope_theta": 1e6})").inv_freq()[1], 0.805842, 5e-7);
  EXPECT_EQ(load("llama", R"("rope_theta": 1e6)"), split_half(128, 1e6));
}

TEST(Config, EverySchemeReadsItsKeys) {
  const std::pair<const char*, Scaling> cases[] = {
      {R"("type": "linear", "factor": 4)", LinearScaling{4}},
      {R"("type": "dynamic", "factor": 2)", DynamicNtkScaling{2, 2048}},
      {R"("type": "yarn", "factor": 4)", YarnScaling{4, 2048}},
      {R"("type": "yarn", "factor": null, "original_max_position_embeddings": 256)", YarnScaling{8, 256}},
      {R"("type": "yarn", "factor": 4, "beta_fast": 8, "beta_slow": 2, "mscale": 0.5, "mscale_all_dim": 2,
          "truncate": false)",
       YarnScaling{4, 2048, 8, 2, 0.5, 2, false}},
      {R"("type": "llama3", "factor": 8, "low_freq_factor": 1, "high_freq_factor": 4)",
       Llama3Scaling{8, 2048, 1, 4}},
      {R"("type": "proportional", "factor": 2, "partial_rotary_factor": 0.25)", ProportionalScaling{2, 0.25}},
  };
  for (const auto& [keys, scaling] : cases) {
    EXPECT_EQ(load("llama", std::string(R"("rope_scaling": {)") + keys + '}'), split_half(128, 1e4, scaling))
        << keys;
  }
}

TEST(Config, YarnsAttentionFactorIsAppliedOnce) {
  const std::string yarn = R"("rope_scaling": {"rope_type": "yarn", "factor": 128)";
  EXPECT_NEAR(load("llama", yarn + "}").attention_factor(), 1.4852, 5e-5);
  EXPECT_EQ(load("llama", yarn + R"(, "attention_factor": 1.4852})").attention_factor(), 1.4852);
  EXPECT_EQ(load("llama", yarn + R"(, "attention_factor": 1.0})").attention_factor(), 1);
}

TEST(Config, RopeScalingCannotHideRopeParameters) {
  const std::string both = R"("rope_parameters": {"rope_theta": 900}, "rope_scaling": )";
  const std::string linear = both + R"({"rope_type": "linear", "factor": 2})";
  EXPECT_TRUE(refused([&] { load("llama", linear); }, "rope_parameters.rope_theta is 900"));
  EXPECT_EQ(load("llama", linear + R"(, "rope_theta": 900)"), split_half(128, 900, LinearScaling{2}));
  EXPECT_EQ(load("llama", both + "{}"), split_half(128, 900));
}

TEST(Config, TwoValuesForOneSettingAreRefusedUntilOneIsIgnored) {
  const char* members = R"("original_max_position_embeddings": 128,
      "rope_parameters": {"type": "yarn", "factor": 2, "original_max_position_embeddings": 512})";
  expect_refused({{"llama", members, "original_max_position_embeddings is 512"}});
  EXPECT_EQ(load("llama", members, {.ignore = "original_max_position_embeddings"}),
            split_half(128, 1e4, YarnScaling{2, 512}));
  EXPECT_EQ(load("llama", members, {.ignore = "rope_parameters.original_max_position_embeddings"}),
            split_half(128, 1e4, YarnScaling{2, 128}));
}

TEST(Config, TheTextConfigHidesEveryOtherLevel) {
  const std::string others = R"("hidden_size": 8, "vision_config": {"rope_theta": 100}, )";
  EXPECT_EQ(load("llava", others + R"("text_config": {"model_type": "qwen2"})"), split_half(128, 1e4));
  EXPECT_EQ(load("qwen2_vl", others + R"("text_config": {"model_type": "qwen2_vl"})"), load("qwen2_vl_text"));
  EXPECT_EQ(load("qwen2_5_omni", others + R"("thinker_config": {"text_config": {"rope_theta": 50}})"),
            load("qwen2_5_omni_text", R"("rope_theta": 50)"));
  EXPECT_EQ(load("voxtral", R"("text_config": {"model_type": "llama"})"), split_half(128, 1e8));
}

TEST(Config, AWrapperThatTakesAnyModelFollowsTheInnerType) {
  const char* cohere = R"("text_config": {"model_type": "cohere"})";
  EXPECT_EQ(load("fuyu", cohere), load("cohere"));
  EXPECT_EQ(load("fuyu", R"("text_config": {})"), load("persimmon"));
  EXPECT_EQ(load("colqwen2", R"("vlm_config": {"model_type": "qwen3_vl"})"), load("qwen3_vl_text"));
  EXPECT_EQ(load("voxtral_realtime", R"("text_config": {"model_type": "voxtral_realtime_text"})"),
            split_half(128, 1e6));
  expect_refused({{"voxtral", cohere, R"(text_config.model_type is "cohere")"},
                  {"glmasr", cohere, R"(text_config.model_type is "cohere")"}});
}

TEST(Config, AWrongOrMissingValueIsNamedWithItsPath) {
  expect_refused({
      {"llama", R"("rope_theta": 0)", "rope_theta is 0"},
      {"llama", R"("rope_theta": "10000")", R"(rope_theta is "10000")"},
      {"llama", R"("rope_theta": 1e-30)", "raise rope_theta"},
      {"llama", R"("head_dim": 63)", "head_dim 63 gives"},
      {"deepseek_v3", R"("qk_rope_head_dim": 63)", "qk_rope_head_dim is 63"},
      {"llama", R"("head_dim": 64.5)", "head_dim is 64.5"},
      {"llama", R"("head_dim": 1e300)", "head_dim is 1e+300"},
      {"llama", R"("num_attention_heads": 0)", "num_attention_heads is 0"},
      {"llama", R"("hidden_size": 8)", "hidden_size over num_attention_heads"},
      {"llama", R"("rope_scaling": "linear")", R"(rope_scaling is "linear")"},
      {"llama", R"("rope_scaling": {"factor": 2})", "rope_scaling.rope_type is missing"},
      {"llama", R"("rope_scaling": {"type": "spiral"})", R"(rope_scaling.type is "spiral")"},
      {"llama", R"("rope_scaling": {"type": "mrope"})", "rope_scaling.mrope_section is missing"},
      {"llama", R"("rope_scaling": {"type": "yarn"})", "rope_scaling.factor is missing"},
      {"llama", R"("rope_scaling": {"type": "llama3", "factor": 8})", "low_freq_factor is missing"},
      {"llama", R"("rope_scaling": {"type": "yarn", "factor": 2, "truncate": "no"})", "truncate"},
      {"phi3", R"("rope_scaling": {"type": "su", "short_factor": [1, null]})", "short_factor[1] is null"},
      {"llava", R"("text_config": 5)", "text_config is 5"},
      {"novel", R"("text_config": {})", "text_config.model_type is missing"},
      {"llava", R"("text_config": {"model_type": "opt"})", R"(text_config.model_type is "opt")"},
      {"llama4", R"("text_config": {"rope_theta": -1})", "text_config.rope_theta is -1"},
  });
}

TEST(Config, AZeroIsNotMistakenForAnAbsentValue) {
  expect_refused({
      {"llama", R"("rope_scaling": {"type": "yarn", "factor": 2, "attention_factor": 0})",
       "attention_factor is 0"},
      {"llama", R"("rope_scaling": {"type": "proportional", "factor": 0})", "factor is 0"},
      {"llama", R"("rope_scaling": {"type": "proportional", "partial_rotary_factor": 0})", "factor is 0"},
      {"phi", R"("partial_rotary_factor": 0.001)", "partial_rotary_factor is 0.001"},
      {"stablelm", R"("head_dim": 2)", "head_dim 2 with"},
      {"gptj", R"("rotary_dim": 0)", "rotary_dim is 0"},
      {"deepseek_v3", R"("qk_rope_head_dim": 0)", "qk_rope_head_dim is 0"},
  });
}

Rope from_parameters(const char* json, RopeOptions options = {}) {
  options.head_dim = 8;
  options.pairing = Pairing::split_half;
  if (std::string_view(json).find("rope_theta") == std::string_view::npos) options.theta = 1e4;
  return Rope::from_parameters(options, json);
}

TEST(Parameters, FillTheOptionsThatAreUnset) {
  EXPECT_EQ(from_parameters("{}"), split_half(8, 1e4));
  EXPECT_EQ(
      from_parameters(R"({"rope_type": "dynamic", "factor": 2, "original_max_position_embeddings": 64})"),
      split_half(8, 1e4, DynamicNtkScaling{2, 64}));
  EXPECT_EQ(from_parameters(R"({"rope_type": "dynamic", "alpha": 4})"),
            split_half(8, 1e4, NtkAlphaScaling{4}));
  EXPECT_EQ(from_parameters(R"({"rope_theta": 50, "partial_rotary_factor": 0.5, "mrope_section": [1, 1]})"),
            Rope({.head_dim = 8,
                  .pairing = Pairing::split_half,
                  .theta = 50,
                  .rotary_dim = 4,
                  .pair_axis = {0, 1}}));
}

TEST(Parameters, AnAttentionFactorCountsUnderEveryScheme) {
  EXPECT_EQ(from_parameters(R"({"attention_factor": 1.5})").attention_factor(), 1.5);
  EXPECT_EQ(from_parameters(R"({"type": "linear", "factor": 2, "attention_factor": 1.5})").attention_factor(),
            1.5);
}

TEST(Parameters, MustAgreeWithTheOptionsThatAreSet) {
  EXPECT_EQ(from_parameters(R"({"partial_rotary_factor": 0.5})", {.rotary_dim = 4}).rotary_dim(), 4);
  EXPECT_EQ(from_parameters(R"({"rope_theta": 50})", {.theta = 50}), split_half(8, 50));
  const std::tuple<const char*, RopeOptions, const char*> cases[] = {
      {R"({"partial_rotary_factor": 0.5})", {.rotary_dim = 6}, "rotary_dim is 6"},
      {R"({"mrope_section": [2, 2]})", {.pair_axis = {0, 1, 0, 1}}, "pair_axis differs"},
      {R"({"type": "yarn", "factor": 2, "max_position_embeddings": 64, "attention_factor": 2})",
       {.attention_factor = 3},
       "attention_factor is 3"},
      {R"({"rope_theta": 50})", {.theta = 60}, "theta is 60"},
      {"{}", {.scaling = LinearScaling{2}}, "not both"},
      {R"({"type": "dynamic", "factor": 2})", {}, "max_position_embeddings is missing"},
      {R"({"full_attention": {}})", {}, "keyed by layer type"},
  };
  for (const auto& bad : cases) {
    EXPECT_TRUE(refused([&] { from_parameters(std::get<0>(bad), std::get<1>(bad)); }, std::get<2>(bad)));
  }
}

}  // namespace
}  // namespace ropekit::test
