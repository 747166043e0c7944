// The time to load a config, from its text and from its file.
#include <benchmark/benchmark.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <string>

#include "ropekit/cpp/rope.hpp"

namespace {

std::string list_of(const std::string& item, int count) {
  std::string list = '[' + item;
  for (int i = 1; i < count; ++i) list += ",\n    " + item;
  return list + ']';
}

// Checkpoints carry about this many keys that have nothing to do with the rotation.
std::string config_with(const std::string& members) {
  std::string text = "{\n";
  for (int i = 0; i < 30; ++i) text += "  \"unrelated_setting_" + std::to_string(i) + "\": 1e-05,\n";
  return text + members + "\n}\n";
}

std::string llama3() {
  return config_with(R"("model_type": "llama", "hidden_size": 4096, "num_attention_heads": 32,
      "rope_theta": 500000.0, "rope_scaling": {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0,
      "high_freq_factor": 4.0, "original_max_position_embeddings": 8192})");
}

std::string longrope() {
  const std::string factors = list_of("1.0299999713897705", 48);
  return config_with(R"("model_type": "phi3", "max_position_embeddings": 131072,
      "rope_scaling": {"type": "longrope", "short_factor": )" +
                     factors + R"(, "long_factor": )" + factors + '}');
}

// The widest rotation that there is: 256 pairs.
std::string gemma4() {
  return config_with(R"("model_type": "gemma4", "text_config": )" +
                     config_with(R"("layer_types": )" + list_of(R"("full_attention")", 60)));
}

void from_text(benchmark::State& state, std::string (*make_config)()) {
  const std::string text = make_config();
  while (state.KeepRunning()) benchmark::DoNotOptimize(ropekit::Rope::from_config_json(text));
  state.counters["bytes"] = static_cast<double>(text.size());
}

void from_file(benchmark::State& state, std::string (*make_config)()) {
  const std::string file =
      std::filesystem::temp_directory_path() / ("ropekit-" + std::to_string(getpid()) + ".json");
  std::ofstream(file) << make_config();
  while (state.KeepRunning()) benchmark::DoNotOptimize(ropekit::Rope::from_config(file));
  std::filesystem::remove(file);
}

BENCHMARK_CAPTURE(from_text, llama3, llama3)->Unit(benchmark::kMicrosecond);
BENCHMARK_CAPTURE(from_text, longrope, longrope)->Unit(benchmark::kMicrosecond);
BENCHMARK_CAPTURE(from_text, gemma4, gemma4)->Unit(benchmark::kMicrosecond);
BENCHMARK_CAPTURE(from_file, llama3, llama3)->Unit(benchmark::kMicrosecond);

}  // namespace
