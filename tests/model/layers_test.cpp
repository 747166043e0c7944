// Models whose layers rotate differently.
#include <gtest/gtest.h>

#include "tests/model/config_text.hpp"

namespace ropekit::test {
namespace {

Rope full(const std::string& model_type, const std::string& members) {
  return load(model_type, members, {.layer_type = "full_attention"});
}

Rope sliding(const std::string& model_type, const std::string& members) {
  return load(model_type, members, {.layer_type = "sliding_attention"});
}

std::string alternating(const char* members) {
  return std::string(members) + R"(, "layer_types": ["sliding_attention", "full_attention",
                                                     "sliding_attention", "full_attention"])";
}

TEST(Layers, AskingForNeitherTypeListsBoth) {
  const char* both = R"("full_attention", "sliding_attention")";
  expect_refused({{"gemma3", "", both}});
  expect_refused({{"gemma3", "", both}}, {.layer_type = "global"});
  EXPECT_EQ(config_json_layer_types(config_text("gemma3")),
            (std::vector<std::string>{"full_attention", "sliding_attention"}));
}

TEST(Layers, NoTypeIsNeededWhereAllLayersAgree) {
  EXPECT_EQ(load("olmo3"), split_half(128, 5e5));
  EXPECT_EQ(load("mellum", R"("layer_types": ["sliding_attention"])"), split_half(128, 1e4));
}

TEST(Layers, OneSetOfParametersServesAnyType) {
  EXPECT_EQ(sliding("gpt_oss", ""), load("gpt_oss"));
  EXPECT_TRUE(config_json_layer_types(config_text("gpt_oss")).empty());
}

TEST(Layers, FlatScalingReachesOnlyTheLayersThatTheFamilyScales) {
  const std::string flat = R"("rope_scaling": {"type": "linear", "factor": 8}, "head_dim": 64, )";
  const std::string gemma = flat + R"("rope_theta": 300, "rope_local_base_freq": 200)";
  EXPECT_EQ(full("gemma3", gemma), split_half(64, 300, LinearScaling{8}));
  EXPECT_EQ(sliding("gemma3", gemma), split_half(64, 200));
  EXPECT_EQ(sliding("olmo3", flat + R"("rope_theta": 300)"), split_half(64, 5e5));
  EXPECT_EQ(sliding("modernbert", flat + R"("local_rope_theta": 100)"),
            split_half(64, 100, LinearScaling{8}));
}

TEST(Layers, KeyedParametersGiveEachTypeItsOwn) {
  const char* keyed = R"("rope_parameters": {"rope_type": "default",
      "full_attention": {"rope_type": "yarn", "factor": 4, "truncate": false, "rope_theta": 300},
      "sliding_attention": {"rope_theta": 200}}, "head_dim": 64, "max_position_embeddings": 512)";
  for (const char* model_type : {"gemma3", "laguna", "step3p5"}) {
    EXPECT_EQ(full(model_type, keyed), split_half(64, 300, YarnScaling{4, 512, 0, 0, 0, 0, false}));
    EXPECT_EQ(sliding(model_type, keyed), split_half(64, 200));
  }
}

TEST(Layers, DeepSeekV4ScalesItsCompressedLayersWithNoAttentionFactor) {
  const char* yarn =
      R"("qk_rope_head_dim": 32, "rope_scaling": {"type": "yarn", "factor": 16, "rope_theta": 1e4})";
  const Rope compress = load("deepseek_v4", yarn, {.layer_type = "compress"});
  EXPECT_EQ(compress.inv_freq(), split_half(32, 1.6e5, YarnScaling{16, 1 << 20}).inv_freq());
  EXPECT_EQ(compress.attention_factor(), 1);
  EXPECT_EQ(compress.rotary_offset(), 480);
  EXPECT_EQ(load("deepseek_v4", yarn, {.layer_type = "main"}).inv_freq(), split_half(32, 1e4).inv_freq());
  EXPECT_EQ(sliding("deepseek_v4", yarn), load("deepseek_v4", yarn, {.layer_type = "main"}));
  for (const char* type : {"compressed_sparse_attention", "heavily_compressed_attention"})
    EXPECT_EQ(load("deepseek_v4", yarn, {.layer_type = type}), compress);
}

TEST(Layers, Gemma4sFullLayersHaveTheirOwnWidthUnderEitherKey) {
  for (const char* width : {R"("global_head_dim": 128)",
                            R"("per_layer_config": {"01": {"head_dim": 128}, "03": {"head_dim": 128}})"}) {
    EXPECT_EQ(full("gemma4", alternating(width)), split_half(128, 1e6, ProportionalScaling{1, 0.25}));
    EXPECT_EQ(sliding("gemma4", alternating(width)), split_half(256, 1e4));
  }
}

TEST(Layers, PerLayerListsAreReadByType) {
  const std::string step =
      alternating(R"("rope_theta": [100, 300, 100, 300], "partial_rotary_factors": [1, 0.5, 1, 0.5])");
  EXPECT_EQ(full("step3p5", step).rotary_only(), split_half(64, 300));
  EXPECT_EQ(sliding("step3p5", step), split_half(128, 100));
  EXPECT_EQ(load("granite_swa", R"("layer_rope_theta": [0, 300, 300])"), split_half(128, 300));
  EXPECT_EQ(
      load("granite_swa", alternating(R"("layer_rope_theta": [100, 0, 100, 300])"), {.layer_type = "3"}),
      split_half(128, 300));
}

