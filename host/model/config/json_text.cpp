#include "host/model/config/json_text.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "host/refusal.hpp"
#include "ropekit/c/config.h"

namespace ropekit::detail {
namespace {

// A failed download, or the wrong file of a checkpoint, is a more likely mistake than broken JSON.
void check_file_kind(std::string_view text) {
  if (text.starts_with("GGUF")) {
    refuse("this is a GGUF file, not JSON; give the config.json of the model that it was converted from");
  }
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) {
    refuse("this is UTF-16 text; save the JSON as UTF-8");
  }
  if (text.size() > 10 && text[7] == '\0' && text.substr(8).starts_with("{\"")) {
    refuse("this is a safetensors file of weights; give the config.json beside it");
  }
  if (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);
  text.remove_prefix(std::min(text.find_first_not_of(" \t\r\n"), text.size()));
  if (text.starts_with("version https://git-lfs")) {
    refuse("this is a git-lfs pointer, not the file itself; fetch that with `git lfs pull`");
  }
  if (text.starts_with('<')) {
    refuse("this is a web page, not JSON; download the raw file. It starts with ", shown(text));
  }
  if (!text.empty() && text[0] != '{' && text[0] != '[' && text[0] != '/' && text[0] != '\0') {
    refuse("not valid JSON for a config, which must be an object: it starts with ", shown(text));
  }
}

// Returns the length of the string or comment that starts `text`, or 1 if it starts with neither.
size_t string_or_comment_length(std::string_view text) {
  size_t end = 1;
  if (text[0] == '"') {
    while (end < text.size() && text[end] != '"') end += text[end] == '\\' ? 2 : 1;
    ++end;
  } else if (text.starts_with("//")) {
    end = text.find_first_of("\r\n");
  } else if (text.starts_with("/*")) {
    end = std::min(text.find("*/", 2), text.size()) + 2;
  }
  return std::min(end, text.size());
}

// Puts NaN and Infinity in quotes. It refuses a zero byte, which the parser would take for the end of the
// text.
std::string strict_json(std::string_view text) {
  std::string strict;
  for (std::string_view rest = text; !rest.empty();) {
    if (rest[0] == '\0')
      refuse("line ", 1 + std::ranges::count(strict, '\n'), " has a zero byte; save the JSON as UTF-8");
    std::string_view token = rest.substr(0, string_or_comment_length(rest));
    std::string_view quote;
    for (const std::string_view word : {"NaN", "Infinity", "-Infinity"}) {
      if (rest[0] != word[0] || !rest.starts_with(word)) continue;
      token = word;
      quote = "\"";
    }
    strict.append(quote).append(token).append(quote);
    rest.remove_prefix(token.size());
  }
  return strict;
}

class TreeBuilder final : public nlohmann::json::json_sax_t {
  using Kind = JsonNode::Kind;

 public:
  JsonNode take() { return std::move(open_.front().members.front()); }

  bool null() override { return add({.text = "null"}); }
  bool boolean(bool value) override { return add({Kind::boolean, 0, value ? "true" : "false"}); }
  bool number_integer(int64_t value) override {
    return add_number(static_cast<double>(value), std::to_string(value));
  }
  bool number_unsigned(uint64_t value) override {
    return add_number(static_cast<double>(value), std::to_string(value));
  }
  bool number_float(double value, const std::string& /*spelling*/) override {
    return add_number(value, nlohmann::json(value).dump());
  }
  bool string(std::string& value) override { return add({Kind::string, 0, value}); }
  bool binary(binary_t& /*value*/) override { return false; }  // JSON has no such value.

  bool key(std::string& key) override {
    key_ = key;
    return true;
  }

  bool start_array(size_t /*size*/) override { return open(Kind::list); }
  bool start_object(size_t /*size*/) override { return open(Kind::object); }
  bool end_array() override { return close(); }
  bool end_object() override {
    std::ranges::sort(open_.back().members, {}, &JsonNode::key);
    return close();
  }

  // The message loses its error code, and its echo of the input, which can be any bytes.
  bool parse_error(size_t /*at*/, const std::string& /*token*/,
                   const nlohmann::json::exception& error) override {
    std::string_view message = error.what();
    message.remove_prefix(message.find("] ") + 2);
    refuse("not valid JSON: ", message.substr(0, std::min(message.find("; last read"), size_t{200})));
  }

 private:
  bool add_number(double value, std::string spelling) {
    return add({Kind::number, value, std::move(spelling)});
  }

  bool add(JsonNode node) {
    node.key = std::exchange(key_, {});
    open_.back().members.push_back(std::move(node));
    return true;
  }

  bool open(Kind kind) {
    if (open_.size() > ROPEKIT_MAX_CONFIG_DEPTH)
      refuse("the JSON is nested deeper than the limit of ", ROPEKIT_MAX_CONFIG_DEPTH, " levels");
    open_.push_back({.kind = kind, .key = std::exchange(key_, {})});
    return true;
  }

  bool close() {
    JsonNode closed = std::move(open_.back());
    open_.pop_back();
    open_.back().members.push_back(std::move(closed));
    return true;
  }

  std::vector<JsonNode> open_ = std::vector<JsonNode>(1);  // The first holds the root.
  std::string key_;
};

}  // namespace

JsonNode parse_json(std::string_view text) {
  check_file_kind(text);
  if (text.size() > ROPEKIT_MAX_CONFIG_BYTES) {
    refuse("the config is larger than the limit of ", ROPEKIT_MAX_CONFIG_BYTES >> 20, " MiB");
  }
  TreeBuilder builder;
  nlohmann::json::sax_parse(strict_json(text), &builder, nlohmann::json::input_format_t::json,
                            /*strict=*/true,
                            /*ignore_comments=*/true);
  return builder.take();
}

std::string shown(std::string_view text) {
  constexpr size_t kLongest = 60;
  const std::string quoted =
      nlohmann::json(text.substr(0, kLongest)).dump(-1, ' ', true, nlohmann::json::error_handler_t::replace);
  return quoted.size() <= kLongest ? quoted : quoted.substr(0, kLongest) + "...\"";
}

}  // namespace ropekit::detail
