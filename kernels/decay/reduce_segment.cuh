// Reduces a segment's scores to buckets. ropekit/detail/decay/bucket_reduction.hpp describes the spans and
// edges.
#pragma once

#include "kernels/decay/score_tile.cuh"
#include "kernels/decay/scores.hpp"

namespace ropekit::detail::gpu {

static __device__ __forceinline__ Edges& edges_of(const BucketsProblem& problem, int64_t span, int head) {
  return static_cast<Edges*>(problem.scratch)[span * problem.content.q_heads + head];
}

// Over each team of `threads` neighbours in a warp.
static __device__ __forceinline__ void merge_over_team(Moments& moments, int threads) {
  for (int flip = 1; flip < threads; flip *= 2) {
    moments.merge({__shfl_xor_sync(kEveryLane, moments.sum, flip),
                   __shfl_xor_sync(kEveryLane, moments.sum_abs, flip),
                   __shfl_xor_sync(kEveryLane, moments.sum_squares, flip),
                   __shfl_xor_sync(kEveryLane, moments.max_abs, flip)});
  }
}

// One thread's part of a head's scores at some of a segment's distances.
template <class Tile>
static __device__ __forceinline__ Moments gather(const BucketsPlan& plan, const Segment& segment,
                                                 ShortRange distances, int head, int rank) {
  Moments moments{};
  float max_abs = 0;  // It needs no more digits than the scores have.
  ROPEKIT_NO_UNROLL
  for (int side = 0; side < plan.scores.sides; ++side) {
    const Tile tile(plan.scores, side);
    const ShortRange held = distances.within(plan.scores.keys[side]);
    if (held.empty()) continue;
    const SegmentKeys keys = segment.keys(side, held);
    tile.for_each_score(head, {keys.first + rank, keys.end}, plan.team_bits, [&](float score) {
      moments.sum += score;
      moments.sum_abs += fabs(double{score});
      moments.sum_squares = fma(double{score}, double{score}, moments.sum_squares);
      max_abs = fmaxf(max_abs, fabsf(score));
    });
  }
  moments.max_abs = max_abs;
  return moments;
}

// A *piece* is one head's part of one bucket in this segment, and a team reduces it. A bucket that goes on
// leaves its sums in the carry, which has two halves because the segment's first piece reads it while the
// last one writes.
template <class Tile>
static __device__ __forceinline__ void reduce_segment(const ScoresParams& p, const HeadBlock& block,
                                                      const Segment& segment) {
  const ScorePlan& plan = p.plan.scores;
  const int team_bits = p.plan.team_bits;
  // The warps take turns at the first pieces, so that they load a multiprocessor's schedulers evenly.
  const unsigned nth_segment = (segment.distances().first >> plan.spacing_bits) / kTeamKeys;
  const unsigned thread = (threadIdx.x + (blockIdx.x + nth_segment) * kWarpLanes) % kScoreThreads;
  const unsigned first_of_warp = thread / kWarpLanes * kWarpLanes >> team_bits;
  if (first_of_warp >= p.plan.most_pieces) return;
  const int rank = static_cast<int>(thread) & ((1 << team_bits) - 1);
  const ShortRange span = own_span(plan), here = segment.distances().within(plan.distances);
  const Divisor::Result first = p.plan.bucket_size.divide(plan.spans.origin + here.first);
  const int64_t last = first.remainder + (here.end - 1 - here.first);  // From the start of the first bucket.
  const auto per_head =
      static_cast<unsigned>(last < p.problem.bucket_size ? 1 : p.plan.bucket_size.divide(last).quotient + 1);
  const unsigned pieces = per_head * block.heads;
  const unsigned half = nth_segment % 2;
  Moments* carry = shared_at<Moments>(plan.shared.carry);
  // Whole warps take part in a shuffle, so teams past the last piece come along.
  for (unsigned base = 0; base + first_of_warp < pieces; base += kScoreThreads >> team_bits) {
    const unsigned piece = base + (thread >> team_bits);
    const int head = per_head == 1 ? piece : piece / per_head;  // Most segments need no division.
    const int64_t bucket = first.quotient + (piece - head * per_head);
    const ShortRange whole = ShortRange::of(p.problem.range(bucket), plan.spans),
                     in_span = whole.within(span);
    Moments moments =
        gather<Tile>(p.plan, segment, piece < pieces ? whole.within(here) : ShortRange{}, head, rank);
    merge_over_team(moments, 1 << team_bits);
    if (piece >= pieces || rank != 0) continue;
    if (in_span.first < here.first) moments.merge(carry[2 * head + half]);
    const int q_head = block.first_head + head;
    if (in_span.end > here.end) {
      carry[2 * head + 1 - half] = moments;
    } else if (whole.first < span.first) {
      edges_of(p.problem, blockIdx.y, q_head).continued = moments;
    } else if (whole.end > span.end) {
      edges_of(p.problem, blockIdx.y, q_head).begun = moments;
    } else {
      int64_t count = 0;
      for (const ShortRange& side : plan.keys) count += whole.within(side).size();
      write_statistics(p.problem, q_head, bucket, count, moments);
    }
  }
}

}  // namespace ropekit::detail::gpu
