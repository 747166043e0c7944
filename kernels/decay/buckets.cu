// Joins the buckets that the spans cut, once their segments have been scored and reduced.
#include "kernels/decay/decay.hpp"
#include "kernels/decay/reduce_segment.cuh"

namespace ropekit::detail::gpu {

struct FinishParams {
  BucketsProblem problem;
  Spans spans;
};

// A thread describes each bucket, and a warp joins each head of each bucket that the spans cut.
static __global__ void finish_buckets_kernel(const __grid_constant__ FinishParams p) {
  const int64_t thread = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  const int64_t threads = int64_t{gridDim.x} * blockDim.x;
  for (int64_t bucket = thread; bucket < p.problem.buckets; bucket += threads)
    describe_bucket(p.problem, bucket);

  const int heads = p.problem.content.q_heads;
  const int lane = threadIdx.x % kWarpLanes;
  for (int64_t job = thread / kWarpLanes; job < int64_t{p.spans.count} * heads; job += threads / kWarpLanes) {
    const auto span = static_cast<int>(job / heads), head = static_cast<int>(job % heads);
    const CutBucket cut = cut_bucket(p.problem, p.spans, span);
    if (cut.later_spans.empty()) continue;
    Moments moments = lane == 0 ? edges_of(p.problem, span, head).begun : Moments{};
    for (int64_t later = cut.later_spans.first + lane; later < cut.later_spans.end; later += kWarpLanes) {
      moments.merge(edges_of(p.problem, later, head).continued);
    }
    merge_over_team(moments, kWarpLanes);
    if (lane == 0) write_statistics(p.problem, head, cut.bucket, cut.count, moments);
  }
}

void run(const Spec& spec, const BucketsProblem& problem, const Target& target) {
  const Launcher launcher(target);
  const BucketsPlan plan = plan_buckets(spec, problem);
  launch_scores(launcher, {spec, problem, plan, {}});
  const Spans& spans = plan.scores.spans;
  const int64_t threads =
      greater(problem.buckets, int64_t{spans.count} * problem.content.q_heads * kWarpLanes);
  launcher.launch(listed<finish_buckets_kernel>, strided_grid(threads), FinishParams{problem, spans});
}

}  // namespace ropekit::detail::gpu
