#pragma once

#include "kernels/decay/fixed_scorer.cuh"
#include "kernels/decay/real_scorer.cuh"

namespace ropekit::detail::gpu {

// Calls `function` with a null pointer to the type that scores this content.
template <class Function>
void with_scorer(const Spec& spec, const Content& content, const ScorePlan& plan, const Function& function) {
  if (content.fixed) return function(static_cast<FixedScorer*>(nullptr));
  with_float_type(content.dtype, [&](auto element) {
    using T = decltype(element);
    if constexpr (sizeof(T) == 2) {
      if (plan.usual_head) {
        return with_constant(spec.interleaved, [&](auto interleaved) {
          constexpr bool kInterleaved = decltype(interleaved)::value;
          if (spec.head_dim == 64) return function(static_cast<RealScorer<T, 8, 64, kInterleaved>*>(nullptr));
          function(static_cast<RealScorer<T, 8, 128, kInterleaved>*>(nullptr));
        });
      }
    }
    if (plan.width == 1) return function(static_cast<RealScorer<T, 1>*>(nullptr));
    function(static_cast<RealScorer<T, kKeyLoadBytes / sizeof(T)>*>(nullptr));
  });
}

}  // namespace ropekit::detail::gpu
