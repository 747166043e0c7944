// Nothing that a config says about the rotation is dropped, unless the caller names it.
#include <gtest/gtest.h>

#include "tests/model/config_text.hpp"

namespace ropekit::test {
namespace {

TEST(UnreadKey, IsRefusedByName) {
  expect_refused({
      {"llama", R"("rope_scaling": {"type": "linear", "factor": 2}, "rope_scaling": null)",
       "rope_scaling is given twice"},
      {"llama", R"("rope_scaling": {"type": "linear", "factor": 2, "factor": 4})",
       "rope_scaling.factor is given twice"},
      {"llama", R"("rope_thetha": 1e6)", "misspelling of rope_theta"},
      {"llama", R"("rpoe_theta": 1e6)", "misspelling of rope_theta"},
      {"llama", R"("Rope-Scaling": {"factor": 2})", "misspelling of rope_scaling"},
      {"llama", R"("head_dims": 64)", "misspelling of head_dim"},
      {"llama", R"("rope_scaling": {"scaling_type": "linear", "scaling_factor": 4})",
       "rope_scaling.scaling_factor"},
      {"llama", R"("rope_scaling": {"type": "yarn", "factor": 4, "beta_fats": 8})", "rope_scaling.beta_fats"},
      {"llama", R"("rope_scaling": {"rope_type": "default", "type": "linear", "factor": 4})",
       "rope_scaling.factor"},
      {"llama", R"("rope_parameters": {"rope_theta": 5e5}, "rope_scaling": {"type": "linear", "factor": 2})",
       "rope_parameters.rope_theta"},
      {"llama", R"("rope_theta": 5e5, "rope_parameters": {"rope_theta": 1e4})",
       "rope_theta is 500000.0, but would have no effect: rope_parameters.rope_theta overrides it"},
      {"llama", R"("rope_parameters": {"use_fope": true})", "rope_parameters.use_fope"},
      {"llama", R"("partial_rotary_factor": 0.5)", "partial_rotary_factor"},
      {"llama", R"("rope_interleaved": true)", "rope_interleaved"},
      {"llama", R"("use_rope": false)", "use_rope"},
      {"step3p5", R"("yarn_only_types": ["sliding_attention"])", "yarn_only_types"},
      {"gpt_neox", R"("rope_theta": 5e5)", "rope_theta"},
      {"qwen3_vl", R"("rope_scaling": {"mrope_interleaved": false})", "mrope_interleaved"},
      {"qwen2_vl", R"("text_config": {}, "rope_scaling": {"type": "yarn", "factor": 4})",
       "are under text_config"},
      {"llama", R"("rope_theta": 7, "rope_th\u0065ta": 8)", "rope_theta is given twice"},
      {"llama", R"("rope_traditional": true)", "give the pairing"},
      {"llama", R"("head_size": 64)", "head_size is 64"},
      {"llama", R"("position_embedding_base": 1e6)", "position_embedding_base"},
      {"gpt_neox", R"("head_dim": 64)", "head_dim is 64"},
      {"llama", R"("rope_scaling": {"attention_factor": 1.5})", "attention_factor is 1.5"},
      {"mimo_v2_flash", R"("head_dim": 192, "swa_head_dim": 96)", "swa_head_dim"},
  });
}

TEST(UnreadKey, AFalseOrANullThatMeansSomethingIsRefused) {
  expect_refused({
      {"mistral", R"("rope_scaling": {"type": "yarn", "factor": 4, "apply_yarn_scaling": false})",
       "apply_yarn_scaling is false"},
      {"llama", R"("rope_scaling": {"type": "linear", "factor": 4}, "use_rope_scaling": false)",
       "use_rope_scaling is false"},
      {"llama", R"("attn_use_rope": false)", "attn_use_rope is false"},
      {"llama", R"("rope_scaling": {"type": "yarn", "factor": 4, "truncate": null})", "truncate is null"},
      {"deepseek_v3", R"("rope_interleave": null)", "rope_interleave is null"},
      {"llama", R"("rope_theta": null)", "rope_theta is null"},
      {"gemma3_text", R"("rope_local_base_freq": null)", "rope_local_base_freq is null"},
      {"gptj", R"("rotary_dim": null)", "rotary_dim is null"},
      {"phi", R"("partial_rotary_factor": null)", "partial_rotary_factor is null"},
      {"clvp_encoder", R"("use_rotary_embedding": null)", "use_rotary_embedding is null"},
  });
  EXPECT_EQ(load("modernbert", R"("global_rope_theta": 500, "local_rope_theta": null)"), split_half(64, 500));
}

TEST(UnreadKey, WhatPublishedFilesRepeatOrSayAboutOtherThingsIsAccepted) {
  const std::pair<const char*, const char*> cases[] = {
      {"llama",
       R"("rope_interleaved": false, "rope_scaling": null, "vocab_size": 1, "vocab_size": 2, "properties": 3)"},
      {"llama", R"("rope_theta": 5, "rope_theta": 5, "v_head_dim": 64, "use_mrope": false)"},
      {"llama",
       R"("rope_scaling": {"type": "yarn", "factor": 4, "finetuned": true, "extrapolation_factor": 1})"},
      {"gpt_neox",
       R"("rope_theta": 1e4, "rotary_emb_base": 1e4, "rotary_pct": 0.25, "partial_rotary_factor": 0.25)"},
      {"step3p5", R"("rope_parameters": {"full_attention": {"rope_theta": 5}}, "rope_theta": [5, 5],
          "partial_rotary_factors": [1, 1], "yarn_only_types": ["full_attention"])"},
      {"llama", R"("use_rope_scaling": false, "use_dynamic_ntk": false, "rope_traditional": false)"},
      {"phi",
       R"("rope_theta": 1e4, "partial_rotary_factor": 0.5, "rope_parameters": {"rope_theta": 7, "partial_rotary_factor": 1})"},
      {"smollm3", R"("no_rope_layers": [1, 0], "no_rope_layer_interval": 2)"},
      {"glm_moe_dsa", R"("rope_interleave": true, "indexer_rope_interleave": true)"},
      {"qwen3_vl", R"("rope_scaling": {"mrope_interleaved": true, "interleaved": true})"},
      {"qwen2_vl", R"("rope_theta": 5, "rope_scaling": {"type": "mrope", "mrope_section": [16, 24, 24]},
          "text_config": {"rope_theta": 5, "rope_scaling": {"rope_type": "default", "mrope_section": [16, 24, 24]}})"},
      {"hunyuan_v1_dense",
       R"("rope_scaling": {"type": "dynamic", "alpha": 1000, "factor": 1, "beta_fast": 32})"},
      {"bailing_hybrid",
       R"("head_dim": 128, "partial_rotary_factor": 0.5, "rotary_dim": 64, "rope_interleave": true)"},
  };
  for (const auto& [model_type, members] : cases) EXPECT_NO_THROW(load(model_type, members)) << members;
}

TEST(UnreadKey, AMisspeltSwitchIsRefusedWhateverItsValue) {
  expect_refused({
      {"deepseek_v3", R"("rope_interleav": false)", "misspelling of rope_interleave"},
      {"deepseek_v3", R"("rope_interleav": true)", "misspelling of rope_interleave"},
      {"qwen", R"("use_dynamc_ntk": false, "kv_channels": 64, "seq_length": 8)", "use_dynamc_ntk"},
      {"llama", R"("rope_scaling": {"type": "yarn", "factor": 4, "truncat": false})", "truncat is false"},
  });
  EXPECT_EQ(load("deepseek_v3", R"("rope_interleave": false)").pairing(), Pairing::split_half);
}

TEST(UnreadKey, TwoNamesOfASchemeMustAgree) {
  const RopeOptions options{.head_dim = 8, .pairing = Pairing::split_half, .theta = 5};
  for (const std::string other : {"yarn", "default"}) {
    const std::string block = R"({"rope_type": "linear", "factor": 4, "type": ")" + other + "\"}";
    EXPECT_TRUE(refused([&] { load("llama", R"("rope_scaling": )" + block); }, "rope_type overrides it"));
    EXPECT_TRUE(
        refused([&] { std::ignore = Rope::from_parameters(options, block); }, "rope_type overrides it"));
  }
  EXPECT_EQ(load("qwen2_vl", R"("rope_scaling": {"rope_type": "default", "type": "mrope"})"),
            load("qwen2_vl"));
  const std::string phi = R"("head_dim": 2, "rope_scaling": {"short_factor": [2], "long_factor": [3], )";
  EXPECT_EQ(load("phi3", phi + R"("rope_type": "longrope", "type": "su"})"),
            load("phi3", phi + R"("type": "yarn"})"));
}

TEST(UnreadKey, AWrapperIsCheckedApartFromItsTowers) {
  const std::string text = R"("text_config": {"rope_theta": 500}, )";
  for (const char* key :
       {R"("rope_scalling": {"factor": 2})", R"("rope_thetha": 7)", R"("rope_traditional": true)",
        R"("rope_interleave": true)", R"("rotary_dim": 32)", R"("head_dim": 8)"}) {
    EXPECT_TRUE(refused([&] { load("llava", text + key); }, "are under text_config")) << key;
  }
  EXPECT_EQ(load("llava", text + R"("vision_rope_theta": 7, "use_image_rope": true, "head_dim": 128)"),
            split_half(128, 500));
}

TEST(UnreadKey, AnotherToolsKeyMustAgreeWithTheRope) {
  for (const char* key :
       {R"("position_embedding_type": "alibi")", R"("position_embedding_type": "nope")",
        R"("position_embedding_type": "absolute")", R"("position_embedding_type": "rope_gptj")",
        R"("scaling": {"factor": 4})", R"("scaling_factor": 4)", R"("factor": 4)", R"("attention_factor": 2)",
        R"("freq_base": 1e6)", R"("interleaved": true)", R"("kv_channels": 64)"}) {
    EXPECT_TRUE(refused([&] { load("llama", key); }, "would have no effect")) << key;
  }
  EXPECT_EQ(load("llama", R"("position_embedding_type": "rope", "kv_channels": 128, "scaling_factor": 1)"),
            split_half(128, 1e4));
  EXPECT_EQ(load("cohere2", R"("position_embedding_type": "rope_gptj")"), load("cohere2"));
  EXPECT_EQ(load("zamba2", R"("use_mem_rope": true, "kv_channels": 80)"), split_half(160, 1e4));
}

TEST(UnreadKey, NoAdviceLeadsToADefaultTheta) {
  const char* advice = "move it, since without it rope_theta gets the default of 10000";
  expect_refused({
      {"llama", R"("rope_parameters": {"rope_theta": 1e6}, "rope_scaling": {"type": "yarn", "factor": 4})",
       advice},
      {"llama", R"("rope_thetha": 1e6)", advice},
      {"llama", R"("rope_parametres": {"rope_theta": 1e6})", advice},
      {"llama", R"("rope_theta": 1e6, "rope_thetha": 5)", "ignore 'rope_thetha'"},
  });
}

TEST(UnreadKey, ThoseOfAnotherLayerTypeCountAsRead) {
  const char* members =
      R"("rope_theta": 5, "rope_local_base_freq": 7, "rope_scaling": {"type": "linear", "factor": 8})";
  EXPECT_EQ(load("gemma3_text", members, {.layer_type = "full_attention"}),
            split_half(256, 5, LinearScaling{8}));
  EXPECT_EQ(load("gemma3_text", members, {.layer_type = "sliding_attention"}), split_half(256, 7));
}

TEST(UnreadKey, IsRefusedInParametersAlone) {
  const RopeOptions options{.head_dim = 8, .pairing = Pairing::split_half, .theta = 5};
  EXPECT_TRUE(
      refused([&] { std::ignore = Rope::from_parameters(options, R"({"scale": 4})"); }, "scale is 4"));
}

TEST(Ignore, ReadsTheConfigWithoutTheKeysThatItNames) {
  const char* members = R"("text_config": {"use_fope": true, "rope_theta": 500, "rope_theta": 600,
      "rope_scaling": {"type": "linear", "factor": 2, "scale": 3}})";
  const std::string two = "text_config.rope_theta,text_config.use_fope";
  expect_refused({{"llava", members, "ignore 'text_config.rope_scaling.scale'"}}, {.ignore = two + ",scale"});
  EXPECT_EQ(load("llava", members, {.ignore = two + ",text_config.rope_scaling.scale"}),
            split_half(128, 1e4, LinearScaling{2}));
  EXPECT_EQ(load("llava", members, {.ignore = two + ",text_config.rope_scaling"}), split_half(128, 1e4));
}

TEST(Layout, AnotherToolsFileNeverGetsTheFamilysDefaults) {
  for (const Pairing pairing : {Pairing::unset, Pairing::interleaved}) {
    expect_refused(
        {{"qwen2", R"("model_config": {"hidden_size": 896, "num_attention_heads": 14})", "model_config"},
         {"llama", R"("model_args": {"hidden_size": 512, "rope_theta": 5e5})", "sizes are under model_args"},
         {"llama", R"("dim": 4096, "n_heads": 32)", "another tool's layout"},
         {"mistral", R"("dim": 5120, "n_heads": 32, "head_dim": 128)", "dim is 5120"},
         {"falcon", R"("hidden_size": 8192, "n_head": 128)", "n_head is 128"}},
        {.pairing = pairing});
  }
  EXPECT_EQ(load("llava", R"("vision_config": {"hidden_size": 1024})"), split_half(128, 1e4));
  EXPECT_EQ(load("llama", R"("rope_traditional": true)", {.pairing = Pairing::interleaved}).pairing(),
            Pairing::interleaved);
}

}  // namespace
}  // namespace ropekit::test
