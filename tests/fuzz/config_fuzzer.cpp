// Gives any bytes to each reader of outside data. It must return a sound Rope or a readable refusal.
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>

#include "ropekit/cpp/rope.hpp"

namespace ropekit::test {
namespace {

void require(bool holds, const char* promise) {
  if (holds) return;
  std::fprintf(stderr, "broken promise: %s\n", promise);
  std::abort();
}

void check_readable(std::string_view message) {
  require(std::all_of(message.begin(), message.end(), [](char c) { return c >= ' ' && c < '\x7f'; }),
          "a message echoes no raw bytes");
}

void check_sound(const Rope& rope) {
  require(rope.rotary_offset() + rope.rotary_dim() <= rope.head_dim(), "the slice lies within the head");
  for (const double frequency : rope.inv_freq()) require(std::isfinite(frequency), "frequencies are finite");
  bool comes_back = false;
  try {
    comes_back = Rope::deserialize(rope.serialize()) == rope;
  } catch (const Error& error) {
    std::fprintf(stderr, "%s\n", error.what());
  }
  require(comes_back, "a Rope survives serialization");
}

template <class Read>
void attempt(Status refusal, const Read& read) {
  try {
    read();
  } catch (const Error& error) {
    require(error.status() == refusal, error.what());
    check_readable(error.what());
  }
}

void read_config(std::string_view text, ConfigOptions options) {
  std::vector<std::string> layer_types;
  attempt(Status::invalid_config, [&] { layer_types = config_json_layer_types(text, options); });
  layer_types.insert(layer_types.end(), {"", "3", "full_attention"});
  for (const std::string& layer_type : layer_types) {
    options.layer_type = layer_type;
    attempt(Status::invalid_config, [&] {
      const Rope rope = Rope::from_config_json(text, options);
      require(rope.valid_lengths().contains(options.seq_len),
              "a Rope is valid at the length it was built for");
      check_sound(rope);
    });
  }
}

void read_all(std::string_view bytes) {
  if (bytes.size() % 2 == 0) {
    read_config(bytes, {.seq_len = 1, .tower = bytes.size() % 4 == 0 ? "vision" : ""});
  } else {
    read_config(bytes, {.seq_len = 1 << 20, .pairing = Pairing::interleaved});
  }
  attempt(Status::invalid_argument, [&] {
    check_sound(Rope::from_parameters({.head_dim = 8, .pairing = Pairing::split_half, .theta = 1e4}, bytes));
  });
  attempt(Status::invalid_argument, [&] {
    const Rope rope = Rope::deserialize(bytes);
    require(rope.serialize() == bytes, "a Rope has one spelling");
    check_sound(rope);
  });
}

}  // namespace
}  // namespace ropekit::test

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer fixes the name.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  ropekit::test::read_all({reinterpret_cast<const char*>(data), size});
  return 0;
}
