// Models that ship their own code, and wrappers. The expected values follow that code.
#include <gtest/gtest.h>

#include <cmath>

#include "tests/model/config_text.hpp"

namespace ropekit::test {
namespace {

std::string sized_heads(const std::string& members) {
  return R"("hidden_size": 2048, "num_attention_heads": 16, )" + members;
}

Rope half_interleaved(double theta, const Scaling& scaling = {}) {
  return Rope({.head_dim = 128,
               .pairing = Pairing::interleaved,
               .theta = theta,
               .rotary_dim = 64,
               .scaling = scaling});
}

TEST(RemoteCode, MostRotateAsLlamaDoes) {
  for (const char* type :
       {"bailing_moe", "deepseek", "internlm2", "llava", "llava_llama", "llava_qwen", "llava_qwen2", "mimo",
        "minicpm", "minicpmv", "molmo", "nemotron-nas", "orion", "phi3_v", "phi4mm"}) {
    const Rope rope =
        load(type, sized_heads(R"("rope_theta": 500, "rope_scaling": {"type": "linear", "factor": 2})"));
    EXPECT_EQ(rope, split_half(128, 500, LinearScaling{.factor = 2})) << type;
  }
}

TEST(RemoteCode, KimiVlHoldsADeepSeekThatHasNoType) {
  const std::string keys = R"("qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "rope_theta": 800000)";
  EXPECT_EQ(load("kimi_vl", R"("text_config": {)" + keys + "}"), load("deepseek_v3", keys));
}

TEST(RemoteCode, HunyuanVlLoadsForTextWithOneAxis) {
  const std::string config = R"({"model_type": "hunyuan_vl", "head_dim": 128, "rope_theta": 10000,
      "rope_scaling": {"rope_type": "dynamic", "alpha": 1000, "mrope_section": [16, 16, 16, 16]}})";
  EXPECT_TRUE(refused([&] { std::ignore = Rope::from_config_json(config, {.pairing = Pairing::split_half}); },
                      "ignore 'rope_scaling.mrope_section'"));
  EXPECT_EQ(Rope::from_config_json(config,
                                   {.pairing = Pairing::split_half, .ignore = "rope_scaling.mrope_section"}),
            split_half(128, 1e4, NtkAlphaScaling{1000}));
}

TEST(RemoteCode, AKeyOfTheModelsOwnMayDecideThePairingTheAxesOrTheWidth) {
  EXPECT_EQ(load("chatglm", R"("kv_channels": 128, "original_rope": false)").pairing(), Pairing::split_half);
  EXPECT_EQ(load("molmo", sized_heads(R"("rope_theta": 5, "rope_impl": "interleave")")).pairing(),
            Pairing::interleaved);
  EXPECT_EQ(
      load("bailing_hybrid", R"("qk_rope_head_dim": 14, "rope_parameters": {"mrope_section": [3, 2, 2]})")
          .pair_axis(),
      (std::vector<int32_t>{1, 2, 1, 2, 0, 0, 0}));
  EXPECT_EQ(load("bailing_hybrid").axes(), 1);
  EXPECT_EQ(load("mimo_v2", R"("head_dim": 192, "rope_theta": 5, "swa_rope_theta": 5)"), split_half(192, 5));
  expect_refused({{"mimo_v2", R"("head_dim": 192, "rope_theta": 5)", "swa_rope_theta is missing"}});
  EXPECT_EQ(load("yuan", sized_heads(R"("attention_projection_size": 4096)")),
            Rope({.head_dim = 256, .pairing = Pairing::split_half, .theta = 1e4, .rotary_dim = 128}));
  EXPECT_EQ(load("step3_text", sized_heads(R"("rope_theta": 5e5)")), split_half(256, 5e5));
}

