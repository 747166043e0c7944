// How the token kernel finds and checks a token's position.
#pragma once

#include "kernels/rotate/token/place.cuh"
#include "ropekit/detail/rotate/token.hpp"

namespace ropekit::detail::gpu {

__device__ __forceinline__ int64_t entry_of(const ShortList& list, int index) {
  PendingIndex entry;
  entry.load(list, index);
  return entry.value(list.wide != 0);
}

// The last sequence of a ragged batch that starts at or before `token`, which is the same in the whole warp.
// Each lane reads one boundary and the warp votes, so one trip to memory cuts the candidates to a 32nd.
__device__ __forceinline__ int search_sequences(const PositionParams& positions, int token) {
  int first = 0;
  ROPEKIT_NO_UNROLL
  for (unsigned count = positions.sequences; count > 1;) {
    count = (count + kWarpLanes - 1) / kWarpLanes;
    const int probe = first + static_cast<int>(threadIdx.x * count);
    const bool reached = probe < positions.sequences && entry_of(positions.cu_seqlens, probe) <= token;
    // The last lane that has been reached names a sequence that exists, even if the boundaries are out of
    // order.
    first += static_cast<int>(
        (kWarpLanes - 1 - __clz(static_cast<int>(__ballot_sync(kEveryLane, reached) | 1))) * count);
  }
  return first;
}

// The position of a team's token. With several axes, the thread of rank r holds that on axis r. The whole
// warp must call every method.
template <class K>
class TeamPosition {
 public:
  __device__ __forceinline__ TeamPosition(const CallParams& p, const Place<K>& place, Needs<K> needs)
      : p_(p), positions_(p.positions), place_(place), needs_(needs) {}

  // Starts the load of the token's id.
  __device__ __forceinline__ void request() {
    if (!needs_(kRagged | kFractions)) request_id(place_.row);
  }

  // Waits for the position, and says whether the token is to be rotated. It is not if its position is a
  // fault, which is reported, or if it is to be shifted by zero.
  __device__ __forceinline__ bool resolve() {
    uint32_t fault = 0;
    uint32_t index = place_.token - place_.row.outer * p_.by_seq.value();
    if (needs_(kRagged) && !find_in_ragged_batch(index)) fault = ROPEKIT_FAULT_CU_SEQLENS;
    own_ = {wrapping_add(id_.value(needs_(kWideIds)), index * positions_.counts_up), 0};
    if (needs_(kFractions) &&
        !read_fixed(address_of(positions_.ids, place_.row, own_axis()), needs_(kWideIds), own_))
      fault = ROPEKIT_FAULT_POSITION;
    own_.whole = wrapping_add(own_.whole, positions_.start);
    const int64_t last = positions_.last - (own_.fraction != 0 ? 1 : 0);
    const bool is_bad = fault != 0 || own_.whole < positions_.first || own_.whole > last;
    bool is_usable = !is_bad;
    if (needs_(kAxes | kShift)) {
      const bool moves = on_any_axis(own_.whole != 0 || !needs_(kShift));
      is_usable = !on_any_axis(is_bad) && moves;
    }
    const uint32_t out_of_range = needs_(kTable) ? ROPEKIT_FAULT_TABLE_ROW : ROPEKIT_FAULT_POSITION;
    if (is_bad) report(p_.fault, fault != 0 ? fault : out_of_range);
    return is_usable;
  }

  [[nodiscard]] __device__ __forceinline__ FixedPosition own() const { return own_; }

  [[nodiscard]] __device__ __forceinline__ FixedPosition on(int axis) const {
    // A warp's leftover lanes may lack an axis, and must not wrap round to a position that they have not
    // checked.
    const int lane = lesser(static_cast<int>(threadIdx.x) - place_.rank + axis, kWarpLanes - 1);
    return {__shfl_sync(kEveryLane, own_.whole, lane),
            K::has(kFractions) ? __shfl_sync(kEveryLane, own_.fraction, lane) : 0};
  }

 private:
  [[nodiscard]] __device__ __forceinline__ int own_axis() const {
    return lesser(place_.rank, positions_.last_axis);
  }

  __device__ __forceinline__ void request_id(Row row) {
    if (needs_(kIds)) id_.load(address_of(positions_.ids, row, own_axis()), needs_(kWideIds));
  }

  [[nodiscard]] __device__ __forceinline__ bool on_any_axis(bool holds) const {
    return (__ballot_sync(kEveryLane, holds) >> (threadIdx.x - place_.rank) &
            ((2U << positions_.last_axis) - 1)) != 0;
  }

  // Gives the token's index in its sequence, and requests that one's offset. It is false if no sequence holds
  // the token.
  __device__ __forceinline__ bool find_in_ragged_batch(uint32_t& index) {
    const ShortList& boundaries = positions_.cu_seqlens;
    int sequence = search_sequences(positions_, place_.first_token);
    // At prefill, a block's later tokens may be in later sequences.
    while (!K::kDecode && sequence + 1 < positions_.sequences &&
           entry_of(boundaries, sequence + 1) <= place_.token)
      ++sequence;
    request_id({0, static_cast<uint32_t>(sequence)});
    PendingIndex entries[3];
    entries[0].load(boundaries, sequence);
    entries[1].load(boundaries, sequence + 1);
    entries[2].load(boundaries, positions_.sequences);
    const bool wide = boundaries.wide != 0;
    const int64_t begin = entries[0].value(wide), end = entries[1].value(wide),
                  total = entries[2].value(wide);
    index = static_cast<uint32_t>(place_.token - static_cast<uint64_t>(begin));
    return static_cast<uint64_t>(begin) <= static_cast<uint64_t>(place_.token) && place_.token < end &&
           end <= p_.tokens && total <= p_.tokens;
  }

  const CallParams& p_;
  const PositionParams& positions_;
  const Place<K>& place_;
  Needs<K> needs_;
  PendingIndex id_;
  FixedPosition own_;
};

}  // namespace ropekit::detail::gpu
