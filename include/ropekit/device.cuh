// Lets your own kernels rotate with the same bits as ropekit::rotate. It needs C++17.
#pragma once

#include <cstdint>
#include <string>

#include "ropekit/cpp/rope.hpp"
#include "ropekit/detail/channels.hpp"
#include "ropekit/detail/phase.hpp"

namespace ropekit {

// Holds `cos` and `sin`, each multiplied by the attention factor.
using Angle = detail::Angle;

// A copy of a Rope that takes about 2.3 KiB. Make it on the host, and pass it to a kernel as a
// `const __grid_constant__` parameter.
class DeviceRope {
 public:
  explicit DeviceRope(const Rope& rope) : DeviceRope(rope.info()) {}

  explicit DeviceRope(const ropekit_rope_info& info)
      : channels_{info.head_dim, info.rotary_dim / 2, info.rotary_offset,
                  info.pairing == ROPEKIT_INTERLEAVED},
        attention_factor_(static_cast<float>(info.attention_factor)),
        last_(info.max_valid_length == INT64_MAX ? INT64_MAX : info.max_valid_length - 1) {
    for (int pair = 0; pair < pairs(); ++pair) {
      step_[pair] = info.steps[pair];
      axis_[pair] = static_cast<uint8_t>(info.pair_axis[pair]);
    }
  }

  [[nodiscard]] ROPEKIT_HD int head_dim() const { return channels_.head_dim; }
  [[nodiscard]] ROPEKIT_HD int pairs() const { return channels_.pairs; }

  // These are the two channels of a head that form a pair.
  [[nodiscard]] ROPEKIT_HD int x_channel(int pair) const { return channels_.x(pair); }
  [[nodiscard]] ROPEKIT_HD int y_channel(int pair) const { return channels_.y(pair); }

  // With M-RoPE a token has several positions. This says which of them the pair reads.
  [[nodiscard]] ROPEKIT_HD int axis(int pair) const { return axis_[pair]; }

  // This is false past the valid lengths of a LongRoPE or dynamic NTK Rope.
  [[nodiscard]] ROPEKIT_HD bool is_valid_at(int64_t position) const { return position <= last_; }

  // Work this out once for a token, and reuse it across heads. At a position where the Rope is not valid, a
  // kernel traps and host code throws.
  [[nodiscard]] ROPEKIT_HD Angle angle(int pair, int64_t position) const {
    if (!is_valid_at(position)) {
#ifdef __CUDA_ARCH__
      __trap();
#else
      throw Error(Status::invalid_argument, "position " + std::to_string(position) +
                                                " is past this Rope's valid lengths; build it with a seq_len "
                                                "above that position");
#endif
    }
    return detail::angle_of(position, step_[pair], {attention_factor_, attention_factor_});
  }

  // This angle leaves out the attention factor, so it can move a key that is already rotated.
  [[nodiscard]] ROPEKIT_HD Angle shift_angle(int pair, int64_t delta) const {
    return detail::unit_angle(detail::phase_of(delta, step_[pair]));
  }

  static ROPEKIT_HD Angle inverse(Angle angle) { return {angle.cos, detail::multiply(angle.sin, -1.0F)}; }

  static ROPEKIT_HD void rotate(float& x, float& y, Angle angle) { detail::rotate_pair(x, y, angle); }

 private:
  alignas(16) uint64_t step_[ROPEKIT_MAX_ROTARY_DIM / 2]{};  // Turns per position, scaled by 2^64.
  uint8_t axis_[ROPEKIT_MAX_ROTARY_DIM / 2]{};
  detail::Channels channels_;
  float attention_factor_;
  int64_t last_;
};

}  // namespace ropekit
