// Where a host call runs: which instructions, and which threads.
#pragma once

#include "host/cancellation.hpp"
#include "ropekit/c/types.h"

namespace ropekit::detail::simd {

struct Target {
  ropekit_simd simd;
  int threads;
  ropekit_parallel_for parallel_for;
  void* pool;
  Cancellation cancellation;
};

bool supported(ropekit_simd simd) noexcept;
ropekit_simd best() noexcept;
// Says whether this processor streams from memory faster if it prefetches only as far as L2.
bool prefers_l2_prefetch() noexcept;
const char* name(ropekit_simd simd) noexcept;

}  // namespace ropekit::detail::simd
