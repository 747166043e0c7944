// The loops of the norms whose gains cannot be folded into the angles, and of every norm's gradient. They
// read angles in the order of the pairs, and per-channel values from planar arrays: see planar-inl.hpp.
#pragma once

#include <cmath>

#include <type_traits>

#include "host/simd/element.hpp"
#include "host/simd/rotate/loops.hpp"

namespace ropekit::detail::simd {

// What a norm multiplies by. Squares that have overflowed give NaN, since a scale of 0 would pass for a
// result.
template <class Real>
Real norm_scale(Real mean_square, Real eps) {
  return 1 / std::sqrt(mean_square + eps + mean_square * 0);
}

// A head's normalised values are `(x - mean - correction) * scale`. The mean has two parts because one f32
// is too coarse for values far from zero.
struct HeadStatistics {
  float mean;
  float correction;
  float scale;
};

// The sums over a head of d and of d * n, where n is a normalised value and d is its gradient.
struct GradientSums {
  float of_d;
  float of_dn;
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

struct PlanarLoops {
  double (*sum_squares)(const Spec& spec, const HeadRun& run);  // Over all the run's heads.
  void (*measure)(const Spec& spec, const HeadRun& run, float eps, HeadStatistics* statistics);
  // It is null for a norm after the rotation.
  void (*normalize)(const Spec& spec, const HeadRun& run, const PlanarWeights& weights,
                    const HeadStatistics* statistics, Stores stores, float* unrounded);
};

struct GradientLoops {
  // Finds each head's sums, and adds to the gradients of the weight and the bias.
  void (*sum)(const Spec& spec, const GradientRun& run, const HeadStatistics* statistics, GradientSums* sums);
  // Writes the input's gradient. `per_channel` turns the sums into means.
  void (*write)(const Spec& spec, const GradientRun& run, const HeadStatistics* statistics,
                const GradientSums* sums, float per_channel);
};

// Writes `offset + from[i]` for each channel of contiguous heads, as planar arrays. Drops NaN payloads.
using PlanarCopy = void (*)(const Spec& spec, const void* from, float offset, int heads, float* to);

PlanarLoops planar_loops(ropekit_simd simd, DType dtype, bool interleaved, const Norm& norm);
GradientLoops gradient_loops(ropekit_simd simd, DType dtype, bool interleaved, const Norm& norm);
PlanarCopy planar_copy(ropekit_simd simd, DType dtype, bool interleaved);

enum class NormKind { rms, layer, rms_after_rotation };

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
    if (norm.order == NormOrder::after_rotation)
      return with_kind.template operator()<NormKind::rms_after_rotation>();
    return with_kind.template operator()<NormKind::rms>();
  });
}

}  // namespace ropekit::detail::simd
