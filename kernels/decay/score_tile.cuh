// What the position kernel's blocks share: their parameters, and the scores of one segment in shared memory.
#pragma once

#include "kernels/decay/plan.hpp"
#include "kernels/intrinsics.cuh"
#include "kernels/launch.hpp"
#include "kernels/vector.cuh"
#include "ropekit/detail/phase.hpp"

namespace ropekit::detail::gpu {

// The launch bound. Except on sm_90, 16-bit keys spill at 128 registers. Older devices lack the shared memory
// for that many full blocks anyway.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ != 900
constexpr int kBoundBlocks = kResidentScoreBlocks - 1;
#else
constexpr int kBoundBlocks = kResidentScoreBlocks;
#endif

// One element of q or k, for the work that a block does once.
struct ReadElement {
  DType dtype;

  __device__ __forceinline__ float operator()(const char* head, int i) const {
    return with_float_type(dtype,
                           [&](auto element) { return Vector<decltype(element), 1>::load(head, i)[0]; });
  }
};

template <class T>
__device__ __forceinline__ T* shared_at(int offset) {
  return reinterpret_cast<T*>(dynamic_shared() + offset);
}

// Some keys of one side of a segment, counted from its lowest position.
struct SegmentKeys {
  int first;
  int end;
};

// One side of a segment: the scores of each of the block's heads, in the order of the keys. A `kSegment` that
// is known at compile time is short, and its rows need no skew.
template <int kSegment>
class ScoreTile {
 public:
  __device__ __forceinline__ ScoreTile(const ScorePlan& plan, int side)
      : stride_(kSegment != 0 ? kSegment + 1 : plan.tile_stride),
        data_(shared_at<float>(plan.shared.tile) + side * plan.block_heads * stride_) {}

  __device__ __forceinline__ float& operator()(int head, int key) const {
    return (data_ + head * stride_)[kSegment != 0 ? key : static_cast<int>(skewed(key, 1))];
  }

  // Visits a head's score at the first of `keys`, and then at every 2^bits-th.
  template <class Visit>
  __device__ __forceinline__ void for_each_score(int head, SegmentKeys keys, int bits,
                                                 const Visit& visit) const {
    // A whole row needs no arithmetic on addresses.
    if (kSegment != 0 && bits == 0 && keys.end - keys.first == kSegment) {
      ROPEKIT_UNROLL
      for (int key = 0; key < kSegment; ++key) visit((*this)(head, key));
      return;
    }
    // Counting them first lets the compiler unroll the loop.
    const int count = (keys.end - keys.first + (1 << bits) - 1) >> bits;
    for (int i = 0; i < count; ++i) visit((*this)(head, keys.first + (i << bits)));
  }

 private:
  int stride_;
  float* data_;
};

// The distances that a block scores at once.
class Segment {
 public:
  // `first` counts as a ShortRange does.
  __device__ __forceinline__ Segment(const ScorePlan& plan, uint32_t first) : plan_(plan), first_(first) {}

  [[nodiscard]] __device__ __forceinline__ ShortRange distances() const {
    return {first_, first_ + plan_.segment};
  }

  // The signed distance from the query to a side's lowest position, whether or not a key is there.
  [[nodiscard]] __device__ __forceinline__ int64_t start(int side) const {
    const int64_t nearest = plan_.spans.origin + first_;
    return side == kBefore ? 1 - plan_.segment - nearest : nearest;
  }

  // The distances at which a side has a key.
  [[nodiscard]] __device__ __forceinline__ ShortRange held(int side) const {
    return distances().within(plan_.keys[side]);
  }

  // The keys at some of those. Before the query, the keys run against their distances.
  [[nodiscard]] __device__ __forceinline__ SegmentKeys keys(int side, ShortRange held) const {
    const auto first = static_cast<int>(held.first - first_), end = static_cast<int>(held.end - first_);
    return side == kBefore ? SegmentKeys{plan_.segment - end, plan_.segment - first}
                           : SegmentKeys{first, end};
  }

  // Goes on to the next segment, and says whether the span has it.
  __device__ __forceinline__ bool advance_within(ShortRange span) {
    first_ += plan_.segment;
    return first_ < span.end;
  }

 private:
  const ScorePlan& plan_;
  uint32_t first_;
};

// A scorer is built by every thread of a block. Its `kBlocks` fit on a multiprocessor, and it has one method:
//
//     void score(int64_t start, SegmentKeys keys, Tile tile);
//
// It fills the tile for `keys`, on the side of a segment that starts at the signed distance `start`, and may
// fill the rest of it. It passes a barrier before its first write to the tile, and another after its last.

// The block's span, from the start of its first segment.
static __device__ __forceinline__ ShortRange own_span(const ScorePlan& plan) {
  const auto length = static_cast<uint32_t>(plan.spans.length);
  return {blockIdx.y * length, lesser((blockIdx.y + 1) * length, plan.distances.end)};
}

// Finds the block's heads and its head sets. They stay in shared memory, since the scorers have no registers
// to spare.
static __device__ __forceinline__ const HeadBlock& stage_heads(const ScorePlan& plan,
                                                               const Content& content) {
  HeadBlock& shared = *shared_at<HeadBlock>(0);
  if (const auto nth = static_cast<int>(threadIdx.x); nth < plan.head_sets.per_block) {
    const HeadBlock block = HeadBlock::of(plan.head_sets, static_cast<int>(blockIdx.x));
    const int head_set = block.first_head_set + nth;
    if (nth == 0) shared = block;
    shared_at<HeadSetPlace>(plan.shared.head_sets)[nth] = {
        plan.head_sets.kv_head(head_set) * content.k_head_stride,
        plan.head_sets.first_head(head_set) - block.first_head, plan.head_sets.heads(head_set)};
  }
  __syncthreads();
  return shared;
}

}  // namespace ropekit::detail::gpu
