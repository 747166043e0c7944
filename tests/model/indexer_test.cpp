// The rotation of sparse attention's indexer. tests/python/with_torch/test_families.py holds it against each
// model's own code.
#include <gtest/gtest.h>

#include "tests/model/config_text.hpp"

namespace ropekit::test {
namespace {

const ConfigOptions kIndexer{.tower = "indexer"};

Rope turning_64_of(int head_dim, Pairing pairing, int offset = 0, double theta = 1e4) {
  return Rope(
      {.head_dim = head_dim, .pairing = pairing, .theta = theta, .rotary_dim = 64, .rotary_offset = offset});
}

TEST(Indexer, HasItsOwnWidthPairingAndSlice) {
  EXPECT_EQ(load("deepseek_v32", "", kIndexer), turning_64_of(128, Pairing::split_half));
  EXPECT_EQ(load("glm_moe_dsa", R"("index_head_dim": 96)", kIndexer),
            turning_64_of(96, Pairing::interleaved));
  EXPECT_EQ(load("hy_v4", "", kIndexer), turning_64_of(128, Pairing::interleaved, 64));
  EXPECT_EQ(load("minimax_m3_vl", R"("text_config": {"partial_rotary_factor": 0.5, "index_head_dim": 128,
                 "sparse_attention_config": {"sparse_index_dim": 80}})",
                 kIndexer),
            turning_64_of(80, Pairing::split_half, 0, 5e6));
}

TEST(Indexer, SharesTheAttentionsScalingAndAxes) {
  const char* members = R"("indexer_head_dim": 128, "rope_parameters": {"rope_type": "yarn", "factor": 4,
      "partial_rotary_factor": 0.25})";
  const Rope indexer = load("qwen4_text", members, kIndexer);
  EXPECT_EQ(indexer.head_dim(), 128);
  EXPECT_EQ(indexer.rotary_only(), load("qwen4_text", members).rotary_only());
  EXPECT_EQ(load("deepseek_v32", "", {.tower = "indexer", .theta = 5e5}),
            turning_64_of(128, Pairing::split_half, 0, 5e5));
}

TEST(Indexer, TakesTheAnglesOfTheLayersThatHoldIt) {
  const char* members = R"("layer_types": ["sliding_attention", "compressed_sparse_attention"])";
  const Rope expected = turning_64_of(128, Pairing::interleaved, 64, 1.6e5);
  EXPECT_EQ(load("deepseek_v4", members, kIndexer), expected);
  EXPECT_EQ(load("deepseek_v4", members, {.layer_type = "1", .tower = "indexer"}), expected);
  expect_refused({{"deepseek_v4", members, "layers have no indexer"}},
                 {.layer_type = "0", .tower = "indexer"});
  EXPECT_EQ(load("dots3_note_text", "", kIndexer), turning_64_of(128, Pairing::interleaved, 0, 8e7));
}

TEST(Indexer, FollowsTheFilesPairingUnlessOneIsGiven) {
  const char* members = R"("indexer_rope_interleave": true)";
  EXPECT_EQ(load("deepseek_v32", members, kIndexer).pairing(), Pairing::interleaved);
  EXPECT_EQ(load("deepseek_v32", members, {.pairing = Pairing::split_half, .tower = "indexer"}).pairing(),
            Pairing::split_half);
}

TEST(Indexer, IsNeverGuessed) {
  expect_refused({{"llama", R"("index_head_dim": 128)", "has no indexer"},
                  {"kolibri1_1", "", "has no indexer"},
                  {"qwen4_exp_text", "", "indexer_head_dim is missing"},
                  {"deepseek_v32", R"("index_head_dim": 32)", "index_head_dim is 32"},
                  {"deepseek_v32", R"("indexer_head_dim": 256)", "would have no effect"},
                  {"deepseek_v32", R"("index_rope_dim": 32)", "would have no effect"},
                  {"deepseek_v32", R"("indexer_rope_theta": 1e6)", "would have no effect"},
                  {"deepseek_v32", R"("indexer_rope_interleave": "no")", "indexer_rope_interleave"}},
                 kIndexer);
  EXPECT_EQ(load("deepseek_v32", R"("index_rope_dim": 64)", kIndexer), load("deepseek_v32", "", kIndexer));
}

}  // namespace
}  // namespace ropekit::test
