#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "ropekit/c/config.h"
#include "ropekit/c/rope.h"
#include "ropekit/cpp/error.hpp"
#include "ropekit/cpp/scaling.hpp"

namespace ropekit {

enum class Pairing : ropekit_pairing {
  unset = 0,
  interleaved = ROPEKIT_INTERLEAVED,
  split_half = ROPEKIT_SPLIT_HALF,
};

// ropekit_rope_options describes the fields.
struct RopeOptions {
  int head_dim = 0;
  Pairing pairing = Pairing::unset;
  double theta = 0;
  int rotary_dim = 0;
  int rotary_offset = 0;
  std::vector<double> inv_freq{};
  double attention_factor = 0;
  std::vector<int32_t> pair_axis{};
  Scaling scaling{};
  int64_t seq_len = 0;
};

// ropekit_axial_options describes the fields.
struct AxialOptions {
  std::vector<int32_t> dims{};
  Pairing pairing = Pairing::unset;
  double theta = 0;
  int head_dim = 0;
};

// ropekit_config_options describes the fields.
struct ConfigOptions {
  std::string layer_type{};
  int64_t seq_len = 0;
  Pairing pairing = Pairing::unset;
  std::string tower{};
  double theta = 0;
  std::string scaling{};
  std::string ignore{};
};

// A range of sequence lengths that includes both of its ends.
struct LengthRange {
  int64_t lo = 0;
  int64_t hi = 0;

  [[nodiscard]] bool contains(int64_t seq_len) const { return lo <= seq_len && seq_len <= hi; }
};

namespace detail {

// The C structs that these functions return point into the arguments, which must outlive them.
inline ropekit_rope_options raw_options(const RopeOptions& options, const ropekit_scaling& scaling) {
  auto raw = detail::sized<ropekit_rope_options>();
  raw.head_dim = options.head_dim;
  raw.pairing = static_cast<ropekit_pairing>(options.pairing);
  raw.theta = options.theta;
  raw.rotary_dim = options.rotary_dim;
  raw.rotary_offset = options.rotary_offset;
  raw.inv_freq = options.inv_freq.data();
  raw.inv_freq_count = options.inv_freq.size();
  raw.attention_factor = options.attention_factor;
  raw.pair_axis = options.pair_axis.data();
  raw.pair_axis_count = options.pair_axis.size();
  raw.scaling = &scaling;
  raw.seq_len = options.seq_len;
  return raw;
}

// C would stop reading at a zero byte, and so use a different name than the caller gave.
inline const char* c_string(const std::string& text, const char* name) {
  if (text.find('\0') == std::string::npos) return text.c_str();
  throw Error(Status::invalid_argument, std::string(name) + " holds a zero byte");
}

inline ropekit_config_options raw_options(const ConfigOptions& options) {
  auto raw = sized<ropekit_config_options>();
  raw.layer_type = options.layer_type.empty() ? nullptr : c_string(options.layer_type, "layer_type");
  raw.seq_len = options.seq_len;
  raw.pairing = static_cast<ropekit_pairing>(options.pairing);
  raw.tower = options.tower.empty() ? nullptr : c_string(options.tower, "tower");
  raw.theta = options.theta;
  raw.scaling = options.scaling.empty() ? nullptr : c_string(options.scaling, "scaling");
  raw.ignore = options.ignore.empty() ? nullptr : c_string(options.ignore, "ignore");
  return raw;
}

inline ropekit_config_options config_at(const std::string& path, const ConfigOptions& options) {
  auto raw = raw_options(options);
  raw.path = c_string(path, "path");
  return raw;
}

inline ropekit_config_options config_in(std::string_view json, const ConfigOptions& options) {
  auto raw = raw_options(options);
  raw.json = json.empty() ? "" : json.data();
  raw.json_size = json.size();
  return raw;
}

// Calls a function of the C API that fills a buffer: once for the size, and once for the bytes.
template <class Function, class Subject>
std::string fetch_bytes(Function function, const Subject* subject) {
  size_t size = 0;
  call(function, subject, nullptr, size_t{0}, &size);
  std::string bytes(size, '\0');
  call(function, subject, bytes.data(), bytes.size(), &size);
  bytes.resize(size);
  return bytes;
}

inline std::vector<std::string> layer_types(const ropekit_config_options& options) {
  const std::string packed = fetch_bytes(ropekit_config_layer_types, &options);
  std::vector<std::string> names;
  for (size_t at = 0; at < packed.size(); at += names.back().size() + 1) names.emplace_back(&packed[at]);
  return names;
}

}  // namespace detail

// Returns the layer types that have rope settings of their own, sorted. It is empty if one set serves all.
inline std::vector<std::string> config_layer_types(const std::string& path,
                                                   const ConfigOptions& options = {}) {
  return detail::layer_types(detail::config_at(path, options));
}

inline std::vector<std::string> config_json_layer_types(std::string_view json,
                                                        const ConfigOptions& options = {}) {
  return detail::layer_types(detail::config_in(json, options));
}

// Describes one model's rotation. A copy is cheap, since copies share one immutable handle.
class Rope {
 public:
  explicit Rope(const RopeOptions& options) : Rope(create(options)) {}