TEST(RemoteCode, SomeHaveTheirOwnNamesAndWidths) {
  const auto partial = [](int head_dim, int rotary_dim, double theta) {
    return Rope(
        {.head_dim = head_dim, .pairing = Pairing::split_half, .theta = theta, .rotary_dim = rotary_dim});
  };
  EXPECT_EQ(load("phi-msft", R"("n_embd": 2560, "n_head": 32, "rotary_dim": 32)"), partial(80, 32, 1e4));
  EXPECT_EQ(load("minimax_text_01", R"("head_dim": 128, "rotary_dim": 64, "rope_theta": 1e7)"),
            partial(128, 64, 1e7));
  EXPECT_EQ(load("stablelm_epoch", sized_heads(R"("rope_pct": 0.5)")), partial(128, 64, 1e4));
  EXPECT_EQ(load("openelm", R"("head_dim": 64, "rope_freq_constant": 500)"), split_half(64, 500));
  EXPECT_EQ(load("phi3small", sized_heads(R"("rope_embedding_base": 500, "rope_position_scale": 0.25)")),
            split_half(128, 500, LinearScaling{.factor = 4}));
  EXPECT_EQ(load("nemotron-nas", sized_heads(R"("rope_theta": 5, "position_embedding_type": "rope_llama4")"))
                .pairing(),
            Pairing::interleaved);
}

TEST(RemoteCode, ChatGlmsRatioDependsOnItsGeneration) {
  const auto with = [](const std::string& members) {
    return load("chatglm", R"("kv_channels": 128, )" + members);
  };
  const std::string old = R"("padded_vocab_size": 65024, )";
  EXPECT_EQ(with(old + R"("original_rope": true)"), half_interleaved(1e4));
  EXPECT_EQ(with(R"("padded_vocab_size": 151552, "rope_ratio": 10000)"), half_interleaved(1e8));
  EXPECT_EQ(with(old + R"("rope_ratio": 50)"), half_interleaved(5e5));
  EXPECT_EQ(with(old + R"("rope_ratio": 16, "_name_or_path": "THUDM/chatglm2-6b-32k")"),
            half_interleaved(1e4, LinearScaling{.factor = 16}));
  EXPECT_TRUE(
      refused([&] { with(old + R"("rope_ratio": 16)"); }, "rope_ratio divides positions in ChatGLM2"));
  EXPECT_TRUE(refused([&] { with(R"("position_encoding_2d": true)"); }, "neither pairing"));
}

TEST(RemoteCode, QwensAlphaRisesEachTimeTheLengthDoubles) {
  const char* members = R"("kv_channels": 128, "seq_length": 2048, "use_dynamic_ntk": true)";
  for (const auto& [seq_len, alpha] : {std::pair(2048, 1), {2049, 3}, {4096, 3}, {4097, 7}, {9000, 15}}) {
    const Rope rope = load("qwen", members, {.seq_len = seq_len});
    EXPECT_NEAR(rope.inv_freq()[1], std::pow(1e4 * std::pow(alpha, 128.0 / 126), -1.0 / 64), 1e-14)
        << seq_len;
    EXPECT_TRUE(rope.valid_lengths().contains(seq_len));
  }
  EXPECT_EQ(load("qwen", R"("kv_channels": 128, "rotary_emb_base": 1e6, "use_dynamic_ntk": false)"),
            split_half(128, 1e6));
}

TEST(RemoteCode, InternLmAndNomicNameDynamicNtkInTheirOwnWay) {
  const ConfigOptions longer{.seq_len = 8192};
  EXPECT_EQ(load("internlm", sized_heads(R"("rotary": {"base": 500, "type": "origin"})")),
            split_half(128, 500));
  EXPECT_NEAR(
      load("internlm", sized_heads(R"("rotary": {"base": 500, "type": "dynamic"})"), longer).inv_freq()[1],
      std::pow(500 * std::pow(4, 128.0 / 126), -1.0 / 64), 1e-14);
  EXPECT_NEAR(load("nomic_bert", R"("max_trained_positions": 2048, "rotary_scaling_factor": 2)", longer)
                  .inv_freq()[1],
              std::pow(1000 * std::pow(7, 64.0 / 62), -1.0 / 32), 1e-14);
}

TEST(RemoteCode, AFileWithNoTypeIsKnownByItsClass) {
  EXPECT_EQ(Rope::from_config_json(R"({"architectures": ["LongcatFlashNgramForCausalLM"]})"),
            load("longcat_flash"));
  EXPECT_EQ(Rope::from_config_json('{' + sized_heads(R"("architectures": ["MiniCPMForCausalLM"]})")),
            split_half(128, 1e4));
}

