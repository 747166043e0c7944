#include <gtest/gtest.h>

#include "tests/model/config_text.hpp"

namespace ropekit::test {
namespace {

using namespace std::string_view_literals;

// Written from the format's description. Every later release must read these bytes.
constexpr std::string_view kVersion1 =
    "ROPE\x01\0\x02\x06"                                  // version, pairing, scheme
    "\x08\0\x04\0\x02\0"                                  // head_dim, rotary_dim, rotary_offset
    "\0\0\0\0\0\0\xf8\x3f"                                // attention factor
    "\x11\0\0\0\0\0\0\0\xff\xff\xff\xff\xff\xff\xff\x7f"  // valid lengths
    "\0\0\0\0\0\0\xe0\x3f\0\0\0\0\0\0\xc0\x3f"            // frequencies
    "\0\x02"sv;                                           // axes

TEST(Serialization, Version1IsPinned) {
  const Rope rope({.head_dim = 8,
                   .pairing = Pairing::split_half,
                   .theta = 4,
                   .rotary_dim = 4,
                   .rotary_offset = 2,
                   .attention_factor = 1.5,
                   .pair_axis = {0, 2},
                   .scaling = LongRopeScaling{0, 16, {1, 1}, {2, 4}},
                   .seq_len = 17});
  EXPECT_EQ(rope.serialize(), kVersion1);

  const Rope read = Rope::deserialize(kVersion1);
  EXPECT_EQ(read, rope);
  EXPECT_EQ(read.inv_freq(), (std::vector{0.5, 0.125}));
  EXPECT_EQ(read.info().steps[1], rope.info().steps[1]);
  EXPECT_EQ(read.axes(), 3);
}

TEST(Serialization, EveryKindOfRopeComesBack) {
  const std::string dynamic = R"("rope_scaling": {"type": "dynamic", "factor": 2})";
  for (const Rope& rope : {load("llama", dynamic), load("llama", dynamic, {.seq_len = 9000}), load("gpt_oss"),
                           load("nanochat"), load("deepseek_v3"), load("deepseek_v3").rotary_only(),
                           load("qwen3_vl"), load("gemma4", "", {.layer_type = "full_attention"})}) {
    const Rope read = Rope::deserialize(rope.serialize());
    EXPECT_EQ(read, rope);
    for (int i = 0; i < rope.rotary_dim() / 2; ++i) EXPECT_EQ(read.info().steps[i], rope.info().steps[i]);
  }
}

TEST(Serialization, BothZerosGiveOneRope) {
  const auto with = [](double frequency) {
    return Rope({.head_dim = 2, .pairing = Pairing::split_half, .inv_freq = {frequency}});
  };
  EXPECT_EQ(with(-0.0), with(0.0));
}

TEST(Serialization, RefusesEveryOtherLength) {
  for (size_t size = 0; size < kVersion1.size(); ++size) {
    EXPECT_TRUE(
        refused([&] { std::ignore = Rope::deserialize(kVersion1.substr(0, size)); }, "serialized Rope"));
  }
  EXPECT_TRUE(refused([] { std::ignore = Rope::deserialize(std::string(kVersion1) + 'x'); }, "57 bytes"));
}

TEST(Serialization, RefusesDamageByField) {
  const std::tuple<size_t, char, const char*> cases[] = {
      {0, 'r', "not a serialized Rope"}, {4, 2, "upgrade"},           {6, 3, "pairing"},
      {7, 1, "valid lengths"},           {7, 9, "scheme 9"},          {8, 4, "does not fit"},
      {21, '\xbf', "attention_factor"},  {45, '\x7f', "inv_freq[0]"}, {55, 4, "pair_axis[1]"},
  };
  for (const auto& [at, byte, words] : cases) {
    std::string bytes(kVersion1);
    bytes[at] = byte;
    EXPECT_TRUE(refused([&] { std::ignore = Rope::deserialize(bytes); }, words));
  }
}

TEST(Serialization, AShortBufferIsRefusedWithTheSizeNeeded) {
  const Rope rope = Rope::deserialize(kVersion1);
  char bytes[8] = {};
  size_t size = 0;
  EXPECT_EQ(ropekit_rope_serialize(rope.get(), bytes, sizeof bytes, &size, nullptr),
            ROPEKIT_INVALID_ARGUMENT);
  EXPECT_EQ(size, kVersion1.size());
  EXPECT_EQ(bytes[0], 0);
}

}  // namespace
}  // namespace ropekit::test