  // Takes ownership of a handle from the C API.
  explicit Rope(ropekit_rope* handle) : handle_(handle, ropekit_rope_destroy) {
    detail::call(ropekit_rope_get_info, handle, &info_);
  }

  // Builds the rotation of an image or video model, in which each axis has its own run of frequencies.
  [[nodiscard]] static Rope axial(const AxialOptions& options) {
    auto raw = detail::sized<ropekit_axial_options>();
    raw.dims = options.dims.data();
    raw.dims_count = options.dims.size();
    raw.theta = options.theta;
    raw.pairing = static_cast<ropekit_pairing>(options.pairing);
    raw.head_dim = options.head_dim;
    return Rope(handle_from(ropekit_rope_axial, &raw));
  }

  // Reads a model's config.json, or the folder that holds it. A file that cannot be read throws
  // Status::unavailable, and content that is refused throws Status::invalid_config.
  [[nodiscard]] static Rope from_config(const std::string& path, const ConfigOptions& options = {}) {
    const auto raw = detail::config_at(path, options);
    return Rope(handle_from(ropekit_rope_from_config, &raw));
  }

  // Reads the text of a config.json.
  [[nodiscard]] static Rope from_config_json(std::string_view json, const ConfigOptions& options = {}) {
    const auto raw = detail::config_in(json, options);
    return Rope(handle_from(ropekit_rope_from_config, &raw));
  }

  // Takes the scaling as the JSON text of a config's rope_parameters. See ropekit_rope_from_parameters.
  [[nodiscard]] static Rope from_parameters(const RopeOptions& options, std::string_view json) {
    const auto scaling = detail::raw_scaling(options.scaling);
    const auto raw = detail::raw_options(options, scaling);
    return Rope(handle_from(ropekit_rope_from_parameters, &raw, json.data(), json.size()));
  }

  [[nodiscard]] static Rope deserialize(std::string_view bytes) {
    return Rope(handle_from(ropekit_rope_deserialize, bytes.data(), bytes.size()));
  }

  // Returns bytes that later releases can read. Two Ropes give the same bytes exactly when they are equal.
  [[nodiscard]] std::string serialize() const { return detail::fetch_bytes(ropekit_rope_serialize, get()); }

  // Returns the theta that this Rope was built from, before any scaling, or 0 if frequencies or bytes were.
  [[nodiscard]] double theta() const {
    double base = 0;
    detail::call(ropekit_rope_theta, get(), &base);
    return base;
  }

  // Returns the scaling that this Rope was built with. See ropekit_rope_get_scaling.
  [[nodiscard]] ropekit_scaling scaling() const {
    auto raw = detail::sized<ropekit_scaling>();
    detail::call(ropekit_rope_get_scaling, get(), &raw);
    return raw;
  }

  friend bool operator==(const Rope& a, const Rope& b) { return a.serialize() == b.serialize(); }
  friend bool operator!=(const Rope& a, const Rope& b) { return !(a == b); }

  [[nodiscard]] const ropekit_rope* get() const { return handle_.get(); }
  [[nodiscard]] const ropekit_rope_info& info() const { return info_; }

  [[nodiscard]] int head_dim() const { return info_.head_dim; }
  [[nodiscard]] int rotary_dim() const { return info_.rotary_dim; }
  [[nodiscard]] int rotary_offset() const { return info_.rotary_offset; }
  [[nodiscard]] int axes() const { return info_.axes; }
  [[nodiscard]] Pairing pairing() const { return static_cast<Pairing>(info_.pairing); }
  [[nodiscard]] Scheme scheme() const { return static_cast<Scheme>(info_.scheme); }
  [[nodiscard]] double attention_factor() const { return info_.attention_factor; }
  [[nodiscard]] double slowest_quarter_period() const { return info_.slowest_quarter_period; }
  [[nodiscard]] std::vector<double> inv_freq() const { return per_pair(info_.inv_freq); }
  [[nodiscard]] std::vector<double> wavelengths() const { return per_pair(info_.wavelengths); }
  [[nodiscard]] std::vector<int32_t> pair_axis() const { return per_pair(info_.pair_axis); }

  // This Rope is the model's rotation at these sequence lengths. Outside them, build another with `seq_len`.
  [[nodiscard]] LengthRange valid_lengths() const { return {info_.min_valid_length, info_.max_valid_length}; }

  // Returns the same rotation for a head that holds only the rotated channels, as in an MLA cache.
  [[nodiscard]] Rope rotary_only() const { return Rope(handle_from(ropekit_rope_rotary_only, get())); }

 private:
  template <class Function, class... Args>
  static ropekit_rope* handle_from(Function function, Args... args) {
    ropekit_rope* handle = nullptr;
    detail::call(function, args..., &handle);
    return handle;
  }

  static ropekit_rope* create(const RopeOptions& options) {
    const auto scaling = detail::raw_scaling(options.scaling);
    const auto raw = detail::raw_options(options, scaling);
    return handle_from(ropekit_rope_create, &raw);
  }

  template <class T>
  std::vector<T> per_pair(const T* values) const {
    return {values, values + info_.rotary_dim / 2};
  }

  std::shared_ptr<const ropekit_rope> handle_;
  ropekit_rope_info info_ = detail::sized<ropekit_rope_info>();
};

}  // namespace ropekit
