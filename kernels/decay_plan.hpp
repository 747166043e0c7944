// How the position kernel's work is laid out on a GPU. A plan depends on the problem alone, so the order of
// every sum is the same on every device, and the scratch can be sized with no device at hand.
//
// The constants here are guesses for an H100, from instruction counts. None has been timed.
#pragma once

#include <cstddef>
#include <cstdint>

#include "ropekit/detail/bucket_reduction.hpp"
#include "ropekit/detail/bundles.hpp"
#include "ropekit/detail/decay_problem.hpp"
#include "ropekit/detail/spec.hpp"

namespace ropekit::detail::gpu {

inline constexpr int kScoreThreads = 128;
inline constexpr int kScoreSharedBytes = 48 * 1024;  // What every device gives a block unasked.

// Fixed content: a round is `kFixedTiles` tiles, each of which reaches `kFixedReach` keys to both sides of
// its middle. The operands of the product are made `kFixedChunk` pairs at a time.
inline constexpr int kFixedTiles = 32;
inline constexpr int kFixedReach = 64;
inline constexpr int kFixedChunk = 8;
inline constexpr int kFixedRound = kFixedTiles * 2 * kFixedReach;

// Real content: a team of lanes scores a few keys against a bundle of query heads.
inline constexpr int kTeamLanes = 8;
inline constexpr int kTeamKeys = 4;

// An index into shared memory that skips one entry after every `run`, so that lanes which are a whole number
// of runs apart use different banks.
ROPEKIT_HD constexpr int skewed(int index, int run) { return run == 1 ? index : index + index / run; }

// Byte offsets into a block's dynamic shared memory.
struct SharedLayout {
  int carry;    // Moments[2][block_heads]
  int steps;    // uint64_t[pairs]
  int angles;   // Angle[round][angle_stride]
  int queries;  // float[block_heads][query_stride]
  int tile;     // float[kSides][block_heads][round], skewed
  int bytes;
};

// Block `span * bundles.blocks() + i` of the grid walks one span for the i-th block of heads.
struct ScorePlan {
  Spans spans;
  Bundles bundles;
  int block_heads;  // The most query heads in a block.
  int round;        // A power of two.
  int width;        // Elements in one load of a real key: 16 bytes of them, or one.
  int angle_stride;
  int query_stride;
  SharedLayout shared;

  [[nodiscard]] int64_t blocks() const { return int64_t{spans.count} * bundles.blocks(); }
};

struct BucketsPlan {
  ScorePlan scores;
  int lanes;             // Those that reduce one head's share of a bucket together: a power of two, up to 32.
  size_t scratch_bytes;  // Edges[spans][q_heads]
};

ScorePlan plan_scores(const Spec& spec, const KeyLine& line, const Content& content);
BucketsPlan plan_buckets(const Spec& spec, const BucketsProblem& problem);

}  // namespace ropekit::detail::gpu
