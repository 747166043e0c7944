// How the position kernel's work is laid out on a GPU. A plan depends on the problem alone, so the order of
// every sum is the same on every device, and the scratch can be sized with no device at hand.
//
// The constants here are guesses for an H100, from instruction counts. None has been timed.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/divisor.hpp"
#include "kernels/target.hpp"
#include "ropekit/detail/decay/bucket_reduction.hpp"
#include "ropekit/detail/decay/fixed_weights.hpp"
#include "ropekit/detail/decay/head_sets.hpp"
#include "ropekit/detail/decay/problem.hpp"
#include "ropekit/detail/spec.hpp"

namespace ropekit::detail::gpu {

inline constexpr int kScoreThreads = 128;
inline constexpr int kResidentScoreBlocks = 4;  // On a multiprocessor, which leaves a thread 128 registers.
inline constexpr int kStridedBlocks = 4096;     // The most, for a kernel that strides over its items.
// What every device gives a block unasked, less a little for static variables.
inline constexpr int kScoreSharedBytes = 48 * 1024 - 64;

// Fixed content: a segment is `kFixedTiles` tiles, each of which reaches `kFixedReach` keys to both sides of
// its middle. The operands of the product are made `kFixedChunk` pairs at a time.
inline constexpr int kFixedTiles = 32;
inline constexpr int kFixedReach = 64;
inline constexpr int kFixedChunk = 8;
inline constexpr int kFixedSegment = kFixedTiles * 2 * kFixedReach;

struct alignas(16) FixedOperands {
  float cos[kFixedChunk][kFixedReach];
  float sin[kFixedChunk][kFixedReach];
  float real[kFixedChunk][kFixedTiles];
  float imaginary[kFixedChunk][kFixedTiles];
  Weight weight[kMaxPairs];
};

// Real content: a team of threads scores a few keys against a head set of query heads, a few heads at a time.
inline constexpr int kTeamKeys = 4;
inline constexpr int kTeamHeads = 4;
inline constexpr int kMostBlockHeads = 32;
inline constexpr int kKeyLoadBytes = 16;

struct alignas(16) HeadSetPlace {
  int64_t key_head;  // Bytes from a key to the head set's head of it.
  int head;          // Its first query head, in the block.
  int heads;
};

// An index of floats in shared memory that skips `gap` of them after every 32, which fill the banks. Lanes
// that read `gap` floats each, a power of two apart, then use different banks.
ROPEKIT_HD constexpr unsigned skewed(unsigned index, unsigned gap) { return index + index / 32 * gap; }

// Queries and angles are read this many floats at a time, where the keys are read as vectors.
inline constexpr int kSharedVector = 4;

// The floats in a row of queries or angles, which ends on a whole vector.
ROPEKIT_HD constexpr int shared_row(int floats) {
  return (static_cast<int>(skewed(floats, kSharedVector)) + kSharedVector - 1) / kSharedVector *
         kSharedVector;
}

// The usual heads are 16-bit, rotate all of their 64 or 128 channels, are aligned, and come in groups of
// three or more. They have a fixed segment.
inline constexpr int kUsualSetHeads = 2 * kTeamHeads;
// Neighbouring teams read neighbouring rows of angles at once, and this puts them on different banks.
ROPEKIT_HD constexpr int usual_angle_stride(int head_dim) { return shared_row(head_dim) | 2 * kSharedVector; }
ROPEKIT_HD constexpr int usual_spacing_bits(int head_dim) { return head_dim == 64 ? 4 : 3; }

// A *fan* is a few neighbouring distances whose angles all come from that of their middle. It is no longer
// than a segment.
ROPEKIT_HD constexpr int fan_of(bool usual_head) { return usual_head ? 8 : kTeamKeys; }

// Byte offsets into a block's dynamic shared memory. It starts with the HeadBlock. At `kScorerOffset` follow
// the FixedOperands, or the queries of real content as float[block_heads][query_stride].
inline constexpr int kScorerOffset = sizeof(HeadBlock);
struct SharedLayout {
  int angles;     // float[segment + fan / 2][angle_stride]: each pair's cosine and sine
  int head_sets;  // HeadSetPlace[head_sets.per_block]
  int carry;      // Moments[block_heads][2]
  int tile;       // float[kSides][block_heads][tile_stride]
  int bytes;
};

// A range of distances, counted from `Spans::origin`. There are at most 2^31 keys, so 32 bits hold the ends,
// which a GPU compares in one instruction.
struct ShortRange {
  uint32_t first;
  uint32_t end;

  // Of those among `distances` that have a key.
  static ROPEKIT_HD ShortRange of(Range distances, const Spans& spans) {
    const Range held = distances.within(spans.distances);
    return {static_cast<uint32_t>(held.first - spans.origin), static_cast<uint32_t>(held.end - spans.origin)};
  }

  [[nodiscard]] ROPEKIT_HD bool empty() const { return end <= first; }
  [[nodiscard]] ROPEKIT_HD uint32_t size() const { return empty() ? 0 : end - first; }
  [[nodiscard]] ROPEKIT_HD ShortRange within(ShortRange bounds) const {
    return {greater(first, bounds.first), lesser(end, bounds.end)};
  }
};

// Block (x, y) of the grid walks span y for the x-th block of heads.
struct ScorePlan {
  Spans spans;
  ShortRange distances;     // Those of the spans.
  ShortRange keys[kSides];  // Where each side has one.
  HeadSets head_sets;
  int block_heads;   // The most query heads in a block.
  int segment;       // A power of two.
  int spacing_bits;  // log2(segment / kTeamKeys)
  int width;         // Elements in one load of a real key: 16 bytes of them, or one.
  int angle_stride;
  int query_stride;
  int tile_stride;
  int sides;          // It is 1 if no key comes after the query.
  bool wide_queries;  // They can be loaded as the keys are, and need no rotation.
  bool usual_head;
  SharedLayout shared;
};

struct BucketsPlan {
  ScorePlan scores;
  Divisor bucket_size;
  int team_bits;         // A team of 2^team_bits threads, up to a warp, reduces one head's part of a bucket.
  unsigned most_pieces;  // The most such parts in a segment.
  size_t scratch_bytes;  // Edges[spans][q_heads]
};

ScorePlan plan_scores(const Spec& spec, const KeyLine& line, const Content& content);
BucketsPlan plan_buckets(const Spec& spec, const BucketsProblem& problem);

}  // namespace ropekit::detail::gpu
