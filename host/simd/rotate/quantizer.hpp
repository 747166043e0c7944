#pragma once

#include <cmath>
#include <cstring>

#include "host/simd/rotate/loops.hpp"
#include "ropekit/detail/rotate/token_scale.hpp"

namespace ropekit::detail::simd {

// Stores heads as FP8 or int8, with the output's own scales or with those that it works out for each token.
class Quantizer {
 public:
  // It is inactive unless `to` is quantised. `token_scales` may have no data.
  Quantizer(ropekit_simd simd, DType from, const Output& to, const Heads& token_scales, int dim)
      : to_(to), token_scales_(token_scales), dim_(dim) {
    if (to.data != nullptr && is_quantized(to.dtype)) loops_ = quantize_loops(simd, from, to.dtype);
  }

  [[nodiscard]] bool active() const { return loops_.quantize != nullptr; }

  // Stores `count` heads that lie `step` bytes apart, as those from `first` on of one row of the output.
  void store(const void* values, int64_t step, int64_t batch, int64_t seq, int first, int count) const {
    for (int head = first; head < first + count; ++head) {
      const char* from = static_cast<const char*>(values) + (head - first) * step;
      char* to = to_.at(batch, seq, head);
      if (token_scales_.data == nullptr) {
        loops_.quantize(from, to, dim_, to_.scale_of(head));
        continue;
      }
      const float scale = token_scale(loops_.largest(from, dim_), to_.dtype);
      *reinterpret_cast<float*>(token_scales_.at(batch, seq, head)) = scale;
      store_codes(from, to, scale);
    }
  }

  // Stores one head's codes again once a shift has rotated them, with a scale that keeps their length. It
  // overwrites `rotated`, and `widen` must read the output's codes.
  void store_shifted(float* rotated, int64_t batch, int64_t seq, int head,
                     decltype(ElementLoops::widen) widen) const {
    char* codes = to_.at(batch, seq, head);
    const float divisor = token_scale(loops_.largest(rotated, dim_), to_.dtype);
    store_codes(rotated, codes, divisor);
    const uint32_t unrounded = loops_.whole_squares(rotated, dim_, divisor, to_.dtype);
    widen(codes, 1, rotated, dim_, 1);
    float& scale = *reinterpret_cast<float*>(token_scales_.at(batch, seq, head));
    scale = shifted_scale(scale, divisor, unrounded, loops_.whole_squares(rotated, dim_, 1, to_.dtype));
  }

 private:
  void store_codes(const void* from, char* to, float divisor) const {
    if (std::isnan(divisor)) {
      std::memset(to, 0, dim_);
    } else {
      loops_.quantize(from, to, dim_, divisor);
    }
  }

  const Output& to_;
  Heads token_scales_;
  int dim_;
  QuantizeLoops loops_{};
};

}  // namespace ropekit::detail::simd
