// What an instance of the token kernel is compiled for, and which token and heads a thread works on.
#pragma once

#include "kernels/intrinsics.cuh"
#include "kernels/rotate/head_share.cuh"
#include "kernels/rotate/token/params.hpp"

namespace ropekit::detail::gpu {

// An `Instance` as a type. Every step of the kernel takes one as its template parameter `K`.
template <class T, int kVectorWidth, bool kAtDecode, Features kCompiled>
struct Compiled {
  static constexpr Features kFeatures = kCompiled;
  static constexpr bool kDecode = kAtDecode;
  static constexpr int kWidth = kVectorWidth;
  static constexpr int kValues = 2 * kWidth;
  static constexpr int kHeads = kDecode ? 1 : kMaxTeamHeads;
  static constexpr bool kHoldsCodes = sizeof(T) == 1;  // The input is FP8 or int8, which only a shift takes.
  using Element = T;
  using Packed = PackedShare<T, kWidth>;
  using Params = TokenParams<kFeatures>;

  static ROPEKIT_HD constexpr bool has(Features any) { return (kFeatures & any) != 0; }
};

// What a call or an operand needs.
template <class K>
class Needs {
 public:
  __device__ __forceinline__ explicit Needs(Features needed) : needed_(needed) {}

  // Whether any of these is needed. It is a constant if the instance has none of them.
  __device__ __forceinline__ bool operator()(Features any) const {
    return K::has(any) && opaque(needed_ & any & K::kFeatures) != 0;
  }

 private:
  Features needed_;
};

// A token and its sequence, or a slot and its page.
struct Row {
  int32_t flat;
  uint32_t outer;
};

__device__ __forceinline__ char* address_of(const FlatHeads& heads, Row row, int head) {
  return advance(advance(advance_far(heads.data, row.outer, heads.jump), row.flat, heads.stride), head,
                 heads.head_stride);
}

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

// The h-th head after the one at `first`.
template <class Byte>
__device__ __forceinline__ Byte* head_at(Byte* first, int h, const FlatHeads& heads) {
  return h == 0 ? first : advance(first, h, heads.head_stride);
}

// An i32 or i64 whose load is under way. Widening an i32 would wait for it, so that is left until it is used.
class PendingIndex {
 public:
  // It is this if it is never loaded, when read as an i32.
  __device__ __forceinline__ explicit PendingIndex(int32_t value = 0) : low_(value) {}

  __device__ __forceinline__ void load(const char* entry, bool wide) {
    low_ = reinterpret_cast<const int32_t*>(entry)[0];
    if (wide) high_ = reinterpret_cast<const int32_t*>(entry)[1];
  }
  __device__ __forceinline__ void load(const ShortList& list, int index) {
    load(advance(list.data, index, list.stride), list.wide != 0);
  }

  [[nodiscard]] __device__ __forceinline__ int64_t value(bool wide) const {
    const auto high = static_cast<uint32_t>(wide ? high_ : low_ >> 31);
    return static_cast<int64_t>(uint64_t{high} << 32 | static_cast<uint32_t>(low_));
  }

  // Whether it is from 0 to `end - 1`, where `end` is below 2^31. Its value is then `low()`.
  [[nodiscard]] __device__ __forceinline__ bool is_below(uint32_t end) const {
    return high_ == 0 && static_cast<uint32_t>(low_) < end;
  }
  [[nodiscard]] __device__ __forceinline__ int32_t low() const { return low_; }

 private:
  int32_t low_;
  int32_t high_ = 0;
};

// A thread's place in the grid. A block's warps are the rows of its threads, so threadIdx.x is the lane.
template <class K>
struct Place {
  __device__ __forceinline__ explicit Place(const CallParams& p)
      : block_warp(K::has(kNorm | kCache) ? uniform_warp() : static_cast<int>(threadIdx.y)),
        team(static_cast<int>(threadIdx.x * p.team_of_lane >> 16)),
        rank(opaque(static_cast<int>(threadIdx.x) - team * p.layout.team_size)),
        first_token(static_cast<int>(blockIdx.x) * (K::kDecode ? 1 : p.layout.teams)),
        // A team past the last token takes that one's place, so that its reads are in bounds.
        token(K::kDecode ? first_token : opaque(lesser(first_token + team, p.tokens - 1))),
        row{token, opaque(p.by_seq.quotient(token))},
        has_token(team < (K::kDecode ? p.layout.teams : lesser(p.layout.teams, p.tokens - first_token))) {}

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
  static __device__ __forceinline__ void for_each_head_at_length(int count, const Visit& visit) {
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

  const OperandParams& operand;
  Needs<K> needs;
  int first_head;
  // The team takes `heads`, a number that the whole warp agrees on. A thread with no token, or with no
  // channels, goes through the steps that shuffle all the same, but its `own_heads` is not above 0.
  int heads;
  int own_heads;
  bool rotates;      // Otherwise it holds plain channels.
  unsigned channel;  // That of its first vector.
  unsigned gap;      // The channels from there to its second.

 private:
  __device__ __forceinline__ Shares(const typename K::Params& p, const Place<K>& place, int warp)
      : operand(p.operands[opaque(K::has(kCache) && warp >= p.layout.first_v_warp ? 2
                                  : warp >= p.layout.first_k_warp                 ? 1
                                                                                  : 0)]),
        needs(operand.needs),
        first_head(operand.head_of_warp_0 + warp * p.layout.warp_heads + (K::kDecode ? place.team : 0)),
        heads(K::kDecode ? 1 : lesser(operand.heads - first_head, p.layout.warp_heads)),
        own_heads(!place.has_token || (K::has(kIdleRanks) && place.rank >= operand.ranks) ? 0
                  : K::kDecode ? operand.heads - first_head
                               : heads),
        rotates(!K::has(kPlainChannels) || place.rank < operand.rotating_ranks) {
    channel = place.rank * K::kWidth;
    gap = p.pairs;
    if (!K::has(kPlainChannels)) return;
    ChannelSpan span = operand.rotary;
    if (!rotates) span = operand.plain;
    channel += span.offset;
    gap = span.gap;
  }
};

}  // namespace ropekit::detail::gpu
