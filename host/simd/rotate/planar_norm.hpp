#pragma once

#include "host/simd/rotate/planar_loops.hpp"

namespace ropekit::detail::simd {

// One operand's norm of any kind, bound to a target, with its gains and bias as planar arrays.
class PlanarNorm {
 public:
  static constexpr int kStorageFloats = ROPEKIT_MAX_NORM_CHANNELS;

  PlanarNorm(const Spec& spec, const Operand& operand, DType dtype, ropekit_simd simd, float* storage);

  // Comes before the other steps of each token. A norm across heads finds its one statistic here.
  void start_token(const HeadRun& heads);

  // For at most `kHeadsPerBatch` heads. The result lasts until the next call.
  const HeadStatistics* statistics_of(const HeadRun& batch);

  // Normalizes and rotates some of the token's heads, which start at its head `first`.
  void apply(const HeadRun& heads, int first, Stores stores, float* unrounded);

  [[nodiscard]] const PlanarWeights& weights() const { return weights_; }

 private:
  const Spec& spec_;
  const Norm& norm_;
  PlanarLoops loops_;
  PlanarWeights weights_;
  HeadStatistics statistics_[kHeadsPerBatch]{};
};

}  // namespace ropekit::detail::simd
