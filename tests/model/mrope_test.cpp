#include "ropekit/cpp/mrope.hpp"

#include <gtest/gtest.h>

#include "tests/model/config_text.hpp"

namespace ropekit::test {
namespace {

std::string letters(const std::vector<int32_t>& pair_axis) {
  std::string text;
  for (const int32_t axis : pair_axis) text += "thwx"[axis];
  return text;
}

std::string repeated(const std::string& part, int times) {
  std::string text;
  for (int i = 0; i < times; ++i) text += part;
  return text;
}

TEST(Mrope, BlocksGiveEachAxisOneRun) {
  EXPECT_EQ(letters(mrope_pair_axis(MropeLayout::blocks, {16, 24, 24})),
            repeated("t", 16) + repeated("h", 24) + repeated("w", 24));
  EXPECT_EQ(letters(mrope_pair_axis(MropeLayout::blocks, {1, 0, 2, 1})), "twwx");
}

TEST(Mrope, InterleavedCyclesAndLeavesTheRestToTime) {
  EXPECT_EQ(letters(mrope_pair_axis(MropeLayout::interleaved, {24, 20, 20})), repeated("thw", 20) + "tttt");
  EXPECT_EQ(letters(mrope_pair_axis(MropeLayout::interleaved, {11, 11, 10})), repeated("thw", 10) + "th");
}

TEST(Mrope, TheFamilyDecidesTheLayout) {
  const std::string head = R"("head_dim": 16, "rope_scaling": {"type": "mrope", "mrope_section": [2, 2, 4]})";
  EXPECT_EQ(letters(load("qwen2_vl", head).pair_axis()), "tthhwwww");
  EXPECT_EQ(letters(load("qwen3_vl_text", head).pair_axis()), "thwthwtt");
  EXPECT_EQ(letters(load("ernie4_5_vl_moe", head).pair_axis()), "hwhwtttt");
}

TEST(Mrope, AFamilyWithNoLayoutFollowsTheFile) {
  const std::string head = R"("head_dim": 8, "rope_parameters": {"mrope_section": [2, 1, 1])";
  EXPECT_EQ(letters(load("qwen2", head + "}").pair_axis()), "tthw");
  EXPECT_EQ(letters(load("qwen2", head + R"(, "mrope_interleaved": true})").pair_axis()), "thwt");
}

TEST(Mrope, InterleavedDefaultsServeAnyWidth) {
  EXPECT_EQ(letters(load("qwen4_exp").pair_axis()), repeated("thw", 10) + "th" + repeated("t", 96));
}

TEST(Mrope, RefusesSectionsThatDoNotFit) {
  EXPECT_TRUE(refused([] { mrope_pair_axis(MropeLayout::blocks, {}); }, "0 entries"));
  EXPECT_TRUE(refused([] { mrope_pair_axis(MropeLayout::blocks, {1, 1, 1, 1, 1}); }, "5 entries"));
  EXPECT_TRUE(refused([] { mrope_pair_axis(MropeLayout::blocks, {4, -1}); }, "holds -1"));
  EXPECT_TRUE(refused([] { mrope_pair_axis(MropeLayout::blocks, {256, 1}); }, "adds up to 257"));
  EXPECT_TRUE(refused([] { mrope_pair_axis(MropeLayout{}, {1}); }, "layout is 0"));
  expect_refused({
      {"qwen2_vl", R"("rope_scaling": {"mrope_section": [16, 24, 20]})", "mrope_section adds up to 60"},
      {"qwen2_vl", R"("rope_scaling": {"mrope_section": [32, 32]})", "mrope_section is a list of 2"},
      {"ernie4_5_vl_moe", R"("rope_scaling": {"mrope_section": [20, 22, 22]})", "height and width equal"},
  });
}

}  // namespace
}  // namespace ropekit::test
