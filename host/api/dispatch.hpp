#pragma once

#include "host/api/backend.hpp"
#include "host/float_mode.hpp"
#include "host/reference/decay.hpp"
#include "host/reference/rotation.hpp"
#include "host/simd/decay.hpp"
#include "host/simd/rotation.hpp"
#include "kernels/decay.hpp"
#include "kernels/rotation.hpp"

namespace ropekit::detail {

template <class Problem>
void dispatch(const ropekit_rope& rope, const Problem& problem, const Target& target) {
  if (target.kind == ROPEKIT_BACKEND_HOST) {
    simd::run(rope.spec, problem, target.host);
  } else if (target.kind == ROPEKIT_BACKEND_CUDA) {
    gpu::run(rope.spec, problem, target.cuda);
  } else {
    const DefaultFloatEnvironment environment;
    reference::run(rope, problem);
  }
}

}  // namespace ropekit::detail
