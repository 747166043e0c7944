// How the token kernel works out, stores and applies a scale for each group of a head's channels.
#pragma once

#include "kernels/rotate/quantize.cuh"
#include "kernels/rotate/team.cuh"
#include "kernels/rotate/token/place.cuh"
#include "ropekit/detail/rotate/group_scale.hpp"

namespace ropekit::detail::gpu {

// A few neighbouring threads cover a group with their first vectors, and another with their second. The even
// ones work out the scale of the first and the odd ones that of the second, and then they swap. If the two
// are *joined* they are one group. The whole warp must call `multiply_codes` and `divide`.
template <class K>
class GroupScales {
 public:
  __device__ __forceinline__ GroupScales(const Place<K>& place, const Shares<K>& shares)
      : place_(place), shares_(shares) {}

  __device__ __forceinline__ void locate(Row row) {
    const int group =
        static_cast<int>((shares_.channel + (is_odd() ? shares_.gap : 0)) >> params().channel_shift);
    int offset = group * params().step;
    if (K::has(kAnyRule) && !K::kHoldsCodes) {
      const int within = row.flat & params().row_mask;
      row.flat -= within;
      offset += within + (group * params().quarter_of_group >> 16) * params().quarter_jump;
    }
    first_ = address_of(params().scales, row, shares_.first_head);
    if (K::has(kManyGroups)) first_ = advance(first_, offset, 1);
  }

  // A shift starts the loads of its first `heads` heads' scales, and later multiplies each head's codes by
  // them.
  __device__ __forceinline__ void request(int heads) {
    shares_.for_each_head(heads, [&](int h) {
      const char* scale = head_at(first_, h, params().scales);
      held_[h] = dtype() == DType::f32 ? *reinterpret_cast<const uint32_t*>(scale)
                                       : *reinterpret_cast<const uint8_t*>(scale);
    });
  }
  __device__ __forceinline__ void multiply_codes(int h, float* values) const {
    const uint32_t bits = nth(held_, h);
    float scales[2];
    swap(dtype() == DType::f8_e4m3 ? widen_two<E4M3>(static_cast<uint16_t>(bits), 0)
                                   : bit_cast<float>(dtype() == DType::f32 ? bits : bits << 23),
         scales);
    ROPEKIT_UNROLL
    for (int i = 0; i < K::kValues; ++i) values[i] = multiply(values[i], scales[i / K::kWidth]);
  }

  // Finds head `h`'s scales, stores them if `stores`, and divides the values by them. It sets `is_void` for a
  // vector whose codes must be zeros.
  __device__ __forceinline__ void divide(int h, bool stores, float given, bool is_normalized, float* values,
                                         bool (&is_void)[2]) const {
    const float largest[2] = {largest_magnitude<K::kWidth>(values),
                              largest_magnitude<K::kWidth>(values + K::kWidth)};
    const float divisor =
        find_divisor(largest_of_group(largest), given, stores && (place_.rank & params().idle_mask) == 0,
                     head_at(first_, h, params().scales));
    float divisors[2];
    swap(divisor, divisors);
    ROPEKIT_UNROLL
    for (int half = 0; half < 2; ++half)
      is_void[half] = bit_cast<uint32_t>(divisors[half]) - 1 >= bit_cast<uint32_t>(FLT_MAX);
    if (!K::has(kAnyRule)) {  // The reciprocal of a power of two has the opposite exponent.
      ROPEKIT_UNROLL
      for (int i = 0; i < K::kValues; ++i)
        values[i] =
            multiply(values[i], bit_cast<float>(0x7F000000 - bit_cast<uint32_t>(divisors[i / K::kWidth])));
      return;
    }
    saturate(largest, divisors, values);
    const Quantizer quantizers[2] = {Quantizer(divisors[0]), Quantizer(divisors[1])};
    if (is_normalized) {  // A norm's results differ in their last bits between back ends anyway.
      ROPEKIT_UNROLL
      for (int i = 0; i < K::kValues; ++i)
        values[i] = multiply(values[i], quantizers[i / K::kWidth].reciprocal());
    } else {
      ROPEKIT_UNROLL
      for (int i = 0; i < K::kValues; ++i) values[i] = quantizers[i / K::kWidth].divide(values[i]);
    }
  }

