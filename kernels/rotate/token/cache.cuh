// How the token kernel finds a token's row in a cache, and stores a share there in the cache's format.
#pragma once

#include "kernels/rotate/quantize.cuh"
#include "kernels/rotate/token/across.cuh"
#include "ropekit/detail/rotate/token_scale.hpp"

namespace ropekit::detail::gpu {

// An FP8 output counts as a cache too, in which token t has slot t. This does nothing for an operand with
// neither. The whole warp must call every method.
template <class K>
class CacheRow {
 public:
  using Packed = typename K::Packed;

  __device__ __forceinline__ CacheRow(const CallParams& p, const Place<K>& place, const Shares<K>& shares)
      : p_(p), place_(place), shares_(shares), operand_(shares.operand), across_(p, place, shares) {}

  // Starts the loads of the token's slot, and of each head's given scale.
  __device__ __forceinline__ void request() {
    if (!shares_.needs(kCache)) return;
    if (has_slots() && place_.token < p_.slot_count) slot_.load(p_.slots, place_.token);
    if (shares_.needs(kGivenScale))
      request_scales(advance(operand_.scales.data, shares_.first_head, operand_.scales.head_stride));
  }

  // Waits for the slot. Padding has no row, and nor has a slot past the cache, which is reported.
  __device__ __forceinline__ void locate() {
    if (!shares_.needs(kCache)) return;
    Row row = place_.row;
    if (has_slots()) {
      if (!slot_.is_below(p_.slot_capacity)) {
        stored_ = 0;
        if (place_.token < p_.slot_count && slot_.value(p_.slots.wide != 0) >= 0)
          report(p_.fault, ROPEKIT_FAULT_SLOT);
        return;
      }
      row = {slot_.low(), p_.by_page_size.quotient(slot_.low())};
    }
    first_ = address_of(operand_.cache, row, shares_.first_head) +
             shares_.channel * (shares_.needs(kQuantizedCache) ? 1 : kSize);
    if (shares_.needs(kTokenScales)) token_scale_ = address_of(operand_.scales, row, shares_.first_head);
  }

  // In a shift, the keys are read from their rows.
  __device__ __forceinline__ void load(Packed* held) {
    locate();
    shares_.for_each_head(stored_, [&](int h) {
      held[h] = Packed::load(head_at(first_, h, operand_.cache), shares_.gap * kSize,
                             shares_.needs(K::kHoldsCodes ? kCacheByWords : kActivationsByWords));
    });
    if (K::kHoldsCodes && shares_.needs(kTokenScales) && place_.rank == 0) request_scales(token_scale_);
  }

  __device__ __forceinline__ void widen(const Packed& packed, float* values) const {
    if constexpr (K::kHoldsCodes) {
      decode(packed, operand_.cache_dtype, values);
    } else {
      packed.widen_to(values);
    }
  }

  // The work before the block's barrier, and after it. Only the first `heads` of the thread's heads are
  // stored.
  __device__ __forceinline__ void prepare(const Packed* held) {
    if (!shares_.needs(kReadsCache)) locate();
    if (shares_.needs(kGivenScale)) check_given_scales();
    if (!shares_.needs(kScaleAcrossHeads)) return;
    shares_.for_each_head(shares_.heads, [&](int h) {
      float values[K::kValues];
      held[h].widen_to(values);
      across_.leave(h, largest_magnitude<K::kValues>(values), MaxOrNan{});
    });
  }
  __device__ __forceinline__ void collect(int heads) {
    stored_ = lesser(stored_, heads);
    if (shares_.needs(kScaleAcrossHeads)) largest_across_ = across_.combined(MaxOrNan{});
  }

  // What the norm must multiply head `h` by. That saves a product for each value, where the cache is the only
  // place for them.
  [[nodiscard]] __device__ __forceinline__ float norm_factor(int h) const {
    return shares_.needs(kScaleInNorm) ? nth(scales_, h) : 1;
  }

  // Stores head `h` in a cache of the input's dtype.
  __device__ __forceinline__ void copy(int h, const Packed& packed) const {
    if (h < stored_)
      packed.store(head_at(first_, h, operand_.cache), shares_.gap * kSize,
                   shares_.needs(kActivationsByWords));
  }

