// The token kernel's norms: RMS or layer, of each head or across them.
#pragma once

#include "kernels/rotate/norm.cuh"
#include "kernels/rotate/token/across.cuh"

namespace ropekit::detail::gpu {

// The whole warp must call every method.
template <class K>
class ShareNorm {
 public:
  __device__ __forceinline__ ShareNorm(const CallParams& p, const Place<K>& place, const Shares<K>& shares)
      : place_(place), shares_(shares), params_(shares.operand.norm), across_(p, place, shares) {}

  // The work before the block's barrier.
  __device__ __forceinline__ void prepare(const typename K::Packed* held) {
    if (shares_.needs(kNormAcrossHeads)) {
      shares_.for_each_head(shares_.heads, [&](int h) {
        float values[K::kValues];
        held[h].widen_to(values);
        across_.leave(h, sum_of_squares<K::kValues>(values), Add{});
      });
    } else if (shares_.needs(kNormOfHead)) {
      load_weights_from(0);
    }
  }

  // The work after it that all heads share.
  __device__ __forceinline__ void collect() {
    if (shares_.needs(kNormAcrossHeads)) scale_ = scale_of(across_.combined(Add{}));
  }

  // Normalizes head `h`, and multiplies it by `factor`. A layer norm's factor must be 1.
  __device__ __forceinline__ void apply(int h, float* values, float factor) {
    if (!K::has(kNormOfHead) || shares_.needs(kNormAcrossHeads)) {
      load_weights_from((shares_.first_head + h) * 2 * shares_.operand.ranks * K::kWidth);
    } else {
      if (shares_.needs(kLayerNorm)) center(values);
      scale_ = scale_of(sum(values, [](const float* some) { return sum_of_squares<kAddedInTurn>(some); }));
    }
    apply_norm<K::kValues>(values, weights_, params_.norm.weight_offset, scale_ * factor);
    if (shares_.needs(kLayerNorm) && params_.norm.bias != nullptr && shares_.own_heads > 0)
      add_bias<typename K::Element, K::kWidth>(params_.norm, {shares_.channel, shares_.channel + shares_.gap},
                                               values);
  }

 private:
  // A small batch into groups takes narrow vectors. So that a token's bits do not depend on its batch, a
  // thread with wide ones adds as two of those threads would.
  static constexpr int kAddedInTurn = K::has(kGroups) ? 8 : K::kValues;

  // A head's sum. `sum_of` adds up kAddedInTurn values.
  template <class Sum>
  [[nodiscard]] __device__ __forceinline__ float sum(const float* values, const Sum& sum_of) const {
    float part = 0;
    if constexpr (kAddedInTurn == K::kValues) {
      part = sum_of(values);
    } else {
      float narrow[2][kAddedInTurn];
      ROPEKIT_UNROLL
      for (int i = 0; i < K::kValues; ++i) narrow[i / 4 % 2][i % 4 + i / 8 * 4] = values[i];
      part = sum_of(narrow[0]) + sum_of(narrow[1]);
    }
    return sum_over_team(part, place_.rank, shares_.operand.ranks);
  }

  [[nodiscard]] __device__ __forceinline__ float scale_of(float squares) const {
    return inverse_rms(squares, params_.one_over_channels, params_.norm.eps);
  }

  // Reads the weights of the head whose first channel is `start` among them.
  __device__ __forceinline__ void load_weights_from(unsigned start) {
    if (shares_.own_heads <= 0) return;
    const unsigned first = start + shares_.channel;
    load_weights<typename K::Element, K::kWidth>(params_.norm, {first, first + shares_.gap}, weights_);
  }

  // Subtracts the mean without rounding it, so that values far from zero keep their digits. A head of n
  // channels becomes `(n * x - sum) / 2^k`, which is `x - mean` times `centering = n / 2^k`. The norm cancels
  // that factor, since its `eps` has been multiplied to match.
  __device__ __forceinline__ void center(float* values) const {
    ROPEKIT_NO_UNROLL
    for (int pass = 0; pass < centering_passes(sizeof(typename K::Element)); ++pass) {
      const float scaled_sum = params_.one_over_power * sum(values, [](const float* some) {
                                 float part = some[0];
                                 ROPEKIT_UNROLL
                                 for (int i = 1; i < kAddedInTurn; ++i) part += some[i];
                                 return part;
                               });
      ROPEKIT_UNROLL
      for (int i = 0; i < K::kValues; ++i)
        values[i] = multiply_add(values[i], params_.centering, -scaled_sum);
    }
  }

  const Place<K>& place_;
  const Shares<K>& shares_;
  const NormParams& params_;
  AcrossHeads<K> across_;
  float weights_[K::kValues];
  float scale_;
};

}  // namespace ropekit::detail::gpu
