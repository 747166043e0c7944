// How the token kernel finds a token's row in a cache, and stores a share there in the cache's format.
#pragma once

#include "kernels/rotate/token/across.cuh"
#include "kernels/rotate/token/groups.cuh"

namespace ropekit::detail::gpu {

// An FP8 output counts as a cache too, in which token t has slot t. This does nothing for an operand with
// neither. The whole warp must call every method.
template <class K>
class CacheRow {
 public:
  using Packed = typename K::Packed;

  __device__ __forceinline__ CacheRow(const CallParams& p, const Place<K>& place, const Shares<K>& shares)
      : p_(p),
        place_(place),
        shares_(shares),
        operand_(shares.operand),
        across_(p, place, shares),
        groups_(place, shares) {}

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
    first_ = address_of(operand_.cache, row, shares_.first_head) + offset_in_head();
    if (shares_.needs(kGroups)) groups_.locate(row);
    if (shares_.needs(kTokenScales)) token_scale_ = address_of(operand_.scales, row, shares_.first_head);
  }

  // In a shift, the keys are read from their rows.
  __device__ __forceinline__ void load(Packed* held) {
    locate();
    shares_.for_each_head(stored_, [&](int h) {
      const char* share = head_at(first_, h, operand_.cache);
      if constexpr (K::kHoldsCodes && K::has(kAnyRule)) {
        if (has_nibbles()) {
          const auto nibbles = Nibbles<8>::load(share, shares_.gap / 2);
          held[h] = bit_cast<Packed>(PaddedNibbles{nibbles, {}});
          return;
        }
      }
      held[h] = Packed::load(share, shares_.gap * kSize,
                             shares_.needs(K::kHoldsCodes ? kCacheByWords : kActivationsByWords));
    });
    if (K::kHoldsCodes && shares_.needs(kGroups)) groups_.request(stored_);
    if (K::kHoldsCodes && shares_.needs(kTokenScales) && place_.rank == 0) request_scales(token_scale_);
  }

  __device__ __forceinline__ void widen(int h, const Packed& packed, float* values) const {
    if constexpr (K::kHoldsCodes) {
      if (!has_nibbles()) {
        decode(packed, operand_.cache_dtype, values);
      } else if constexpr (K::has(kAnyRule)) {
        decode_nibbles(bit_cast<PaddedNibbles>(packed).nibbles, values);
      }
      if (shares_.needs(kGroups)) groups_.multiply_codes(h, values);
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

  // Stores it in a cache of another float, or in one whose channels lie apart.
  __device__ __forceinline__ void convert(int h, const float* values) const {
    if (h >= stored_) return;
    char* share = head_at(first_, h, operand_.cache);
    const int stride = shares_.more().channel_stride;
    with_float_type(operand_.cache_dtype, [&](auto element) {
      using Stored = decltype(element);
      if (shares_.more().by_elements == 0)
        return PackedShare<Stored, K::kWidth>::from(values).store(share, shares_.gap * stride);
      ROPEKIT_UNROLL
      for (int i = 0; i < K::kValues; ++i) {
        const int channel = i % K::kWidth + i / K::kWidth * static_cast<int>(shares_.gap);
        *reinterpret_cast<Stored*>(advance(share, channel, stride)) = narrow<Stored>(values[i]);
      }
    });
  }

  // Stores it as codes. They are rounded from the f32 values, so that they are rounded once.
  __device__ __forceinline__ void quantize(int h, float* values, bool is_normalized) const {
    if (shares_.needs(kGroups)) return quantize_groups(h, values, is_normalized);
    float scale = 1;
    if (shares_.needs(kTokenScales)) {
      scale = divide_by_token_scale(h, values, is_normalized);
    } else if (!(is_normalized && shares_.needs(kScaleInNorm)) && shares_.needs(kGivenScale)) {
      divide_by_given_scale(h, values, is_normalized);
    }
    Codes<K::kWidth> codes = encode<K::kWidth>(values, operand_.cache_dtype, K::has(kTokenScales));
    if (is_nan(scale)) codes = {};
    if (h < stored_)
      codes.store(head_at(first_, h, operand_.cache), shares_.gap, shares_.needs(kCacheByWords));
    if (K::kHoldsCodes && shares_.needs(kTokenScales)) store_shifted_scale(h, scale, values, codes);
  }

 private:
  static constexpr unsigned kSize = sizeof(typename K::Element);

  // A shift holds four-bit codes in the room of a share of bytes.
  struct PaddedNibbles {
    Nibbles<8> nibbles;
    Nibbles<8> unused;
  };

  // Only a quantised output or shift has none.
  [[nodiscard]] __device__ __forceinline__ bool has_slots() const {
    return !K::has(kQuantizedCache) || shares_.needs(kSlots);
  }

  [[nodiscard]] __device__ __forceinline__ bool has_nibbles() const {
    return K::has(kAnyRule) && operand_.cache_dtype == DType::f4_e2m1;
  }
  [[nodiscard]] __device__ __forceinline__ bool holds_tail() const {
    return shares_.needs(kTail) && shares_.rotates;
  }

  // The bytes from the start of a cached head to this thread's first vector.
  [[nodiscard]] __device__ __forceinline__ int64_t offset_in_head() const {
    const unsigned channel = shares_.channel;
    if (shares_.needs(kConvertedCache)) return static_cast<int>(channel) * shares_.more().channel_stride;
    if (holds_tail()) return 2 * channel - operand_.rotary.offset;
    return has_nibbles() ? channel / 2 : channel * (shares_.needs(kQuantizedCache) ? 1 : kSize);
  }

  __device__ __forceinline__ void quantize_groups(int h, float* values, bool is_normalized) const {
    char* share = head_at(first_, h, operand_.cache);
    const bool stores_codes = h < stored_ && !holds_tail();
    if (h < stored_ && holds_tail())
      PackedShare<__nv_bfloat16, K::kWidth>::from(values).store(share, 2 * shares_.gap);
    bool is_void[2];
    groups_.divide(h, stores_codes, shares_.needs(kGivenScale) ? nth(scales_, h) : 1, is_normalized, values,
                   is_void);
    const auto store = [&](auto codes, unsigned gap) {
      if (is_void[0]) codes.halves[0] = {};
      if (is_void[1]) codes.halves[1] = {};
      if (stores_codes) codes.store(share, gap, shares_.needs(kCacheByWords));
    };
    if constexpr (K::has(kAnyRule)) {
      if (has_nibbles()) return store(encode_nibbles<K::kWidth>(values), shares_.gap / 2);
    }
    store(encode<K::kWidth>(values, K::has(kAnyRule) ? operand_.cache_dtype : DType::f8_e4m3, true),
          shares_.gap);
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
      if (shares_.needs(kNorm) && !shares_.needs(kGroups)) scales_[h] = reciprocal_of(scales_[h]);
    });
    if (farthest <= place_among_scales(+kLargestScale)) return;
    stored_ = 0;
    report(p_.fault, ROPEKIT_FAULT_SCALE);
  }

