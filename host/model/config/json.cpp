#include "host/model/config/json.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <unordered_map>
#include <unordered_set>

#include "host/refusal.hpp"

namespace ropekit::detail {
namespace {

using Kind = JsonNode::Kind;

// No list or object that describes a rotation is longer, and the bound keeps a refusal quick.
constexpr size_t kMostMembers = 4096;

bool same_value(const JsonNode& a, const JsonNode& b) {
  const auto same_member = [](const JsonNode& x, const JsonNode& y) {
    return x.key == y.key && same_value(x, y);
  };
  if (a.kind != b.kind) return false;
  if (a.kind == Kind::number) return a.number == b.number;
  return a.text == b.text && std::ranges::equal(a.members, b.members, same_member);
}

}  // namespace

struct Json::Document {
  std::string ignored;  // Each name stands between two commas.
  std::unordered_set<const JsonNode*> used{};
  std::unordered_map<const JsonNode*, std::string> overridden_by{};

  [[nodiscard]] bool ignores(const std::string& name) const {
    return ignored.find(',' + name + ',') != std::string::npos;
  }
};

Json Json::parse(std::string_view text, std::string_view ignored) {
  Json root;
  root.node_ = std::make_shared<JsonNode>(parse_json(text));
  root.document_ = std::make_shared<Document>(Document{',' + std::string(ignored) + ','});
  if (!root.is_object()) refuse("the JSON is ", root.shown(), ", but must be an object");
  return root;
}

Json::operator bool() const { return node_ != nullptr && !is_null(); }
bool Json::is_null() const { return is(Kind::null); }
bool Json::is_number() const { return is(Kind::number); }
bool Json::is_string() const { return is(Kind::string); }
bool Json::is_boolean() const { return is(Kind::boolean); }
bool Json::is_list() const { return is(Kind::list); }
bool Json::is_object() const { return is(Kind::object); }

std::string Json::shown() const {
  if (node_ == nullptr) return "missing";
  if (is_string()) return detail::shown(node_->text);
  if (is_list()) return "a list of " + std::to_string(node_->members.size());
  return is_object() ? "an object of " + std::to_string(node_->members.size()) + " keys" : node_->text;
}

void Json::must_be(std::string_view expected) const {
  refuse(name_, " is ", shown(), ", but must be ", expected);
}

std::string Json::name_of(std::string_view key) const {
  const bool plain = key.size() <= 60 && std::ranges::all_of(key, [](char c) { return c > ' ' && c <= '~'; });
  return (name_.empty() ? "" : name_ + '.') + (plain ? std::string(key) : detail::shown(key));
}

Json Json::operator[](std::string_view key) const {
  if (*this && !is_object()) must_be("an object");
  Json member;
  member.name_ = name_of(key);
  if (!*this || key.empty() || document_->ignores(member.name_)) return member;
  const std::vector<JsonNode>& members = node_->members;
  const auto found = std::ranges::lower_bound(members, key, std::less<std::string_view>(), &JsonNode::key);
  if (found == members.end() || found->key != key) return member;
  for (auto copy = found + 1; copy != members.end() && copy->key == key; ++copy) {
    if (!same_value(*copy, *found))
      refuse(member.name_, " is given twice, with different values; keep only one");
  }
  member.node_ = {node_, &*found};
  member.document_ = document_;
  return member;
}

Json operator|(const Json& first, const Json& second) {
  if (first.equals(second)) {
    second.mark_used();
  } else if (first && second.document_ != nullptr) {
    second.document_->overridden_by[second.node_.get()] = first.name_;
  }
  return first || !second ? first : second;
}

bool Json::equals(const Json& other) const { return *this && other && same_value(*node_, *other.node_); }
bool Json::equals(double number) const { return is_number() && node_->number == number; }

void Json::mark_used() const {
  if (document_ != nullptr) document_->used.insert(node_.get());
}

bool Json::used() const { return document_ != nullptr && document_->used.contains(node_.get()); }

std::string Json::overridden_by() const {
  return document_ != nullptr ? document_->overridden_by[node_.get()] : "";
}

std::vector<std::string> Json::keys_where(bool (*wanted)(std::string_view key)) const {
  if (!is_object()) return {};
  std::vector<std::string> keys;
  for (const JsonNode& member : node_->members) {
    const bool repeated = !keys.empty() && keys.back() == member.key;
    if (repeated || !wanted(member.key) || document_->ignores(name_of(member.key))) continue;
    if (keys.size() == kMostMembers) refuse("an object has over ", kMostMembers, " keys about the rotation");
    keys.push_back(member.key);
  }
  return keys;
}

std::vector<Json> Json::objects() const {
  if (!is_object()) return {};
  std::vector<Json> objects;
  for (const JsonNode& member : node_->members) {
    if (member.kind != Kind::object || document_->ignores(name_of(member.key))) continue;
    if (objects.size() == kMostMembers) refuse("an object holds over ", kMostMembers, " others");
    Json& object = objects.emplace_back(*this);
    object.node_ = {node_, &member};
    object.name_ = name_of(member.key);
  }
  return objects;
}

void Json::check_size() const {
  if (node_->members.size() > kMostMembers) must_be("no longer than " + std::to_string(kMostMembers));
}

std::vector<std::string> Json::keys() const {
  if (!*this) return {};
  if (!is_object()) must_be("an object");
  check_size();
  return keys_where([](std::string_view) { return true; });
}

std::vector<Json> Json::items() const {
  if (!is_list()) must_be("a list");
  check_size();
  mark_used();
  std::vector<Json> items(node_->members.size(), *this);
  for (size_t i = 0; i < items.size(); ++i) {
    items[i].node_ = {node_, &node_->members[i]};
    items[i].name_ += '[' + std::to_string(i) + ']';
  }
  return items;
}

Json Json::or_own_key(const Json& own, double fallback) const {
  if (!own || !equals(fallback)) return *this | own;
  mark_used();
  return own;
}

Json Json::or_default(double fallback) const {
  Json value = *this;
  if (value || fallback == 0) return value;
  char digits[32];
  const std::string spelling(digits, std::to_chars(digits, std::end(digits), fallback).ptr);
  value.node_ = std::make_shared<JsonNode>(JsonNode{Kind::number, fallback, spelling});
  value.document_ = nullptr;
  return value;
}

Json Json::or_default_if_missing(double fallback) const {
  if (is_null() && fallback != 0) must_be("a number, or left out to get the model's default");
  return or_default(fallback);
}

bool Json::boolean_or(bool absent) const {
  if (node_ == nullptr || (is_null() && !absent)) return absent;
  if (!is_boolean()) must_be("true or false");
  mark_used();
  return node_->text == "true";
}

std::string Json::string() const {
  if (!is_string()) must_be("a string");
  mark_used();
  return node_->text;
}

double Json::number() const {
  if (!is_number()) must_be("a finite number");
  mark_used();
  return node_->number;
}

double Json::positive() const {
  if (!is_number() || number() <= 0) must_be("a positive number");
  return number();
}

int64_t Json::integer(int64_t least, int64_t most) const {
  const double value = is_number() ? number() : std::nan("");
  if (value != std::floor(value) || value < static_cast<double>(least) || value > static_cast<double>(most)) {
    must_be("a whole number from " + std::to_string(least) + " to " + std::to_string(most));
  }
  return static_cast<int64_t>(value);
}

}  // namespace ropekit::detail