TEST(RemoteCode, AGivenPairingInventsNoRotation) {
  EXPECT_EQ(load("baichuan", sized_heads(R"("max_position_embeddings": 4096)")), split_half(128, 1e4));
  expect_refused(
      {{"baichuan", R"("hidden_size": 5120, "num_attention_heads": 40)", "ALiBi"},
       {"bloom", "", "ALiBi"},
       {"nemotron_h", R"("head_dim": 128, "rope_theta": 1e4)", "has no rotation"},
       {"kimi_linear", R"("qk_rope_head_dim": 64, "rope_theta": 1e4)", "has no rotation"},
       {"novel", R"("head_dim": 8, "rope_theta": 5, "position_embedding_type": "alibi")", "no rotation"},
       {"novel", R"("head_dim": 8, "rope_theta": 5, "use_rope": false)", "no rotation"}},
      {.pairing = Pairing::split_half});
  EXPECT_EQ(load("bert", R"("head_dim": 8, "rope_theta": 5, "position_embedding_type": "rotary")",
                 {.pairing = Pairing::split_half}),
            split_half(8, 5));
  EXPECT_EQ(load("qwen4_text", "", {.pairing = Pairing::interleaved}).axes(), 3);
}

TEST(Wrapper, FindsTheLanguageModelUnderAnyUsualKey) {
  for (const std::string key : {"llm_config", "language_config", "llm_cfg", "decoder"}) {
    EXPECT_EQ(
        load("novel", R"("hidden_size": 7, ")" + key + R"(": {"model_type": "qwen3", "rope_theta": 500})"),
        split_half(128, 500))
        << key;
  }
  EXPECT_EQ(load("llava_llama", R"("llm_cfg": {"model_type": "cohere"})"), load("cohere"));
  EXPECT_EQ(load("deepseek_vl_v2", R"("language_config": {)" + sized_heads(R"("use_mla": false})")),
            split_half(128, 1e4));
  expect_refused({{"llava_llama", R"("llm_cfg": "llm")", "llm_cfg is"}});
}

TEST(Vllm, DeepSeeksYarnAlwaysTakesTheRatioOfItsMscales) {
  const auto factor = [](const std::string& members) {
    return Rope::from_parameters(
               {.head_dim = 64, .pairing = Pairing::interleaved, .theta = 1e4},
               R"({"factor": 40, "original_max_position_embeddings": 4096, )" + members + '}')
        .attention_factor();
  };
  const double step = 0.1 * std::log(40);
  EXPECT_DOUBLE_EQ(factor(R"("rope_type": "deepseek_yarn")"), 1 + step);
  EXPECT_DOUBLE_EQ(factor(R"("rope_type": "deepseek_yarn", "mscale": 2)"), 1 + 2 * step);
  EXPECT_DOUBLE_EQ(factor(R"("rope_type": "deepseek_llama_scaling", "mscale_all_dim": 1)"), 1);
}

TEST(Vllm, NtkRopeDimAndMaxTrainedPositions) {
  const auto with = [](const char* json, int64_t seq_len = 0) {
    return Rope::from_parameters(
        {.head_dim = 8, .pairing = Pairing::split_half, .theta = 1e4, .seq_len = seq_len}, json);
  };
  EXPECT_EQ(with(R"({"rope_type": "ntk", "factor": 16})").inv_freq(),
            (std::vector{0.5, 0.025, 0.00125, 6.25e-5}));
  EXPECT_DOUBLE_EQ(with(R"({"rope_type": "ntk", "factor": 16, "mixed_b": 0.5})").inv_freq()[0], 0.25);
  EXPECT_EQ(with(R"({"rope_dim": 4})").rotary_dim(), 4);
  EXPECT_EQ(load("llama", R"("rope_parameters": {"rope_dim": 32})").rotary_dim(), 32);
  EXPECT_DOUBLE_EQ(
      with(R"({"rope_type": "dynamic", "factor": 2, "max_trained_positions": 4})", 8).inv_freq()[3],
      1e-3 / 3);
}

}  // namespace
}  // namespace ropekit::test
