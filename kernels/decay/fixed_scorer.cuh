// Scores of fixed content, as the matrix product that ropekit/detail/decay/fixed_weights.hpp derives.
#pragma once

#include "kernels/decay/score_tile.cuh"
#include "ropekit/detail/decay/fixed_weights.hpp"

namespace ropekit::detail::gpu {

class FixedScorer {
 public:
  using Tile = ScoreTile<0>;
  static constexpr int kBlocks = kBoundBlocks;

  __device__ __forceinline__ FixedScorer(const Spec& spec, const Content& content, int64_t /*query*/,
                                         const ScorePlan& /*plan*/, const HeadBlock& /*block*/)
      : spec_(spec), shared_(*shared_at<FixedOperands>(kScorerOffset)) {
    const FixedWeights<ReadElement> weights{Channels::of(spec), content, {content.dtype}};
    for (int pair = threadIdx.x; pair < kMaxPairs; pair += kScoreThreads) {
      shared_.weight[pair] = pair < spec.pairs ? weights.of_pair(pair) : Weight{0, 0};
    }
    double plain = weights.of_plain(threadIdx.x % kWarpLanes, kWarpLanes);
    for (int flip = 1; flip < kWarpLanes; flip *= 2) plain += __shfl_xor_sync(kEveryLane, plain, flip);
    plain_ = static_cast<float>(plain);
  }

  __device__ __forceinline__ void score(int64_t start, SegmentKeys /*keys*/, Tile tile) const {
    const int my_tile = threadIdx.x / (kFixedReach / kEach) * kEach;
    const int my_offset = threadIdx.x % (kFixedReach / kEach) * kEach;
    Sums even = {}, odd = {};
    for (int pair = 0; pair < spec_.pairs; pair += kFixedChunk) {
      __syncthreads();
      make_operands(start, pair);
      __syncthreads();
      ROPEKIT_UNROLL
      for (int i = 0; i < kFixedChunk; ++i) {
        add_products(shared_.real[i] + my_tile, shared_.cos[i] + my_offset, even);
        add_products(shared_.imaginary[i] + my_tile, shared_.sin[i] + my_offset, odd);
      }
    }
    ROPEKIT_UNROLL
    for (int i = 0; i < kEach * kEach; ++i) {
      const int middle = (my_tile + i / kEach) * kTile + kFixedReach, offset = my_offset + i % kEach;
      tile(0, middle + offset) = even[i] + plain_ - odd[i];
      tile(0, middle - offset - 1) = even[i] + plain_ + odd[i];
    }
    __syncthreads();
  }

 private:
  static constexpr int kTile = 2 * kFixedReach;
  static constexpr int kEach = 4;  // A thread has this many tiles by this many offsets.
  static_assert(kScoreThreads * kEach * kEach == kFixedTiles * kFixedReach);
  using Sums = float[kEach * kEach];

  // A tile's middle lies between two keys, so `halves` counts half positions.
  [[nodiscard]] __device__ __forceinline__ Angle angle_at(int64_t halves, int pair) const {
    return unit_angle(phase_of(halves, spec_.step[pair] / 2));
  }

  // For the pairs from `first_pair` on, in the segment that starts at the signed distance `start`.
  __device__ __forceinline__ void make_operands(int64_t start, int first_pair) const {
    const int offset = threadIdx.x % kFixedReach;
    ROPEKIT_UNROLL
    for (int base = 0; base < kFixedChunk; base += kScoreThreads / kFixedReach) {
      const int i = base + threadIdx.x / kFixedReach;
      const Angle angle = angle_at(2 * offset + 1, first_pair + i);
      shared_.cos[i][offset] = angle.cos;
      shared_.sin[i][offset] = angle.sin;
    }
    const int tile = threadIdx.x % kFixedTiles;
    ROPEKIT_UNROLL
    for (int base = 0; base < kFixedChunk; base += kScoreThreads / kFixedTiles) {
      const int i = base + threadIdx.x / kFixedTiles;
      Weight weight = shared_.weight[first_pair + i];
      rotate_pair(weight.real, weight.imaginary,
                  angle_at(2 * (start + tile * kTile) + kTile - 1, first_pair + i));
      shared_.real[i][tile] = weight.real;
      shared_.imaginary[i][tile] = weight.imaginary;
    }
  }

  static __device__ __forceinline__ void add_products(const float* tiles, const float* offsets, Sums& sums) {
    const auto left = Vector<float, kEach>::load(tiles), right = Vector<float, kEach>::load(offsets);
    ROPEKIT_UNROLL
    for (int i = 0; i < kEach * kEach; ++i)
      sums[i] = multiply_add(left[i / kEach], right[i % kEach], sums[i]);
  }

  const Spec& spec_;
  FixedOperands& shared_;
  float plain_;  // What the pass-through channels add.
};

}  // namespace ropekit::detail::gpu
