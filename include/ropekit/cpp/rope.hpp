#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "ropekit/c/rope.h"
#include "ropekit/cpp/error.hpp"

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
};

// One model's rotation. Copies share one immutable handle.
class Rope {
 public:
  explicit Rope(const RopeOptions& options) : Rope(create(options)) {}

  // Takes ownership of a handle from the C API.
  explicit Rope(ropekit_rope* handle) : handle_(handle, ropekit_rope_destroy) {
    detail::call(ropekit_rope_get_info, handle, &info_);
  }

  [[nodiscard]] const ropekit_rope* get() const { return handle_.get(); }
  [[nodiscard]] const ropekit_rope_info& info() const { return info_; }

  [[nodiscard]] int head_dim() const { return info_.head_dim; }
  [[nodiscard]] int rotary_dim() const { return info_.rotary_dim; }
  [[nodiscard]] int rotary_offset() const { return info_.rotary_offset; }
  [[nodiscard]] int axes() const { return info_.axes; }
  [[nodiscard]] Pairing pairing() const { return static_cast<Pairing>(info_.pairing); }
  [[nodiscard]] double attention_factor() const { return info_.attention_factor; }
  [[nodiscard]] double slowest_quarter_period() const { return info_.slowest_quarter_period; }
  [[nodiscard]] std::vector<double> inv_freq() const { return per_pair(info_.inv_freq); }
  [[nodiscard]] std::vector<double> wavelengths() const { return per_pair(info_.wavelengths); }
  [[nodiscard]] std::vector<int32_t> pair_axis() const { return per_pair(info_.pair_axis); }

  // The same rotation for a head that is just the rotary slice, as MLA stores it.
  [[nodiscard]] Rope rotary_only() const {
    ropekit_rope* slice = nullptr;
    detail::call(ropekit_rope_rotary_only, get(), &slice);
    return Rope(slice);
  }

 private:
  static ropekit_rope* create(const RopeOptions& options) {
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
    ropekit_rope* handle = nullptr;
    detail::call(ropekit_rope_create, &raw, &handle);
    return handle;
  }

  template <class T>
  std::vector<T> per_pair(const T* values) const {
    return {values, values + info_.rotary_dim / 2};
  }

  std::shared_ptr<const ropekit_rope> handle_;
  ropekit_rope_info info_ = detail::sized<ropekit_rope_info>();
};

}  // namespace ropekit
