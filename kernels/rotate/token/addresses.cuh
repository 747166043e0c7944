// How the token kernel addresses heads, and reads the indices that say where they are.
#pragma once

#include "kernels/intrinsics.cuh"
#include "kernels/rotate/token/params.hpp"

namespace ropekit::detail::gpu {

// A token and its sequence, or a slot and its page.
struct Row {
  int32_t flat;
  uint32_t outer;
};

__device__ __forceinline__ char* address_of(const FlatHeads& heads, Row row, int head) {
  return advance(advance(advance_far(heads.data, row.outer, heads.jump), row.flat, heads.stride), head,
                 heads.head_stride);
}

// The h-th head after the one at `first`.
template <class Byte>
__device__ __forceinline__ Byte* head_at(Byte* first, int h, const FlatHeads& heads) {
  return h == 0 ? first : advance(first, h, heads.head_stride);
}

// An i32 or i64 whose load is under way. Widening an i32 would wait for it, so that is left until it is used.
class PendingIndex {
 public:
  // It is this if it is never loaded, when read as an i32.
  __device__ __forceinline__ explicit PendingIndex(int32_t value = 0) : low_(value) {}

  __device__ __forceinline__ void load(const char* entry, bool wide) {
    low_ = reinterpret_cast<const int32_t*>(entry)[0];
    if (wide) high_ = reinterpret_cast<const int32_t*>(entry)[1];
  }
  __device__ __forceinline__ void load(const ShortList& list, int index) {
    load(advance(list.data, index, list.stride), list.wide != 0);
  }

  [[nodiscard]] __device__ __forceinline__ int64_t value(bool wide) const {
    const auto high = static_cast<uint32_t>(wide ? high_ : low_ >> 31);
    return static_cast<int64_t>(uint64_t{high} << 32 | static_cast<uint32_t>(low_));
  }

  // Whether it is from 0 to `end - 1`, where `end` is below 2^31. Its value is then `low()`.
  [[nodiscard]] __device__ __forceinline__ bool is_below(uint32_t end) const {
    return high_ == 0 && static_cast<uint32_t>(low_) < end;
  }
  [[nodiscard]] __device__ __forceinline__ int32_t low() const { return low_; }

 private:
  int32_t low_;
  int32_t high_ = 0;
};

}  // namespace ropekit::detail::gpu
