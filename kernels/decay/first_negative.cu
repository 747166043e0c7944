#include "kernels/decay/decay.hpp"
#include "kernels/decay/fixed_scorer.cuh"
#include "ropekit/detail/decay/all_ones.hpp"

namespace ropekit::detail::gpu {

// As unsigned, the -1 that means "none" is above every distance.
using Nearest = unsigned long long;

struct FirstNegativeParams {
  Spec spec;
  FirstNegativeProblem problem;
  ScorePlan plan;
};

static __global__ void clear_kernel(int64_t* distance) { *distance = -1; }

// The blocks take turns at the segments, nearest first, and stop once a nearer distance has been found.
static __global__ void __launch_bounds__(kScoreThreads)
    first_negative_kernel(const __grid_constant__ FirstNegativeParams p) {
  __shared__ Nearest known;
  auto* nearest = reinterpret_cast<Nearest*>(p.problem.distance);
  const FixedScorer scorer(p.spec, p.problem.content, 0, p.plan, {});
  const FixedScorer::Tile tile(p.plan, 0);
  const float safe = surely_non_negative(p.spec, p.problem.content);
  for (int64_t start = int64_t{blockIdx.x} * kFixedSegment; start < p.problem.limit;
       start += int64_t{gridDim.x} * kFixedSegment) {
    if (threadIdx.x == 0) known = atomicMin(nearest, ~Nearest{0});  // An atomic read.
    __syncthreads();
    if (known < static_cast<Nearest>(start)) return;
    scorer.score(start, {}, tile);
    for (int i = threadIdx.x; i < kFixedSegment && start + i < p.problem.limit; i += kScoreThreads) {
      const int64_t distance = start + i;
      if (tile(0, i) >= safe || !negative_at(p.spec, p.problem.content, distance)) continue;
      atomicMin(nearest, static_cast<Nearest>(distance));
      break;
    }
  }
}

void run(const Spec& spec, const FirstNegativeProblem& problem, const Target& target) {
  const Launcher launcher(target);
  launcher.launch(listed<clear_kernel>, {dim3(1), dim3(1)}, problem.distance);
  if (problem.limit == 0) return;
  const ScorePlan plan = plan_scores(spec, {problem.limit, 0, false}, problem.content);
  // A block that had to wait for room would hold back its near segments.
  const int blocks = lesser(plan.spans.count, launcher.limits().multiprocessors * kResidentScoreBlocks);
  const Grid grid = line_of_blocks(blocks, dim3(kScoreThreads), plan.shared.bytes);
  launcher.launch(listed<first_negative_kernel>, grid, FirstNegativeParams{spec, problem, plan});
}

}  // namespace ropekit::detail::gpu
