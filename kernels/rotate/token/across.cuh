// A statistic of all an operand's heads, which the plan has put in one block.
#pragma once

#include "kernels/rotate/team.cuh"
#include "kernels/rotate/token/place.cuh"

namespace ropekit::detail::gpu {

// Each team leaves a number for each of its heads before the block's barrier, and combines all of its token's
// after it. The order of the combining depends on the team's size alone, so it is the same in both layouts.
template <class K>
class AcrossHeads {
 public:
  __device__ __forceinline__ AcrossHeads(const CallParams& p, const Place<K>& place, const Shares<K>& shares)
      : place_(place),
        shares_(shares),
        tokens_(K::kDecode ? 1 : p.layout.teams),
        own_(place.block_warp * p.layout.warp_heads * tokens_ + place.team) {}

  // The whole warp must call these two. `of_share` is this thread's part of head `h`'s number.
  template <class Combine>
  __device__ __forceinline__ void leave(int h, float of_share, const Combine& combine) const {
    const float of_head = reduce_over_team(of_share, place_.rank, shares_.operand.ranks, combine);
    if (h < shares_.own_heads && place_.rank == 0) numbers()[own_ + h * tokens_] = of_head;
  }

  // The numbers must not be negative.
  template <class Combine>
  [[nodiscard]] __device__ __forceinline__ float combined(const Combine& combine) const {
    const int ranks = shares_.operand.ranks, heads = shares_.own_heads > 0 ? shares_.operand.heads : 0;
    const float* number = numbers() + (own_ + (place_.rank - shares_.first_head) * tokens_);
    float total = 0;
    ROPEKIT_NO_UNROLL
    for (int head = place_.rank; head < heads; head += ranks, number += ranks * tokens_)
      total = combine(total, *number);
    return reduce_over_team(total, place_.rank, ranks, combine);
  }

 private:
  // They are [head][token], over all the block's heads.
  static __device__ __forceinline__ float* numbers() {
    __shared__ float of_block[kMaxTokenWarps * K::kHeads * kWarpLanes];
    return of_block;
  }

  const Place<K>& place_;
  const Shares<K>& shares_;
  int tokens_;
  int own_;  // The index of the team's first head.
};

}  // namespace ropekit::detail::gpu