 private:
  [[nodiscard]] __device__ __forceinline__ const GroupParams& params() const { return shares_.more().groups; }
  [[nodiscard]] __device__ __forceinline__ DType dtype() const {
    return K::has(kManyGroups) ? params().rule.scale_dtype : DType::f32;
  }
  [[nodiscard]] __device__ __forceinline__ bool is_odd() const {
    return K::has(kManyGroups) && (threadIdx.x & 1) != 0;
  }

  // Gives the numbers of both vectors, from the one that this thread has.
  __device__ __forceinline__ void swap(float own, float (&both)[2]) const {
    const float other = K::has(kManyGroups) ? __shfl_xor_sync(kEveryLane, own, 1) : own;
    both[0] = is_odd() ? other : own;
    both[1] = is_odd() ? own : other;
  }

  [[nodiscard]] __device__ __forceinline__ float largest_of_group(const float (&largest)[2]) const {
    const float of_both = max_or_nan(largest[0], largest[1]);
    float own = is_odd() ? largest[1] : largest[0], other = is_odd() ? largest[0] : largest[1];
    if (!K::has(kManyGroups) || params().is_joined != 0) own = other = of_both;
    own = max_or_nan(own, __shfl_xor_sync(kEveryLane, other, 1));
    ROPEKIT_UNROLL
    for (int distance = 2; distance < kWarpLanes; distance *= 2) {
      if (distance >= params().ranks) break;
      own = max_or_nan(own, __shfl_xor_sync(kEveryLane, own, distance));
    }
    return own;
  }

  // Stores the group's scale at `to`, and returns what its values are divided by.
  __device__ __forceinline__ float find_divisor(float largest, float given, bool stores, char* to) const {
    const float quotient =
        (K::has(kAnyRule) ? params().largest_code : LargestCode::of(DType::f8_e4m3)).divide(largest);
    if (K::has(kAnyRule) && dtype() == DType::f8_e4m3) {
      const Quantizer by_given(given);
      const float scale =
          group_scale(largest, by_given.divide(by_given.brought_in_range(quotient)), params().rule);
      const auto code = static_cast<uint16_t>(narrow_two<E4M3>(scale, 0));
      if (stores) *reinterpret_cast<uint8_t*>(to) = static_cast<uint8_t>(code);
      return multiply(given, widen_two<E4M3>(code, 0));
    }
    Grouping rule = params().rule;
    rule.power_of_two = rule.power_of_two || !K::has(kAnyRule);
    const float scale = group_scale(largest, quotient, rule);
    if (stores && dtype() == DType::f32) *reinterpret_cast<float*>(to) = scale;
    if (stores && dtype() != DType::f32) store_scale(to, DType::f8_e8m0, scale);
    return scale;
  }

  // An e4m3 scale that is tiny, or has saturated itself, can leave values too far past the largest code.
  __device__ __forceinline__ void saturate(const float* largest, const float* divisors, float* values) const {
    constexpr float kStillRoundsToLargest = 1.125F;
    const float limits[2] = {divisors[0] * params().largest_code.value,
                             divisors[1] * params().largest_code.value};
    if (largest[0] <= kStillRoundsToLargest * limits[0] && largest[1] <= kStillRoundsToLargest * limits[1])
      return;
    ROPEKIT_UNROLL
    for (int i = 0; i < K::kValues; ++i)
      values[i] = copysignf(fminf(fabsf(values[i]), limits[i / K::kWidth]), values[i]);
  }

  const Place<K>& place_;
  const Shares<K>& shares_;
  char* first_;  // The scale that this thread works out for its first head.
  uint32_t held_[K::kHeads];
};

}  // namespace ropekit::detail::gpu
