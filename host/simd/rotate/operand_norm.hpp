#pragma once

#include "host/simd/rotate/norm_loops.hpp"

namespace ropekit::detail::simd {

// One operand's norm of any kind, or none, bound to a target, with its gains and bias as planar arrays.
class OperandNorm {
 public:
  static constexpr int kMostFloats = ROPEKIT_MAX_NORM_CHANNELS;

  // The size of `storage`, in whole cache lines.
  static int floats_for(const Operand& operand);

  OperandNorm(const Spec& spec, const Operand& operand, DType dtype, ropekit_simd simd, float* storage);

  // Comes before the other steps of each token. A norm across heads finds its one statistic here.
  void start_token(const HeadRun& heads);

  // For at most `kHeadsPerBatch` heads. The result lasts until the next call.
  const Statistics& statistics_of(const HeadRun& batch);

  // Normalizes and rotates some of the token's heads, which start at its head `first`.
  void apply(const HeadRun& heads, int first, Stores stores, float* unrounded);

  [[nodiscard]] const PlanarWeights& weights() const { return weights_; }

 private:
  const Spec& spec_;
  const Norm& norm_;
  NormLoops loops_;
  PlanarWeights weights_;
  Statistics statistics_;
};

}  // namespace ropekit::detail::simd
