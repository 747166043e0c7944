// What a model_type implies.
#include <gtest/gtest.h>

#include <cmath>

#include "tests/model/config_text.hpp"

namespace ropekit::test {
namespace {

constexpr Pairing kHalves = Pairing::split_half;
constexpr Pairing kPairs = Pairing::interleaved;

struct Defaults {
  const char* model_type;
  const char* layer_type;
  Pairing pairing;
  int head_dim;
  int rotary_dim;
  int rotary_offset;
  int axes;
  double slowest;  // of the frequencies that are not zero
  double attention_factor = 1;
};

// From each family's own rotary and attention modules in transformers 5.17.
constexpr Defaults kDefaults[] = {
    {"apertus", "", kHalves, 128, 128, 0, 1, 1.343820e-08},
    {"axk2", "", kPairs, 96, 32, 64, 1, 1.778279e-04},
    {"bamba", "", kHalves, 128, 64, 0, 1, 1.333522e-04},
    {"cosmos3_edge_text", "", kHalves, 128, 128, 0, 3, 1.333521e-08},
    {"cwm", "", kHalves, 128, 128, 0, 1, 7.755861e-08},
    {"deepseek_ocr2_text", "", kHalves, 128, 128, 0, 1, 1.154782e-04},
    {"deepseek_v2", "", kPairs, 192, 64, 128, 1, 1.333522e-04},
    {"deepseek_v3", "", kPairs, 192, 64, 128, 1, 1.333522e-04},
    {"deepseek_v4", "compress", kPairs, 512, 64, 448, 1, 9.088847e-06},
    {"deepseek_v4", "main", kPairs, 512, 64, 448, 1, 1.333522e-04},
    {"diffusion_gemma_text", "full_attention", kHalves, 512, 512, 0, 1, 3.337625e-02},
    {"diffusion_gemma_text", "sliding_attention", kHalves, 256, 256, 0, 1, 1.074608e-04},
    {"ernie4_5", "", kPairs, 128, 128, 0, 1, 2.455141e-06},
    {"ernie4_5_vl_moe_text", "", kPairs, 128, 128, 0, 3, 2.455141e-06},
    {"falcon", "", kHalves, 64, 64, 0, 1, 1.333522e-04},
    {"gemma2", "", kHalves, 256, 256, 0, 1, 1.074608e-04},
    {"gemma3_text", "full_attention", kHalves, 256, 256, 0, 1, 1.113974e-06},
    {"gemma3_text", "sliding_attention", kHalves, 256, 256, 0, 1, 1.074608e-04},
    {"gemma4_text", "full_attention", kHalves, 512, 512, 0, 1, 3.337625e-02},
    {"gemma4_text", "sliding_attention", kHalves, 256, 256, 0, 1, 1.074608e-04},
    {"glm", "", kPairs, 128, 64, 0, 1, 1.333522e-04},
    {"glm4_moe", "", kHalves, 42, 22, 0, 1, 1.550516e-04},
    {"glm4_moe_lite", "", kPairs, 256, 64, 192, 1, 1.333522e-04},
    {"glm_moe_dsa", "", kPairs, 256, 64, 192, 1, 1.333522e-04},
    {"glm_ocr_text", "", kPairs, 64, 64, 0, 3, 1.333522e-04},
    {"gpt_neox", "", kHalves, 96, 24, 0, 1, 2.154434e-04},
    {"gpt_neox_japanese", "", kHalves, 80, 80, 0, 1, 1.258925e-04},
    {"gpt_oss", "", kHalves, 64, 64, 0, 1, 3.023511e-07, 1.346574},
    {"granite_swa", "", kHalves, 128, 128, 0, 1, 1.154782e-04},
    {"higgs_audio_v2", "", kHalves, 128, 128, 0, 1, 7.672315e-08},
    {"hy_v4", "", kPairs, 256, 64, 192, 1, 1.333522e-04},
    {"jetmoe", "", kHalves, 128, 128, 0, 1, 1.154782e-04},
    {"laguna", "full_attention", kHalves, 128, 64, 0, 1, 3.013858e-06},
    {"llama", "", kHalves, 128, 128, 0, 1, 1.154782e-04},
    {"llama4_text", "", kPairs, 128, 128, 0, 1, 2.455141e-06},
    {"mellum", "full_attention", kHalves, 128, 128, 0, 1, 2.455141e-06},
    {"mimo_v2_flash", "full_attention", kHalves, 192, 64, 0, 1, 3.238715e-07},
    {"mimo_v2_flash", "sliding_attention", kHalves, 192, 64, 0, 1, 1.333522e-04},
    {"minicpm3", "", kHalves, 96, 32, 64, 1, 1.778279e-04},
    {"minimax_m2", "", kHalves, 128, 128, 0, 1, 2.545080e-07},
    {"minimax_m3_vl_text", "", kHalves, 128, 128, 0, 1, 2.545080e-07},
    {"ministral3", "", kHalves, 128, 128, 0, 1, 7.755861e-08},
    {"mistral4", "", kPairs, 128, 64, 64, 1, 1.041814e-06},
    {"modernbert", "full_attention", kHalves, 64, 64, 0, 1, 9.088847e-06},
    {"modernbert", "sliding_attention", kHalves, 64, 64, 0, 1, 1.333522e-04},
    {"moonshine", "", kPairs, 36, 32, 0, 1, 1.778279e-04},
    {"moonshine_streaming", "", kPairs, 40, 32, 0, 1, 1.778279e-04},
    {"nanochat", "", kHalves, 128, 128, 0, 1, -1.154782e-04},
    {"olmo3", "full_attention", kHalves, 128, 128, 0, 1, 2.455141e-06},
    {"olmo3", "sliding_attention", kHalves, 128, 128, 0, 1, 2.455141e-06},
    {"olmo_hybrid", "", kHalves, 128, 128, 0, 1, 1.154782e-04},
    {"openai_privacy_filter", "", kPairs, 64, 64, 0, 1, 3.023511e-07, 1.346574},
    {"paddleocr_vl_text", "", kHalves, 128, 128, 0, 3, 2.455141e-06},
    {"persimmon", "", kHalves, 64, 32, 0, 1, 1.778279e-04},
    {"phi3", "", kHalves, 96, 96, 0, 1, 1.211527e-04},
    {"phimoe", "", kHalves, 128, 128, 0, 1, 1.240938e-06},
    {"qwen2_vl_text", "", kHalves, 128, 128, 0, 3, 1.240938e-06},
    {"qwen3", "", kHalves, 128, 128, 0, 1, 1.154782e-04},
    {"qwen3_5_moe_text", "", kHalves, 256, 64, 0, 3, 1.333522e-04},
    {"qwen3_next", "", kHalves, 256, 64, 0, 1, 1.333522e-04},
    {"qwen3_omni_moe_talker_text", "", kHalves, 64, 64, 0, 3, 1.333522e-04},
    {"qwen4_exp_text", "", kHalves, 256, 256, 0, 3, 1.074608e-04},
    {"roformer", "", kPairs, 64, 64, 0, 1, 1.333522e-04},
    {"seed_oss", "", kHalves, 128, 128, 0, 1, 1.154782e-04},
    {"solar_open", "", kHalves, 128, 128, 0, 1, 1.240938e-06},
    {"stablelm", "", kHalves, 80, 20, 0, 1, 2.511887e-04},
    {"step3p5", "full_attention", kHalves, 128, 128, 0, 1, 1.154782e-04},
    {"zaya", "hybrid", kHalves, 128, 64, 0, 1, 3.238715e-07},
};

TEST(Family, AModelTypeAloneGivesItsDefaultRotation) {
  for (const Defaults& expected : kDefaults) {
    SCOPED_TRACE(expected.model_type);
    const Rope rope = load(expected.model_type, "", {.layer_type = expected.layer_type});
    EXPECT_EQ(
        std::tuple(rope.pairing(), rope.head_dim(), rope.rotary_dim(), rope.rotary_offset(), rope.axes()),
        std::tuple(expected.pairing, expected.head_dim, expected.rotary_dim, expected.rotary_offset,
                   expected.axes));
    std::vector<double> turning = rope.inv_freq();
    std::erase(turning, 0.0);
    EXPECT_NEAR(turning.back() / expected.slowest, 1, 2e-6);
    EXPECT_NEAR(rope.attention_factor(), expected.attention_factor, 1e-6);
  }
}

TEST(Family, OlderFamiliesHaveTheirOwnKeys) {
  EXPECT_EQ(load("gptj", R"("n_embd": 1024, "n_head": 8, "rotary_dim": 32)"),
            Rope({.head_dim = 128, .pairing = kPairs, .theta = 1e4, .rotary_dim = 32}));
  EXPECT_EQ(load("gpt_neox", R"("rotary_emb_base": 500, "rotary_pct": 0.5)"),
            Rope({.head_dim = 96, .pairing = kHalves, .theta = 500, .rotary_dim = 48}));
  EXPECT_EQ(load("dbrx", R"("d_model": 6144, "n_heads": 48, "attn_config": {"rope_theta": 500000})"),
            split_half(128, 5e5));
  EXPECT_EQ(load("nomic_bert", R"("n_embd": 512, "n_head": 4, "rotary_emb_base": 10000)"),
            split_half(128, 1e4));
  EXPECT_EQ(load("nomic_bert", R"("rope_theta": 1000, "rotary_emb_base": 500)"), split_half(64, 500));
  EXPECT_EQ(load("esmc", R"("d_model": 960, "n_heads": 30)"), split_half(32, 1e4));
  EXPECT_EQ(
      load("dots3_note_audio_encoder", R"("whisper_config": {"d_model": 512, "encoder_attention_heads": 4})")
          .head_dim(),
      128);
  EXPECT_EQ(load("jetmoe", R"("kv_channels": 64)").head_dim(), 64);
  EXPECT_EQ(load("minimax_m2", R"("rotary_dim": 64)").rotary_dim(), 64);
}

TEST(Family, APartialFactorCountsOnlyWhereTheAttentionReadsIt) {
  const std::string factor = R"("partial_rotary_factor": 0.75)";
  EXPECT_EQ(load("phi3", factor).rotary_dim(), 72);
  expect_refused({
      {"llama", factor.c_str(), "partial_rotary_factor is 0.75"},
      {"bamba", factor.c_str(), "partial_rotary_factor is 0.75"},
      {"solar_open", R"("partial_rotary_factor": 0.5)", "partial_rotary_factor is 0.5"},
      {"llama", R"("partial_rotary_factor": 0.5, "rope_scaling": {"type": "linear", "factor": 2})",
       "partial_rotary_factor is 0.5"},
      {"phi", R"("partial_rotary_factor": 0.4)", "partial_rotary_factor gives rotary_dim 25"},
  });
}

TEST(Family, ALatentHeadRotatesItsLastChannels) {
  const std::string head =
      R"("head_dim": 16, "qk_nope_head_dim": 48, "qk_rope_head_dim": 16, "rope_interleave": false)";
  const Rope rope = load("deepseek_v3", head);
  EXPECT_EQ(rope, Rope({.head_dim = 64, .pairing = kHalves, .theta = 1e4, .rotary_offset = 48}));
  EXPECT_EQ(rope.rotary_only(), split_half(16, 1e4));
  EXPECT_TRUE(refused([&] { load("deepseek_v2", head); }, "rope_interleave is false"));
  EXPECT_EQ(
      load("mistral4", R"("rope_parameters": {"type": "linear", "factor": 2, "partial_rotary_factor": 0.5})")
          .rotary_dim(),
      64);
}

TEST(Family, HunyuansAlphaHoldsAtEveryLength) {
  const std::string alpha = R"("rope_scaling": {"type": "dynamic", "factor": 1, "alpha": 1000})";
  EXPECT_EQ(load("hunyuan_v1_dense", alpha, {.seq_len = 1 << 20}),
            split_half(128, 1e4, NtkAlphaScaling{1000}));
  EXPECT_TRUE(refused([&] { load("llama", alpha); }, "alpha is 1000"));
}

TEST(Family, Phi3HasThreeNamesForLongRopeAndTwoPlacesForItsLength) {
  const std::string head = R"("head_dim": 4, "max_position_embeddings": 8192, )";
  const std::string lists = R"("rope_scaling": {"short_factor": [1, 2], "long_factor": [3, 4], )";
  const Rope usual = split_half(4, 1e4, LongRopeScaling{2, 4096, {1, 2}, {3, 4}});
  for (const char* type : {R"("type": "su"})", R"("type": "yarn"})", R"("type": "longrope"})"}) {
    EXPECT_EQ(load("phi3", (head + lists).append(type)), usual);
  }
  const std::string length = R"("original_max_position_embeddings": 512, )";
  EXPECT_EQ(load("phi3", head + length + lists + R"("type": "su"})").valid_lengths().hi, 512);
  EXPECT_EQ(load("phi3", head + lists + length + R"("type": "su"})").valid_lengths().hi, 512);
}

TEST(Family, PhiMoeSwitchesItsFactorsAndItsMscale) {
  const std::string members = R"("head_dim": 2, "rope_scaling": {"type": "longrope", "short_factor": [1],
      "long_factor": [4], "short_mscale": 1.25, "long_mscale": 1.5, "original_max_position_embeddings": 64})";
  EXPECT_EQ(load("phimoe", members, {.seq_len = 64}).attention_factor(), 1.25);
  EXPECT_EQ(load("phimoe", members, {.seq_len = 65}).attention_factor(), 1.5);
  EXPECT_EQ(load("phimoe", members, {.seq_len = 65}).inv_freq()[0], 0.25);
}

