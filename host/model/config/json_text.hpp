// Turns a config's text into a tree. The parser is slow to compile, so only json_text.cpp includes it.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace ropekit::detail {

// The parser's own tree will not do. It keeps only the last of two equal keys, and its destructor allocates,
// which ends the process when memory is short.
struct JsonNode {
  enum class Kind : uint8_t { null, boolean, number, string, list, object };

  Kind kind = Kind::null;
  double number = 0;
  std::string text{};               // This holds a string, or the spelling of a number, a boolean or null.
  std::string key{};                // This is empty outside an object.
  std::vector<JsonNode> members{};  // Those of an object are sorted by key, and may repeat one.
};

// Accepts a byte-order mark and comments. Python's NaN and Infinity become strings, so that they are refused
// only under a key that is read. Refuses deep nesting, and a file of another kind, such as a web page.
JsonNode parse_json(std::string_view text);

// Puts `text` in quotes, as ASCII that is short enough for a message.
std::string shown(std::string_view text);

}  // namespace ropekit::detail
