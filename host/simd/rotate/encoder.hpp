#pragma once

#include "host/simd/rotate/loops.hpp"

namespace ropekit::detail::simd {

// Stores heads in any format: another float, or codes with scales that are given or that it works out.
class Encoder {
 public:
  // `to` is the operand's output or its cache, and `from` the dtype of the values that it will be given.
  Encoder(ropekit_simd simd, DType from, const Operand& operand, const Output& to);

  // Whether heads of `dtype` need more than a copy to get there.
  static bool is_needed(DType dtype, const Operand& operand, const Output& to) {
    return to.data != nullptr &&
           (to.dtype != dtype || (&to == &operand.encoded() && operand.channel_stride != 0));
  }

  void store(const void* values, int64_t batch, int64_t seq, int head) const;

  // A shift reads its keys and stores them again with these two, as f32. Each group's scale is applied, and a
  // scale of a whole head is not. The second may overwrite `rotated`.
  void load(float* values, int64_t batch, int64_t seq, int head) const;
  void store_shifted(float* rotated, int64_t batch, int64_t seq, int head) const;

 private:
  // Stores a head whose channels share one divisor.
  void store_codes(const void* values, char* to, float divisor) const;
  void store_groups(const void* values, int64_t batch, int64_t seq, int head) const;
  void load_codes(const char* from, float* values) const;

  ropekit_simd simd_;
  const Operand& operand_;
  const Output& to_;
  int value_size_;
  int64_t channel_stride_;
  bool finds_scales_;
  EncodeLoops loops_;
  EncodeLoops tail_loops_{};
};

}  // namespace ropekit::detail::simd
