// Vision towers and diffusion models.
#include <gtest/gtest.h>

#include "tests/model/config_text.hpp"

namespace ropekit::test {
namespace {

Rope diffusers_model(const std::string& name, const std::string& members = R"("num_layers": 1)") {
  return Rope::from_config_json(R"({"_class_name": ")" + name + R"(", )" + members + '}');
}

TEST(Tower, IsFoundWhateverTypeTheFileGivesIt) {
  const Rope expected = Rope::axial({{40, 40}, Pairing::split_half, 1e4});
  for (const std::string type :
       {"", R"("model_type": "qwen2_vl", )", R"("model_type": "qwen2_vl_vision", )"}) {
    const std::string members = R"("rope_theta": 1e6, "vision_config": {)" + type +
                                R"("embed_dim": 1280, "hidden_size": 1536, "num_heads": 16})";
    EXPECT_EQ(load("qwen2_vl", members, {.tower = "vision"}), expected) << type;
  }
  EXPECT_EQ(load("qwen2_5_omni", R"("thinker_config": {"vision_config": {"hidden_size": 1280}})",
                 {.tower = "vision"}),
            expected);
}

TEST(Tower, SomeOrderTheirAxesDifferently) {
  const char* head = R"("hidden_size": 8, "num_attention_heads": 1, "rope_theta": 1e4)";
  EXPECT_EQ(load("step3p5_vision", head).pair_axis(), (std::vector<int32_t>{1, 1, 0, 0}));
  EXPECT_EQ(load("kimi_k25_vision", head).pair_axis(), (std::vector<int32_t>{1, 0, 1, 0}));
  EXPECT_EQ(load("kimi_k25_vision", head).inv_freq(), (std::vector<double>{1, 1, 0.01, 0.01}));
  EXPECT_EQ(load("pixtral", head).inv_freq(), (std::vector<double>{1, 0.01, 0.1, 0.001}));
}

TEST(Tower, HasThePairingOfItsStoredWeights) {
  const ConfigOptions vision{.tower = "vision"};
  EXPECT_EQ(load("kimi_k25", R"("vision_config": {})", vision).pairing(), Pairing::interleaved);
  EXPECT_EQ(load("step3p7", R"("vision_config": {})", vision).pairing(), Pairing::interleaved);
  EXPECT_EQ(load("mistral_large4", R"("vision_config": {"model_type": "pixtral", "head_dim": 64})", vision),
            load("pixtral", "", {.pairing = Pairing::interleaved}));
}

TEST(Tower, ARefusalSaysWhy) {
  expect_refused({{"llama", "", R"(no "vision_config")"},
                  {"llava", R"("vision_config": {"model_type": "clip_vision_model"})", "has no rotation"},
                  {"gemma4", R"("vision_config": {})", "neither pairing"},
                  {"qwen3_vl", R"("vision_config": {"hidden_size": 96})", "multiple of 4"},
                  {"qwen3_vl", R"("vision_config": {"rope_scaling": {"type": "linear", "factor": 2}})",
                   "linear scaling"}},
                 {.tower = "vision"});
  expect_refused({{"llama", R"("rope_parameters": {"rope_type": "axial"})", "axial"}});
}

TEST(Diffusers, EachClassSharesItsHeadInItsOwnWay) {
  constexpr Pairing kPairing = Pairing::interleaved;
  EXPECT_EQ(diffusers_model("FluxTransformer2DModel"), Rope::axial({{16, 56, 56}, kPairing, 1e4}));
  EXPECT_EQ(diffusers_model("Flux2Transformer2DModel"), Rope::axial({{32, 32, 32, 32}, kPairing, 2000}));
  EXPECT_EQ(diffusers_model("WanTransformer3DModel"), Rope::axial({{44, 42, 42}, kPairing, 1e4}));
  EXPECT_EQ(diffusers_model("ZImageTransformer2DModel", R"("axes_dims": [8, 4, 4], "rope_theta": 9)"),
            Rope::axial({{8, 4, 4}, kPairing, 9}));
  EXPECT_EQ(diffusers_model("CogVideoXTransformer3DModel", R"("use_rotary_positional_embeddings": true)"),
            Rope::axial({{16, 24, 24}, kPairing, 1e4}));
}

TEST(Diffusers, ARefusalSaysWhy) {
  EXPECT_TRUE(
      refused([] { diffusers_model("CogVideoXTransformer3DModel"); }, "use_rotary_positional_embeddings"));
  EXPECT_TRUE(
      refused([] { diffusers_model("LTXVideoTransformer3DModel"); }, "each head its own frequencies"));
  EXPECT_TRUE(refused([] { diffusers_model("SD3Transformer2DModel"); }, "has no rotation"));
  EXPECT_TRUE(refused([] { diffusers_model("Novel"); }, R"(_class_name is "Novel")"));
  EXPECT_TRUE(refused([] { diffusers_model("FluxTransformer2DModel", R"("axes_dims_rope": [4, 5])"); },
                      "axes_dims_rope[1]"));
  EXPECT_TRUE(refused([] { diffusers_model("FluxTransformer2DModel", R"("attention_head_dim": 64)"); },
                      "add up to 128"));
}

}  // namespace
}  // namespace ropekit::test
