// Which token, heads and channels a thread of the token kernel works on.
#pragma once

#include "kernels/rotate/token/addresses.cuh"
#include "kernels/rotate/token/compiled.cuh"

namespace ropekit::detail::gpu {

// `items[h]`, by selection. An index that is known only at run time would move the array to the slow stack.
template <class Item, int kCount>
__device__ __forceinline__ Item nth(const Item (&items)[kCount], int h) {
  Item item = items[0];
  ROPEKIT_UNROLL
  for (int i = 1; i < kCount; ++i) {
    if (i == h) item = items[i];
  }
  return item;
}

// Gives the first item, and moves the others up. That costs nothing in a loop that is unrolled.
template <class Item, int kCount>
__device__ __forceinline__ Item take_first(Item (&items)[kCount]) {
  const Item first = items[0];
  ROPEKIT_UNROLL
  for (int i = 1; i < kCount; ++i) items[i - 1] = items[i];
  return first;
}

// A thread's place in the grid. A block's warps are the rows of its threads, so threadIdx.x is the lane.
template <class K>
struct Place {
  __device__ __forceinline__ explicit Place(const CallParams& p)
      : block_warp(K::kDecode || K::has(kNorm | kCache) ? uniform_warp() : static_cast<int>(threadIdx.y)),
        team(static_cast<int>(threadIdx.x * p.team_of_lane >> 16)),
        rank(opaque(static_cast<int>(threadIdx.x) - team * p.layout.team_size)),
        first_token(static_cast<int>(blockIdx.x) * (K::kDecode ? 1 : p.layout.teams)),
        // A team past the last token takes that one's place, so that its reads are in bounds.
        token(K::kDecode ? first_token : opaque(lesser(first_token + team, p.tokens - 1))),
        row{token, opaque(p.by_seq.quotient(token))},
        has_token(team < p.layout.teams && (K::kDecode || first_token + team < p.tokens)) {}

  // Where a thread finds what belongs to its share of its token, in shared memory.
  [[nodiscard]] __device__ __forceinline__ unsigned column() const { return K::kDecode ? rank : threadIdx.x; }

  int block_warp;
  int team;
  int rank;
  int first_token;  // The block's.
  int token;
  Row row;
  bool has_token;
};

// The heads of Q, K or V that a thread's team takes, and the thread's share of each.
template <class K>
struct Shares {
  __device__ __forceinline__ Shares(const typename K::Params& p, const Place<K>& place)
      : Shares(p, place, static_cast<int>(blockIdx.y) * p.layout.data_warps + place.block_warp) {}

  // Calls `visit(h)` for the first `count` of the team's heads.
  template <class Visit>
  static __device__ __forceinline__ void for_each_head(int count, const Visit& visit) {
    gpu::for_each_head<K::kHeads>(count, visit);
  }

  // The same for the kernel's main loop, which is too long to unroll in a general instance. So
  // `visit` must not index an array by head.
  template <class Visit>
  static __device__ __forceinline__ void unroll_or_loop_over_heads(int count, const Visit& visit) {
    if constexpr (K::kDecode || !is_general(K::kFeatures)) {
      for_each_head(count, visit);
    } else {
      ROPEKIT_NO_UNROLL
      for (int h = 0; h < count; ++h) visit(h);
    }
  }

  [[nodiscard]] __device__ __forceinline__ bool is_v() const {
    return K::has(kCache) && !needs(kInterleaved | kSplitHalves);
  }

  // Each pairing has code of its own, since registers cannot be indexed.
  __device__ __forceinline__ void rotate(float* values, const Angle* angles) const {
    if (!K::has(kSplitHalves) || needs(kInterleaved)) return rotate_share<K::kWidth>(values, angles, true);
    rotate_share<K::kWidth>(values, angles, false);
  }

  // Only code behind one of kWithMoreParams may call this.
  [[nodiscard]] __device__ __forceinline__ const MoreOperandParams& more() const {
    return static_cast<const MoreOperandParams&>(operand);
  }

  const OperandParams& operand;
  Needs<K> needs;
  int first_head;
  // The team takes `heads`, a number that the whole warp agrees on. A thread with no token, or with no
  // channels, goes through the steps that shuffle all the same, but its `own_heads` is not above 0.
  int heads;
  int own_heads;
  bool rotates;      // Otherwise it holds plain channels.
  unsigned column;   // Where its angles are, as in `Place::column`.
  unsigned channel;  // That of its first vector.
  unsigned gap;      // The channels from there to its second.

 private:
  __device__ __forceinline__ Shares(const typename K::Params& p, const Place<K>& place, int warp)
      : operand(p.operands[opaque(K::has(kCache) && warp >= p.layout.first_v_warp ? 2
                                  : warp >= p.layout.first_k_warp                 ? 1
                                                                                  : 0)]),
        needs(operand.needs) {
    int piece = 0;
    first_head = operand.head_of_warp_0 + warp * p.layout.warp_heads;
    if (needs(kPieces)) {  // Neighbouring warps take the pieces of the same heads.
      const int own_warp = warp - more().first_warp,
                run = static_cast<int>(more().by_pieces.quotient(own_warp));
      piece = own_warp - run * static_cast<int>(more().by_pieces.value());
      first_head = run * p.layout.warp_heads;
    }
    if (K::kDecode) first_head += place.team;
    heads = K::kDecode ? 1 : lesser(operand.heads - first_head, p.layout.warp_heads);
    own_heads = !place.has_token || (K::has(kIdleRanks) && place.rank >= operand.ranks) ? 0
                : K::kDecode ? operand.heads - first_head
                             : heads;
    rotates = !K::has(kPlainChannels) || place.rank < operand.rotating_ranks;
    column = place.column();
    channel = place.rank * K::kWidth;
    gap = p.pairs;
    if (!K::has(kPlainChannels)) return;
    if (K::has(kPieces)) rotates = rotates && piece == more().rotary_piece;
    if (K::has(kGroups)) channel += channel & more().groups.slice_mask;
    ChannelSpan span = operand.rotary;
    if (!rotates) span = operand.plain;
    channel += span.offset + piece * 2 * p.pairs;
    gap = span.gap;
    if (!needs(kTwinHeads) || rotates) return;
    rotates = true;
    column -= operand.rotating_ranks;
  }
};

}  // namespace ropekit::detail::gpu
