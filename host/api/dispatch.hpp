#pragma once

#include "host/api/check/backend.hpp"
#include "host/float_mode.hpp"
#include "host/reference/decay.hpp"
#include "host/reference/rotation.hpp"
#include "host/simd/decay/decay.hpp"
#include "host/simd/rotate/rotation.hpp"
#include "kernels/decay/decay.hpp"
#include "kernels/rotate/rotation.hpp"

namespace ropekit::detail {

// Hands a checked problem to the back end that the caller chose.
template <class Problem>
void dispatch(const ropekit_rope& rope, const Problem& problem, const Target& target) {
  if (target.kind == ROPEKIT_BACKEND_HOST) {
    simd::run(rope.spec, problem, target.host);
  } else if (target.kind == ROPEKIT_BACKEND_CUDA) {
    gpu::run(rope.spec, problem, target.cuda);
  } else {
    const DefaultFloatEnvironment environment;
    reference::run(rope, problem, target.host.cancellation);
  }
}

}  // namespace ropekit::detail
