// Config files as people and programs save them.
#include <gtest/gtest.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <fstream>

#include "tests/model/config_text.hpp"

namespace ropekit::test {
namespace {

class ConfigFile : public ::testing::Test {
 protected:
  void SetUp() override { std::filesystem::create_directories(folder()); }
  void TearDown() override { std::filesystem::remove_all(folder()); }

  static std::string folder() { return ::testing::TempDir() + "modèle à " + std::to_string(getpid()); }
  static std::string file() { return folder() + "/config.json"; }

  static Rope read(const std::string& bytes) {
    std::ofstream(file(), std::ios::binary) << bytes;
    return Rope::from_config(file());
  }

  static ropekit_status status_of(const ropekit_config_options& options) {
    ropekit_rope* rope = nullptr;
    const ropekit_status status = ropekit_rope_from_config(&options, &rope, nullptr);
    ropekit_rope_destroy(rope);
    return status;
  }
};

TEST_F(ConfigFile, AFolderStandsForItsConfig) {
  EXPECT_EQ(read(config_text("qwen3")), split_half(128, 1e4));
  EXPECT_EQ(Rope::from_config(folder()), split_half(128, 1e4));
  EXPECT_EQ(Rope::from_config(folder() + '/'), split_half(128, 1e4));
}

TEST_F(ConfigFile, EverySpellingGivesTheCleanFilesRope) {
  const std::string rest = R"("model_type": "llama", "head_dim": 64, "rope_theta": 500.0})";
  const std::string spellings[] = {
      "\xEF\xBB\xBF{" + rest,
      "{\r\n\t" + rest + "\r\n",
      R"({"rope_theta": 500, "head_dim": 64.0, "model_type": "llama"})",
      R"({"rope_theta": 5E+2, "head_dim": 6.4e1, "model_type": "\u006clama"})",
      R"({"rope_scaling": null, "rope_parameters": null, "text_config": null, "layer_types": null, )" + rest,
      R"({"rope_parameters": {"rope_type": null, "rope_theta": null, "factor": null}, )" + rest,
      R"({"rope_theta": 5e2, )" + rest,
      "// a 7\" head [[\r\n{ /* \"NaN { */ \"limit\": NaN, " + rest,
      R"({"time_step_limit": [0.0, Infinity], "low": -Infinity, "loss": NaN, )" + rest,
      R"({"url": "a://b/*", "note": "\"NaN\" or Infinity \\", "limit": Infinity, )" + rest,
      R"({"label": "雪 ☃", "big": 123456789012345678901234567890, "max_position_embeddings": 1e30, )" + rest,
  };
  for (const std::string& text : spellings) EXPECT_EQ(read(text), split_half(64, 500)) << text;
}

TEST_F(ConfigFile, ANonFiniteValueThatMattersIsNamed) {
  EXPECT_TRUE(refused([] { read(config_text("llama", R"("rope_theta": NaN)")); }, R"(rope_theta is "NaN")"));
  EXPECT_TRUE(refused([] { read(config_text("llama", R"("head_dim": -Infinity)")); }, "head_dim is"));
  EXPECT_TRUE(refused([] { read(config_text("llama", R"("rope_theta": 1e999)")); }, "1e999"));
}

TEST_F(ConfigFile, BrokenJsonNamesTheFileAndTheLine) {
  for (const char* text : {"{\n\"a\": NaN,\n}", "{\r\n\"a\": 1,\r\n'b': 2}", "{\n\n\"a\": True}", "{\n\n\"a",
                           "{}\n\n{}", "{\n\n\"\xE9\": 1}", "{\n\n/* open"}) {
    EXPECT_TRUE(refused([&] { read(text); }, file() + ": ")) << text;
    EXPECT_TRUE(refused([&] { read(text); }, "line 3")) << text;
  }
  EXPECT_TRUE(refused([] { read(""); }, "end of input"));
  EXPECT_TRUE(refused([] { read("[1]"); }, "must be an object"));
  EXPECT_TRUE(refused([] { read(std::string("\xFF\xFE{\0}\0", 6)); }, "save the JSON as UTF-8"));
  EXPECT_TRUE(refused([] { read(config_text("llama") + std::string("\0x", 2)); }, "zero byte"));
}

TEST_F(ConfigFile, AFileOfAnotherKindIsNamedOrQuoted) {
  EXPECT_TRUE(refused([] { read(std::string("GGUF\3\0\0\0", 8)); }, "a GGUF file"));
  EXPECT_TRUE(
      refused([] { read("version https://git-lfs.github.com/spec/v1\nsize 654\n"); }, "git-lfs pointer"));
  EXPECT_TRUE(refused([] { read("\n<!doctype html>\n<html>"); }, "web page"));
  EXPECT_TRUE(refused([] { read(std::string("\x20\0\0\0\0\0\0\0{\"a\":1}", 15)); }, "safetensors"));
  EXPECT_TRUE(refused([] { read("Entry not found"); }, R"(starts with "Entry not found")"));
}

TEST_F(ConfigFile, AFolderWithNoConfigGivesItsParamsOrItsTransformer) {
  std::filesystem::create_directory(folder() + "/transformer");
  std::ofstream(folder() + "/transformer/config.json") << R"({"_class_name": "FluxTransformer2DModel"})";
  EXPECT_EQ(Rope::from_config(folder()).axes(), 3);
  std::ofstream(folder() + "/params.json") << R"({"dim": 64, "n_heads": 2, "rope_theta": 500})";
  EXPECT_EQ(Rope::from_config(folder()).head_dim(), 32);
  read(config_text("llama"));
  EXPECT_EQ(Rope::from_config(folder()), load("llama"));
}

TEST_F(ConfigFile, TheLimitsOnSizeAndDepthAreExact) {
  const auto nested = [](size_t depth) {
    return config_text("llama", "\"a\": " + std::string(depth - 1, '[') + std::string(depth - 1, ']'));
  };
  EXPECT_EQ(read(nested(64)), load("llama"));
  EXPECT_TRUE(refused([&] { read(nested(65)); }, "64 levels"));
  EXPECT_TRUE(refused([&] { read(nested(1'000'000)); }, "64 levels"));

  std::string largest = config_text("llama") + "//";
  largest.resize(ROPEKIT_MAX_CONFIG_BYTES, ' ');
  EXPECT_EQ(read(largest), load("llama"));
  EXPECT_TRUE(refused([&] { read(largest + ' '); }, "16 MiB"));
}

TEST_F(ConfigFile, ReadingStopsAtTheLimit) {
  EXPECT_TRUE(refused([] { std::ignore = Rope::from_config("/dev/zero"); }, "16 MiB"));
}

TEST_F(ConfigFile, LongInputLeavesRoomForTheCause) {
  EXPECT_TRUE(refused([] { read(config_text(std::string(5000, 'x'))); }, "give its pairing"));
  std::string path = folder();
  for (int i = 0; i < 300; ++i) path += "/.";
  EXPECT_TRUE(refused([&] { std::ignore = Rope::from_config(path); }, "config.json: "));
}

TEST_F(ConfigFile, TheStatusSaysWhoseFaultItIs) {
  const std::string path = folder();
  const ropekit_config_options options = detail::config_at(path, {});
  EXPECT_EQ(status_of(options), ROPEKIT_UNAVAILABLE);
  EXPECT_EQ(errno, ENOENT);
  EXPECT_TRUE(refused([] { std::ignore = Rope::from_config(folder()); }, "cannot read " + file()));
  std::ofstream(file()) << config_text("llama", R"("head_dim": 7)");
  EXPECT_EQ(status_of(options), ROPEKIT_INVALID_CONFIG);
  EXPECT_EQ(status_of(detail::config_at(path, {.seq_len = -1})), ROPEKIT_INVALID_ARGUMENT);
  ropekit_config_options both = options;
  both.json = "{}";
  EXPECT_EQ(status_of(both), ROPEKIT_INVALID_ARGUMENT);
  EXPECT_EQ(status_of(detail::sized<ropekit_config_options>()), ROPEKIT_INVALID_ARGUMENT);
}

}  // namespace
}  // namespace ropekit::test
