#include "bench/meter/keys.hpp"

#include <algorithm>
#include <charconv>
#include <stdexcept>

namespace ropekit::meter {

Keys::Keys(const std::vector<std::string>& arguments) {
  for (const std::string& argument : arguments) {
    const size_t sign = argument.find('=');
    const auto known = values_.find(argument.substr(0, sign));
    if (sign == std::string::npos || known == values_.end())
      throw std::invalid_argument(argument + " is not key=value with a key of bench/meter/keys.hpp");
    known->second = argument.substr(sign + 1);
  }
  if (text("cache").empty()) values_["cache"] = text("dtype");
  require_one_of("call", {"rotate", "cache", "mla", "backward", "table", "buckets", "shift", "shift_cache",
                          "shift_slots"});
  require_one_of("norm", {"0", "1", "after", "across", "layer"});
  require_one_of("v", {"own", "k", "none"});
  require_one_of("scales", {"given", "token", "packed"});
}

int Keys::number(const char* key) const {
  const std::string& digits = text(key);
  const char* const last = digits.data() + digits.size();
  int value = 0;
  const auto [end, failure] = std::from_chars(digits.data(), last, value);
  if (failure != std::errc() || end != last || value < 0)
    throw std::invalid_argument(std::string(key) + " is " + digits + ", but must be a whole number");
  return value;
}

DType Keys::dtype(const char* key) const {
  for (ropekit_dtype type = ROPEKIT_F32; type <= ROPEKIT_I8; ++type) {
    if (text(key) == ropekit_dtype_name(type)) return static_cast<DType>(type);
  }
  throw std::invalid_argument(std::string(key) + " is " + text(key) + ", but must be a dtype such as bf16");
}

void Keys::require_one_of(const char* key, const std::vector<std::string>& choices) const {
  if (std::ranges::count(choices, text(key)) != 0) return;
  std::string message = std::string(key) + " is " + text(key) + ", but must be one of:";
  for (const std::string& each : choices) message += " " + each;
  throw std::invalid_argument(message);
}

}  // namespace ropekit::meter