TEST(Family, Zamba2sLongContextSwitchSetsItsLength) {
  const std::string dynamic = R"("use_mem_rope": true, "rope_scaling": {"type": "dynamic", "factor": 2})";
  EXPECT_EQ(load("zamba2", dynamic).valid_lengths().hi, 4096);
  EXPECT_EQ(load("zamba2", dynamic + R"(, "use_long_context": true)").valid_lengths().hi, 16384);
}

TEST(Family, DefaultScalingYieldsToAnyInTheFile) {
  EXPECT_EQ(load("ministral3", R"("rope_scaling": null)").scheme(), Scheme::yarn);
  EXPECT_EQ(load("ministral3", R"("rope_parameters": {"rope_type": "default"})"), split_half(128, 1e4));
}

TEST(Family, ANullHeadDimMeansTheShareWhereItDoesInTheModel) {
  const std::string sizes = R"("hidden_size": 1024, "num_attention_heads": 16, "head_dim": null)";
  EXPECT_EQ(load("ernie4_5", sizes).head_dim(), 64);
  EXPECT_EQ(load("gemma", sizes).head_dim(), 256);
}

TEST(Family, AModelWhoseRotationIsOffIsRefused) {
  EXPECT_EQ(load("falcon", R"("alibi": false)"), split_half(64, 1e4));
  EXPECT_EQ(load("zamba2", R"("use_mem_rope": true)"), split_half(160, 1e4));
  EXPECT_EQ(load("granitemoehybrid", R"("position_embedding_type": "rope")"), split_half(128, 1e4));
  EXPECT_EQ(load("esm", R"("position_embedding_type": "rotary")"), split_half(64, 1e4));
  expect_refused({
      {"esm", R"("position_embedding_type": "absolute")", R"(position_embedding_type is "absolute")"},
      {"falcon", R"("alibi": true)", "alibi is true"},
      {"zamba2", "", "use_mem_rope is missing"},
      {"granitemoehybrid", R"("position_embedding_type": "nope")", R"(position_embedding_type is "nope")"},
      {"olmo_hybrid", R"("rope_theta": null)", "no rotation"},
      {"olmo_hybrid", R"("rope_parameters": {"rope_theta": null})", "no rotation"},
      {"granite_swa", R"("layer_rope_theta": [0, 0])", "no rotation"},
  });
}

