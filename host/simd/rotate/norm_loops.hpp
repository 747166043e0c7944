// The loops of every norm, and of its gradient. They read angles in the order of the pairs, and per-channel
// values from planar arrays: see planar-inl.hpp.
#pragma once

#include <type_traits>

#include "host/simd/element.hpp"
#include "host/simd/rotate/loops.hpp"

namespace ropekit::detail::simd {

// The most heads that one call of a loop takes. They share its angles, and their square roots overlap.
inline constexpr int kHeadsPerBatch = 32;

// What a loop does with its results. `unrounded` keeps them as f32, in heads that follow one another.
enum class Stores { output, unrounded, output_and_unrounded };

// A head's normalised values are `(x - mean - correction) * scale`. The mean has two parts because one f32
// is too coarse for values far from zero. Only a layer norm has one.
struct Statistics {
  float mean[kHeadsPerBatch];
  float correction[kHeadsPerBatch];
  float scale[kHeadsPerBatch];
};

// The sums over each head of d and of d * n, where n is a normalised value and d is its gradient.
struct GradientSums {
  float of_d[kHeadsPerBatch];
  float of_dn[kHeadsPerBatch];
};

// Planar arrays, from a run's first head on.
struct PlanarWeights {
  const float* gain;
  const float* bias;  // Only a layer norm reads it.
  int step;           // From one head's entries to the next's. It is zero unless the norm is across heads.

  [[nodiscard]] PlanarWeights from(int head) const { return {gain + head * step, bias, step}; }
};

// `heads.in` is the forward pass's input, and `heads.out` receives its gradient.
struct GradientRun {
  HeadRun heads;
  const char* of_output;
  int64_t of_output_step;
  int64_t of_output_ahead;
  PlanarWeights weights;
  float* of_weight;  // Planar running sums, laid out as the gains. Either may be null.
  float* of_bias;
};

struct NormLoops {
  // For a norm across heads, `scale` gets each head's sum of squares.
  void (*measure)(const Spec& spec, const HeadRun& run, float eps, Statistics& statistics);
  void (*normalize)(const Spec& spec, const HeadRun& run, const PlanarWeights& weights,
                    const Statistics& statistics, Stores stores, float* unrounded);
};

struct GradientLoops {
  // Finds each head's sums, and adds to the gradients of the weight and the bias.
  void (*sum)(const Spec& spec, const GradientRun& run, const Statistics& statistics, GradientSums& sums);
  // Writes the input's gradient. `per_channel` turns the sums into means.
  void (*write)(const Spec& spec, const GradientRun& run, const Statistics& statistics,
                const GradientSums& sums, float per_channel);
};

// Writes `offset + from[i]` for each channel of contiguous heads, as planar arrays. Drops NaN payloads.
using PlanarCopy = void (*)(const Spec& spec, const void* from, float offset, int heads, float* to);

NormLoops norm_loops(ropekit_simd simd, DType dtype, bool interleaved, const Norm& norm);
GradientLoops gradient_loops(ropekit_simd simd, DType dtype, bool interleaved, const Norm& norm);
PlanarCopy planar_copy(ropekit_simd simd, DType dtype, bool interleaved);

// Having no norm counts as `rms`, with a scale of 1.
enum class NormKind { rms, rms_across_heads, rms_after_rotation, layer };

// Calls `function` with a value of the element type, and with the pairing and the norm's kind as constants.
template <class Function>
auto with_norm_variant(DType dtype, bool interleaved, const Norm& norm, const Function& function) {
  return with_float_type(dtype, [&](auto element) {
    const auto with_kind = [&]<NormKind kKind>() {
      const std::integral_constant<NormKind, kKind> kind;
      return interleaved ? function(element, std::true_type(), kind)
                         : function(element, std::false_type(), kind);
    };
    if (norm.centered) return with_kind.template operator()<NormKind::layer>();
    if (norm.across_heads) return with_kind.template operator()<NormKind::rms_across_heads>();
    if (norm.order == NormOrder::after_rotation)
      return with_kind.template operator()<NormKind::rms_after_rotation>();
    return with_kind.template operator()<NormKind::rms>();
  });
}

}  // namespace ropekit::detail::simd