TEST(Layers, ATypeThatDoesNotRotateIsRefused) {
  for (const char* type :
       {"afmoe", "cohere2", "exaone4", "exaone_moe", "flint", "kolibri1", "muse_glimmer"}) {
    for (const std::string& members : {std::string(), alternating(R"("vocab_size": 1)")}) {
      EXPECT_TRUE(refused([&] { full(type, members); }, "no rotation")) << type;
      EXPECT_EQ(sliding(type, members), load(type)) << type;
    }
  }
  expect_refused({{"llama4", "", "no rotation"}, {"llama4", R"("no_rope_layers": [])", "no rotation"}},
                 {.layer_type = "full_attention"});
  EXPECT_EQ(load("llama4", "", {.layer_type = "chunked_attention"}), load("llama4"));
  expect_refused({{"qwen3_next", "", "no rotation"}}, {.layer_type = "linear_attention"});
  expect_refused({{"cohere2", R"("sliding_window": null)", "no rotation"}});
}

TEST(Layers, AConfigMayRotateTheTypeThatItsFamilyUsuallyDoesNot) {
  EXPECT_EQ(full("exaone4", R"("sliding_window": null)"), split_half(128, 1e4));
  EXPECT_EQ(full("llama4", R"("no_rope_layers": [1, 1], "attention_chunk_size": null)"), load("llama4"));
  const std::string moe =
      R"("layer_types": ["full_attention", "full_attention"], "mlp_layer_types": ["dense", "sparse"])";
  EXPECT_EQ(load("cohere2_moe", moe, {.layer_type = "0"}), load("cohere2_moe"));
  expect_refused({{"cohere2_moe", moe.c_str(), "layer 1 has no rotation"}}, {.layer_type = "1"});
}

TEST(Layers, AnIndexTellsApartLayersOfOneType) {
  expect_refused({{"smollm3", "", "give each layer's index"}}, {.layer_type = "full_attention"});
  EXPECT_EQ(load("smollm3", "", {.layer_type = "2"}), split_half(128, 2e6));
  expect_refused({{"smollm3", "", "layer 3 has no rotation"},
                  {"llama", R"("num_hidden_layers": 3)", "the model has 3 layers"},
                  {"cohere2", "", "no layer_types"},
                  {"mllama", R"("cross_attention_layers": [3, 8])", "no rotation"},
                  {"gemma3", "", "give a layer_type"}},
                 {.layer_type = "3"});
  EXPECT_EQ(load("gemma3", alternating(R"("rope_theta": 300)"), {.layer_type = "3"}), split_half(256, 300));
}

TEST(Layers, ATypeThatTheFileLacksIsRefused) {
  for (const char* name : {"full_atention", "global", "full"}) {
    expect_refused({{"llama4", "", R"(one of "chunked_attention", "full_attention", or)"},
                    {"smollm3", "", R"(one of "full_attention", or)"},
                    {"llama", "", R"(one of "full_attention", "sliding_attention", or)"}},
                   {.layer_type = name});
  }
  EXPECT_EQ(sliding("mistral", ""), split_half(128, 1e4));
}

TEST(Layers, AHybridTakesAnIndexOnlyWithLayerTypes) {
  const char* words = "no layer_types";
  expect_refused({{"qwen3_next", "", words},
                  {"qwen3_5", "", words},
                  {"bamba", R"("attn_layer_indices": [3])", words},
                  {"lfm2", R"("full_attn_idxs": [3])", words},
                  {"recurrent_gemma", "", words},
                  {"minimax", R"("attn_type_list": [0, 1])", words}},
                 {.layer_type = "0"});
  EXPECT_EQ(full("lfm2", R"("full_attn_idxs": [3])"), split_half(80, 1e6));
  EXPECT_EQ(load("lfm2", R"("layer_types": ["conv", "full_attention"])", {.layer_type = "1"}),
            split_half(80, 1e6));
}

TEST(Layers, LayersOfOneTypeMustAgree) {
  const std::tuple<const char*, const char*, const char*> cases[] = {
      {"step3p5", R"("rope_theta": [100, 300, 100, 400])", "rope_theta[1] and rope_theta[3] differ"},
      {"step3p5", R"("rope_theta": [100, 300])", "as long as layer_types"},
      {"gemma4", R"("per_layer_config": {"1": {"head_dim": 128}})", "every layer of its type"},
      {"gemma4", R"("per_layer_config": {"1": {"head_dim": 128}, "3": {"head_dim": 64}})", "every layer"},
      {"gemma4", R"("per_layer_config": {"9": {"head_dim": 128}})", "per_layer_config.9"},
      {"llama", R"("per_layer_config": {"1": {"rope_theta": 5}})", "per_layer_config.1.rope_theta"},
  };
  for (const auto& bad : cases) {
    EXPECT_TRUE(refused([&] { full(std::get<0>(bad), alternating(std::get<1>(bad))); }, std::get<2>(bad)));
  }
}

TEST(Layers, ParametersOfTheWrongFormForTheFamilyAreRefused) {
  expect_refused({
      {"llama", R"("rope_parameters": {"full_attention": {}})", "none by layer type"},
      {"gemma4", R"("rope_scaling": {"type": "linear", "factor": 2})", "keyed by layer type"},
      {"laguna", R"("rope_parameters": {"full_attention": {}})", "full_attention.rope_theta is missing"},
      {"laguna", R"("rope_parameters": {"a\u0000b": {}})", "no name"},
  });
}

}  // namespace
}  // namespace ropekit::test