TEST(Family, AnUnknownTypeNeedsAPairingAndHasNoDefaults) {
  const char* members =
      R"("hidden_size": 256, "num_attention_heads": 4, "rope_theta": 500, "partial_rotary_factor": 0.5)";
  expect_refused({{"novel", members, R"(model_type is "novel")"}, {"gpt2", "", "gpt2"}});
  EXPECT_EQ(load("novel", members, {.pairing = kPairs}),
            Rope({.head_dim = 64, .pairing = kPairs, .theta = 500, .rotary_dim = 32}));
  expect_refused({{"novel", R"("head_dim": 64)", "rope_theta is missing"},
                  {"novel", R"("rope_theta": 500)", "hidden_size is missing"},
                  {"novel", R"("head_dim": 64, "rope_theta": 500, "rope_ratio": 50)", "rope_ratio"}},
                 {.pairing = kPairs});
}

TEST(Family, AnUnknownTypePassesOverNoKeyThatChangesTheRotation) {
  const std::string head = R"("hidden_size": 256, "num_attention_heads": 4, "rope_theta": 500, )";
  const auto with = [&](const char* members) { return load("novel", head + members, {.pairing = kHalves}); };
  EXPECT_EQ(with(R"("kv_channels": 128)"), split_half(128, 500));
  EXPECT_EQ(with(R"("alibi": false, "no_rope_layers": [1, 0], "rope_scaling": {}, "rope_parameters": {})"),
            split_half(64, 500));
  EXPECT_TRUE(refused([&] { with(R"("alibi": true)"); }, "alibi is true"));
  EXPECT_TRUE(refused([&] { with(R"("partial_rotary_factors": [0.5, 1])"); }, "partial_rotary_factors"));
  EXPECT_TRUE(refused([&] { with(R"("rope_config": {"factor": 2})"); }, "rope_config"));
}

TEST(Family, TheCallersPairingReplacesTheFamilys) {
  EXPECT_EQ(load("llama", "", {.pairing = kPairs}).pairing(), kPairs);
}

}  // namespace
}  // namespace ropekit::test
