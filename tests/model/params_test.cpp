// The params.json of Meta and Mistral.
#include <gtest/gtest.h>

#include "tests/model/config_text.hpp"

namespace ropekit::test {
namespace {

Rope from_params(const std::string& members, const ConfigOptions& options = {}) {
  return Rope::from_config_json(R"({"dim": 4096, "n_heads": 32, )" + members + '}', options);
}

TEST(Params, AreInterleaved) {
  EXPECT_EQ(from_params(R"("multiple_of": 256)"),
            Rope({.head_dim = 128, .pairing = Pairing::interleaved, .theta = 1e4}));
  EXPECT_EQ(from_params(R"("head_dim": 64, "rope_theta": 1e6, "use_scaled_rope": false)"),
            Rope({.head_dim = 64, .pairing = Pairing::interleaved, .theta = 1e6}));
}

TEST(Params, MistralsYarnBlockScales) {
  const std::string yarn =
      R"("rope_theta": 1e6, "yarn": {"alpha": 2, "beta": 16, "factor": 8, "original_max_position_embeddings": 4096)";
  RopeOptions options{
      .head_dim = 128,
      .pairing = Pairing::interleaved,
      .theta = 1e6,
      .scaling = YarnScaling{
          .factor = 8, .original_max_position_embeddings = 4096, .beta_fast = 16, .beta_slow = 2}};
  EXPECT_EQ(from_params(yarn + '}'), Rope(options));
  options.attention_factor = 1;
  EXPECT_EQ(from_params(yarn + R"(, "apply_scale": false})"), Rope(options));
  EXPECT_EQ(from_params(yarn + R"(}, "qk_nope_head_dim": 64, "qk_rope_head_dim": 128)").rotary_only(),
            Rope(options));
  EXPECT_TRUE(refused([&] { from_params(yarn + R"(, "gamma": 3})"); }, "yarn.gamma"));
}

TEST(Params, WhatIsNotInTheFileIsNotGuessed) {
  EXPECT_TRUE(
      refused([] { from_params(R"("rope_theta": 5e5, "use_scaled_rope": true)"); }, "use_scaled_rope"));
  EXPECT_TRUE(refused([] { from_params(R"("hidden_dim": 14336)"); }, "rope_theta is missing"));
  EXPECT_TRUE(refused([] { from_params(R"("rope_theta": 1e4, "rope_factor": 40)"); }, "rope_factor"));
}

TEST(Params, TheCallerMayGiveWhatTheFileLacks) {
  const char* llama3 = R"({"rope_type": "llama3", "factor": 8, "low_freq_factor": 1, "high_freq_factor": 4,
      "original_max_position_embeddings": 8192})";
  EXPECT_EQ(from_params(R"("rope_theta": 5e5, "use_scaled_rope": true)", {.scaling = llama3}),
            Rope({.head_dim = 128,
                  .pairing = Pairing::interleaved,
                  .theta = 5e5,
                  .scaling = Llama3Scaling{8, 8192, 1, 4}}));
  EXPECT_EQ(from_params(R"("hidden_dim": 14336)", {.theta = 500}).theta(), 500);
  EXPECT_TRUE(
      refused([] { from_params(R"("inter_dim": 1, "qk_rope_head_dim": 64)", {.theta = 1e4}); }, "DeepSeek"));
}

TEST(Params, ExecuTorchMayAskForSplitHalves) {
  EXPECT_EQ(from_params(R"("rope_theta": 1e6, "use_hf_rope": true)"), split_half(128, 1e6));
}

TEST(Params, PixtralsTowerIsInterleavedToo) {
  EXPECT_EQ(from_params(R"("vision_encoder": {"hidden_size": 1024, "num_attention_heads": 16})",
                        {.tower = "vision"}),
            load("pixtral", "", {.pairing = Pairing::interleaved}));
}

}  // namespace
}  // namespace ropekit::test
