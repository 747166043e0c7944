#include "kernels/decay/plan.hpp"

#include <algorithm>
#include <bit>
#include <utility>

namespace ropekit::detail::gpu {
namespace {

// An H100 holds 396 or 528 of these blocks at once. Several waves even out the spans that have keys on both
// sides. A block of real content starts by loading its queries, so there are fewer of those.
constexpr int kFixedBlocks = 4096;
constexpr int kRealBlocks = 1056;

constexpr int kQueryBytes = 18 * 1024;  // 32 skewed heads of 128 channels, or one of 4,096.
constexpr int kLongestRealSegment = 256;

int load_width(const Spec& spec, const Content& content) {
  const int width = kKeyLoadBytes / size_of(content.dtype);
  const auto bytes = reinterpret_cast<intptr_t>(content.k) | content.k_key_stride | content.k_head_stride;
  const int channels = spec.head_dim | (content.rotated ? 0 : spec.pairs | spec.rotary_offset);
  return bytes % kKeyLoadBytes == 0 && channels % width == 0 ? width : 1;
}

bool is_usual_head(const Spec& spec, const Content& content, const ScorePlan& plan) {
  return plan.wide_queries && size_of(content.dtype) == 2 && (spec.head_dim == 64 || spec.head_dim == 128) &&
         2 * spec.pairs == spec.head_dim && content.group() >= kTeamHeads - 1 &&
         std::in_range<int32_t>(content.k_key_stride);
}

SharedLayout lay_out(const ScorePlan& plan, bool fixed) {
  SharedLayout layout{};
  const auto take = [&layout](int count, int size) { return (layout.bytes += count * size) - count * size; };
  layout.bytes = kScorerOffset;
  take(1, fixed ? sizeof(FixedOperands) : sizeof(float) * plan.block_heads * plan.query_stride);
  // The angles come next, since a usual scorer reads some rows past the last query, and drops the results.
  layout.angles = take((plan.segment + fan_of(plan.usual_head) / 2) * plan.angle_stride, sizeof(float));
  layout.head_sets = take(plan.head_sets.per_block, sizeof(HeadSetPlace));
  layout.carry = take(2 * plan.block_heads, sizeof(Moments));
  layout.tile = take(kSides * plan.block_heads * skewed(plan.segment, 1), sizeof(float));
  return layout;
}

}  // namespace

ScorePlan plan_scores(const Spec& spec, const KeyLine& line, const Content& content) {
  ScorePlan plan{};
  plan.segment = content.fixed ? kFixedSegment : kLongestRealSegment;
  int most_heads = 1;
  if (!content.fixed) {
    plan.width = load_width(spec, content);
    plan.angle_stride = content.rotated ? 0 : shared_row(2 * spec.pairs);
    plan.wide_queries = plan.width > 1 && !content.rotated &&
                        (reinterpret_cast<intptr_t>(content.q) | content.q_head_stride) % kKeyLoadBytes == 0;
    plan.usual_head = is_usual_head(spec, content, plan);
    plan.query_stride = shared_row(spec.head_dim);
    if (plan.usual_head) {
      plan.segment = kTeamKeys << usual_spacing_bits(spec.head_dim);
      plan.angle_stride = usual_angle_stride(spec.head_dim);
      plan.query_stride = spec.head_dim;
    }
    most_heads = std::clamp<int>(kQueryBytes / (plan.query_stride * sizeof(float)), 1, kMostBlockHeads);
  }
  plan.head_sets = HeadSets::of(content, most_heads, plan.usual_head ? kUsualSetHeads : kTeamHeads);
  plan.block_heads = plan.head_sets.per_block * plan.head_sets.size;
  while (lay_out(plan, content.fixed).bytes > kScoreSharedBytes) plan.segment /= 2;
  plan.spacing_bits = std::countr_zero(static_cast<unsigned>(plan.segment / kTeamKeys));
  plan.tile_stride = static_cast<int>(skewed(plan.segment, 1));
  plan.shared = lay_out(plan, content.fixed);
  const int blocks = content.fixed ? kFixedBlocks : kRealBlocks;
  plan.spans = Spans::over(line.distances(), plan.segment, std::max(1, blocks / plan.head_sets.blocks()));
  plan.distances = ShortRange::of(line.distances(), plan.spans);
  plan.sides = line.distances(kAfter).empty() ? 1 : kSides;
  for (int side = 0; side < kSides; ++side) {
    if (!line.distances(side).empty()) plan.keys[side] = ShortRange::of(line.distances(side), plan.spans);
  }
  return plan;
}

BucketsPlan plan_buckets(const Spec& spec, const BucketsProblem& problem) {
  const ScorePlan scores = plan_scores(spec, problem.line, problem.content);
  const int64_t pieces =
      scores.block_heads * ceil_div(scores.segment, std::min<int64_t>(problem.bucket_size, scores.segment));
  // A segment of real content has so few scores that finding their buckets costs more than adding them. So it
  // is left to as few warps as have a thread for each piece, while the others start on the next segment.
  const int threads = problem.content.fixed ? kScoreThreads : kWarpLanes;
  const auto team =
      std::bit_floor(static_cast<unsigned>(std::clamp<int64_t>(threads / pieces, 1, kWarpLanes)));
  // Unless the buckets' edges fall on the segments', a segment can touch one bucket more.
  const bool aligned = problem.bucket_size % scores.segment == 0 || scores.segment % problem.bucket_size == 0;
  const auto most_pieces = static_cast<unsigned>(pieces + (aligned ? 0 : scores.block_heads));
  return {scores, Divisor(problem.bucket_size), std::countr_zero(team), most_pieces,

          sizeof(Edges) * scores.spans.count * problem.content.q_heads};
}

}  // namespace ropekit::detail::gpu
