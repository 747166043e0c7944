#pragma once

#include "host/api/check/backend.hpp"
#include "host/api/check/index.hpp"
#include "host/float_mode.hpp"
#include "host/reference/decay.hpp"
#include "host/reference/rotation.hpp"
#include "host/simd/decay/decay.hpp"
#include "host/simd/rotate/rotation.hpp"
#include "kernels/decay/decay.hpp"
#include "kernels/rotate/rotation.hpp"

namespace ropekit::detail {

// Hands a checked problem to the back end that the caller chose. The fast ones take `spec`, which is the
// Rope's own unless the problem converts from it.
template <class Problem>
void dispatch(const ropekit_rope& rope, const Spec& spec, const Problem& problem, const Target& target) {
  if (target.kind == ROPEKIT_BACKEND_HOST) {
    simd::run(spec, problem, target.host);
  } else if (target.kind == ROPEKIT_BACKEND_CUDA) {
    gpu::run(spec, problem, target.cuda);
  } else {
    const DefaultFloatEnvironment environment;
    reference::run(rope, problem, target.host.cancellation);
  }
}

template <class Problem>
void dispatch(const ropekit_rope& rope, const Problem& problem, const Target& target) {
  dispatch(rope, rope.spec, problem, target);
}

// For a rotation, whose indices the CPU checks last, and which may have nothing to do.
inline void check_and_dispatch(const ropekit_rope& rope, const Spec& spec, const RotateProblem& problem,
                               const Target& target) {
  if (problem.tokens() == 0) return;
  if (target.on_cpu()) check_index_values(problem);
  if (problem.q.heads + problem.k.heads + problem.v.heads != 0) dispatch(rope, spec, problem, target);
}

}  // namespace ropekit::detail