  // Stores it as codes. They are rounded from the f32 values, so that they are rounded once.
  __device__ __forceinline__ void quantize(int h, float* values, bool is_normalized) const {
    bool is_finite = true;
    if (shares_.needs(kTokenScales)) {
      is_finite = divide_by_token_scale(h, values, is_normalized);
    } else if (!(is_normalized && shares_.needs(kScaleInNorm)) && shares_.needs(kGivenScale)) {
      divide_by_given_scale(h, values, is_normalized);
    }
    Codes<K::kWidth> codes = encode<K::kWidth>(values, operand_.cache_dtype, K::has(kTokenScales));
    if (!is_finite) codes = {};
    if (h < stored_)
      codes.store(head_at(first_, h, operand_.cache), shares_.gap, shares_.needs(kCacheByWords));
  }

 private:
  static constexpr unsigned kSize = sizeof(typename K::Element);

  // Only a quantised output or shift has none.
  [[nodiscard]] __device__ __forceinline__ bool has_slots() const {
    return !K::has(kQuantizedCache) || shares_.needs(kSlots);
  }

  template <class Function>
  static __device__ __forceinline__ void map(float* values, const Function& function) {
    ROPEKIT_UNROLL
    for (int i = 0; i < K::kValues; ++i) values[i] = function(values[i]);
  }

  __device__ __forceinline__ void request_scales(const char* first) {
    shares_.for_each_head(stored_, [&](int h) {
      scales_[h] = *reinterpret_cast<const float*>(head_at(first, h, operand_.scales));
    });
  }

  // One bad scale keeps all the thread's heads out of the cache. A norm's results differ in their last bits
  // between back ends anyway, so for them a scale is replaced by its reciprocal.
  __device__ __forceinline__ void check_given_scales() {
    uint32_t farthest = 0;
    shares_.for_each_head(stored_, [&](int h) {
      farthest = greater(farthest, place_among_scales(scales_[h]));
      if (shares_.needs(kNorm)) scales_[h] = reciprocal_of(scales_[h]);
    });
    if (farthest <= place_among_scales(+kLargestScale)) return;
    stored_ = 0;
    report(p_.fault, ROPEKIT_FAULT_SCALE);
  }

  __device__ __forceinline__ void divide_by_given_scale(int h, float* values, bool is_normalized) const {
    const float scale = nth(scales_, h);
    if (is_normalized) return map(values, [&](float x) { return multiply(x, scale); });
    const Quantizer quantizer(scale);
    if (!quantizer.is_in_range(largest_magnitude<K::kValues>(values)))
      map(values, [&](float x) { return quantizer.brought_in_range(x); });
    map(values, [&](float x) { return quantizer.divide(x); });
  }

  // It is false for a head that is not all finite, which gets a scale of NaN.
  __device__ __forceinline__ bool divide_by_token_scale(int h, float* values, bool is_normalized) const {
    const bool is_piece = !is_normalized && shares_.needs(kScaleAcrossHeads);
    const float largest =
        is_piece ? largest_across_
                 : max_over_team(largest_magnitude<K::kValues>(values), place_.rank, operand_.ranks);
    // A shift rotates codes as they are, so it divides them only by what their scale must grow.
    const DType dtype = operand_.cache_dtype;
    const float scale = K::kHoldsCodes ? scale_growth(largest, dtype) : token_scale(largest, dtype);
    if (h < stored_ && place_.rank == 0 && (!is_piece || shares_.first_head + h == 0)) {
      const float stored = K::kHoldsCodes ? multiply(nth(scales_, h), scale) : scale;
      Vector<float, 1>::from(&stored).store(head_at(token_scale_, h, operand_.scales));
    }
    if (K::kHoldsCodes && scale == 1) return true;
    const Quantizer quantizer(scale);
    map(values,
        [&](float x) { return is_normalized ? multiply(x, quantizer.reciprocal()) : quantizer.divide(x); });
    return !is_nan(scale);
  }

  const CallParams& p_;
  const Place<K>& place_;
  const Shares<K>& shares_;
  const OperandParams& operand_;
  AcrossHeads<K> across_;
  int stored_ = shares_.own_heads;  // The heads that have a row.
  PendingIndex slot_{-1};
  float scales_[K::kHeads];  // Those that were given, or in a shift those that the keys had.
  float largest_across_;
  char* first_;  // This thread's share of its first head.
  char* token_scale_;
};

}  // namespace ropekit::detail::gpu
