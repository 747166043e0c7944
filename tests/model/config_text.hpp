// Configs written in a test's own line.
#pragma once

#include <string>

#include "ropekit/cpp/rope.hpp"
#include "tests/support/refusal.hpp"

namespace ropekit::test {

// `members` is JSON without its braces.
inline std::string config_text(const std::string& model_type, const std::string& members = "") {
  return R"({"model_type": ")" + model_type + '"' + (members.empty() ? "" : ", ") + members + '}';
}

inline Rope load(const std::string& model_type, const std::string& members = "",
                 const ConfigOptions& options = {}) {
  return Rope::from_config_json(config_text(model_type, members), options);
}

inline Rope split_half(int head_dim, double theta, const Scaling& scaling = {}) {
  return Rope({.head_dim = head_dim, .pairing = Pairing::split_half, .theta = theta, .scaling = scaling});
}

struct BadConfig {
  const char* model_type;
  const char* members;
  const char* words;
};

inline void expect_refused(std::initializer_list<BadConfig> cases, const ConfigOptions& options = {}) {
  for (const BadConfig& bad : cases) {
    EXPECT_TRUE(refused([&] { load(bad.model_type, bad.members, options); }, bad.words)) << bad.members;
  }
}

}  // namespace ropekit::test
