// Reads JSON as configs use it.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "host/model/config/json_text.hpp"

namespace ropekit::detail {

// A value together with its key, so that every refusal can name it. A missing key and a null are both absent.
// The document remembers which values were taken as a number, string, boolean or list, so that the rest can
// be refused.
class Json {
 public:
  Json() = default;

  // The text must hold an object. `ignored` joins by commas the names of the keys to treat as missing.
  static Json parse(std::string_view text, std::string_view ignored = {});

  explicit operator bool() const;
  [[nodiscard]] bool is_null() const;
  [[nodiscard]] bool is_number() const;
  [[nodiscard]] bool is_string() const;
  [[nodiscard]] bool is_boolean() const;
  [[nodiscard]] bool is_list() const;
  [[nodiscard]] bool is_object() const;

  // Returns the path to the value, such as text_config.rope_scaling.factor.
  [[nodiscard]] const std::string& name() const { return name_; }
  // Returns the value as ASCII text that is short enough for a message.
  [[nodiscard]] std::string shown() const;

  // The result is absent if this value is absent, or if the key is empty. A key that the object holds twice,
  // with different values, is refused.
  Json operator[](std::string_view key) const;
  [[nodiscard]] std::vector<std::string> keys() const;
  [[nodiscard]] std::vector<Json> items() const;

  // Returns the keys that `wanted` accepts, from an object of any size.
  [[nodiscard]] std::vector<std::string> keys_where(bool (*wanted)(std::string_view key)) const;

  // Returns the members that are objects themselves.
  [[nodiscard]] std::vector<Json> objects() const;

  // Picks the first value that is present. If neither is, the result keeps the left one's name. A second
  // value that only repeats the first counts as used.
  friend Json operator|(const Json& first, const Json& second);
  [[nodiscard]] bool equals(const Json& other) const;
  // Says whether this is the given number. It does not count as a use.
  [[nodiscard]] bool equals(double number) const;
  // Returns this value, or `own` if this one is absent or just `fallback`. A config object fills the usual
  // key with its default, even where the file gave the value under the family's own key.
  [[nodiscard]] Json or_own_key(const Json& own, double fallback) const;
  // Replaces an absent value with `fallback`. A `fallback` of zero means that there is no default.
  [[nodiscard]] Json or_default(double fallback) const;

  // Works like or_default, but refuses a null that the default would replace. A model's code takes its
  // default for a missing key alone, and does something else with a null.
  [[nodiscard]] Json or_default_if_missing(double fallback) const;

  // Returns `absent` for a missing value, and refuses one that is not a boolean. A null is false to Python,
  // so it is refused where `absent` is true.
  [[nodiscard]] bool boolean_or(bool absent) const;

  // These refuse a value that is absent, or of another kind.
  [[nodiscard]] std::string string() const;
  [[nodiscard]] double number() const;
  [[nodiscard]] double positive() const;
  [[nodiscard]] int64_t integer(int64_t least, int64_t most) const;

  [[noreturn]] void must_be(std::string_view expected) const;

  // Says whether both values stand in one text, which a default does not.
  [[nodiscard]] bool shares_text_with(const Json& other) const { return document_ == other.document_; }

  void mark_used() const;
  [[nodiscard]] bool used() const;
  // Returns the name of a different value that `|` picked in place of this one, or nothing.
  [[nodiscard]] std::string overridden_by() const;

 private:
  struct Document;

  [[nodiscard]] bool is(JsonNode::Kind kind) const { return node_ != nullptr && node_->kind == kind; }
  [[nodiscard]] std::string name_of(std::string_view key) const;
  void check_size() const;

  std::shared_ptr<Document> document_;
  std::shared_ptr<const JsonNode> node_;
  std::string name_;
};

}  // namespace ropekit::detail
