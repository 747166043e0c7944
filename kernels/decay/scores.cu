#include "kernels/decay/decay.hpp"
#include "kernels/decay/reduce_segment.cuh"
#include "kernels/decay/scorer_choice.cuh"

namespace ropekit::detail::gpu {

template <class Tile>
static __device__ __forceinline__ void write_segment(const ScoresParams& p, const HeadBlock& block,
                                                     const Segment& segment) {
  const ScorePlan& plan = p.plan.scores;
  ROPEKIT_NO_UNROLL
  for (int side = 0; side < plan.sides; ++side) {
    const ShortRange held = segment.held(side);
    if (held.empty()) continue;
    const SegmentKeys keys = segment.keys(side, held);
    const int64_t first = p.problem.line.query + segment.start(side);
    ROPEKIT_NO_UNROLL
    for (int i = threadIdx.x; i < block.heads * plan.segment; i += kScoreThreads) {
      const int head = (i >> plan.spacing_bits) / kTeamKeys, key = i & (plan.segment - 1);
      if (keys.first <= key && key < keys.end)
        p.scores.row(block.first_head + head)[first + key] = Tile(plan, side)(head, key);
    }
  }
}

// A block walks the segments of its span, of which there is at least one.
template <class Scorer>
static __global__ void __launch_bounds__(kScoreThreads, Scorer::kBlocks)
    scores_kernel(const __grid_constant__ ScoresParams p) {
  using Tile = typename Scorer::Tile;
  const ScorePlan& plan = p.plan.scores;
  const HeadBlock& block = stage_heads(plan, p.problem.content);
  const Scorer scorer(p.spec, p.problem.content, p.problem.line.query, plan, block);
  Segment segment(plan, own_span(plan).first);
  do {
    int side = 0;
    ROPEKIT_NO_UNROLL
    do {
      const ShortRange held = segment.held(side);
      if (!held.empty()) scorer.score(segment.start(side), segment.keys(side, held), Tile(plan, side));
    } while (++side < plan.sides);
    p.scores.data != nullptr ? write_segment<Tile>(p, block, segment)
                             : reduce_segment<Tile>(p, block, segment);
  } while (segment.advance_within(own_span(plan)));
}

void launch_scores(const Launcher& launcher, const ScoresParams& params) {
  const ScorePlan& plan = params.plan.scores;
  const Grid grid{dim3(plan.head_sets.blocks(), plan.spans.count), dim3(kScoreThreads),
                  static_cast<size_t>(plan.shared.bytes)};
  with_scorer(params.spec, params.problem.content, plan, [&](auto* scorer) {
    launcher.launch(listed<scores_kernel<std::remove_pointer_t<decltype(scorer)>>>, grid, params);
  });
}

static __global__ void mask_kernel(const __grid_constant__ ScoresProblem problem) {
  const int64_t first = problem.line.visible().end + int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  for (int64_t n = first; n < problem.line.num_keys; n += int64_t{gridDim.x} * blockDim.x) {
    for (int head = 0; head < problem.content.q_heads; ++head) problem.scores.row(head)[n] = -INFINITY;
  }
}

void run(const Spec& spec, const ScoresProblem& problem, const Target& target) {
  const Launcher launcher(target);
  const int64_t visible = problem.line.visible().end;
  if (visible > 0) {
    ScoresParams params{spec, {}, {}, problem.scores};
    params.problem.line = problem.line;
    params.problem.content = problem.content;
    params.plan.scores = plan_scores(spec, problem.line, problem.content);
    launch_scores(launcher, params);
  }
  if (visible < problem.line.num_keys)
    launcher.launch(listed<mask_kernel>, strided_grid(problem.line.num_keys - visible), problem);
}

}  // namespace ropekit::detail::gpu
