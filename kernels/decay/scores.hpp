// The one kernel that scores keys, for `scores` and for `buckets`.
#pragma once

#include "kernels/decay/plan.hpp"
#include "kernels/launch.hpp"

namespace ropekit::detail::gpu {

struct ScoresParams {
  Spec spec;
  BucketsProblem problem;
  BucketsPlan plan;
  Rows scores;  // With these, the scores are written out, and all that concerns buckets is unused.
};

void launch_scores(const Launcher& launcher, const ScoresParams& params);

// For a kernel that strides over `items`.
inline Grid strided_grid(int64_t items) {
  return line_of_blocks(lesser<int64_t>(ceil_div(items, kScoreThreads), kStridedBlocks), dim3(kScoreThreads));
}

}  // namespace ropekit::detail::gpu