  __device__ __forceinline__ void divide_by_given_scale(int h, float* values, bool is_normalized) const {
    const float scale = nth(scales_, h);
    if (is_normalized) return map_in_place<K::kValues>(values, [&](float x) { return multiply(x, scale); });
    const Quantizer quantizer(scale);
    if (!quantizer.can_divide<K::kValues>(values))
      map_in_place<K::kValues>(values, [&](float x) { return quantizer.brought_in_range(x); });
    map_in_place<K::kValues>(values, [&](float x) { return quantizer.divide(x); });
  }

  // Returns the scale, which is NaN for a head that is not all finite.
  __device__ __forceinline__ float divide_by_token_scale(int h, float* values, bool is_normalized) const {
    const bool is_piece = !is_normalized && shares_.needs(kScaleAcrossHeads);
    const float largest =
        is_piece ? largest_across_
                 : max_over_team(largest_magnitude<K::kValues>(values), place_.rank, operand_.ranks);
    const float scale = token_scale(largest, operand_.cache_dtype);
    if (!K::kHoldsCodes && (!is_piece || shares_.first_head + h == 0)) store_token_scale(h, scale);
    const Quantizer quantizer(scale);
    map_in_place<K::kValues>(values, [&](float x) {
      return is_normalized ? multiply(x, quantizer.reciprocal()) : quantizer.divide(x);
    });
    return scale;
  }

  __device__ __forceinline__ void store_token_scale(int h, float scale) const {
    if (h < stored_ && place_.rank == 0)
      Vector<float, 1>::from(&scale).store(head_at(token_scale_, h, operand_.scales));
  }

  // `values` were divided by `divisor`, and rounded to `codes`.
  __device__ __forceinline__ void store_shifted_scale(int h, float divisor, float* values,
                                                      const Codes<K::kWidth>& codes) const {
    const uint32_t unrounded = sum_of_whole_squares(values);
    decode(codes, operand_.cache_dtype, values);
    store_token_scale(h, shifted_scale(nth(scales_, h), divisor, unrounded, sum_of_whole_squares(values)));
  }

  [[nodiscard]] __device__ __forceinline__ uint32_t sum_of_whole_squares(const float* values) const {
    uint32_t part = 0;
    ROPEKIT_UNROLL
    for (int i = 0; i < K::kValues; ++i) part += whole_square(values[i], operand_.cache_dtype);
    return sum_over_team(part, place_.rank, operand_.ranks);
  }

  const CallParams& p_;
  const Place<K>& place_;
  const Shares<K>& shares_;
  const OperandParams& operand_;
  AcrossHeads<K> across_;
  GroupScales<K> groups_;
  int stored_ = shares_.own_heads;  // The heads that have a row.
  PendingIndex slot_{-1};
  float scales_[K::kHeads];  // Those that were given, or in a shift those that the keys had.
  float largest_across_;
  char* first_;  // This thread's share of its first head.
  char* token_scale_;
};

}  // namespace ropekit::detail::gpu
