// How a block of the token kernel finds each of its tokens' angles once, and shares them among its warps.
#pragma once

#include "kernels/rotate/table_angles.cuh"
#include "kernels/rotate/token/position.cuh"

namespace ropekit::detail::gpu {

// A share's angles are found by threads that have the same token and rank. At prefill those are in the
// block's first two warps, and each takes a run of pairs. At decode a token waits for them, so each takes one
// pair, in warps of their own.
template <class K>
class BlockAngles {
 public:
  __device__ __forceinline__ BlockAngles(const typename K::Params& p, const Place<K>& place)
      : p_(p),
        place_(place),
        needs_(p.needs),
        position_(p, place, needs_),
        first_(K::kDecode ? opaque((place.block_warp - p.layout.data_warps) * p.layout.teams + place.team)
                          : place.block_warp * kCount) {}

  [[nodiscard]] __device__ __forceinline__ bool are_found_by_this_warp() const {
    return K::kDecode ? place_.block_warp >= p_.layout.data_warps : place_.block_warp < kPrefillAngleWarps;
  }

  // Starts the loads that `find` will wait for. A thread with no pairs of its own takes the head's last ones,
  // and nobody reads its results.
  __device__ __forceinline__ void request() {
    position_.request();
    pair_ = opaque(
        lesser<unsigned>(pair_in_head<K::kWidth>(p_.pair_runs, place_.rank, first_), p_.pairs - kCount));
    if (!needs_(kTable)) steps_ = *reinterpret_cast<const Run<uint64_t>*>(as_generic(p_.step) + pair_);
  }

  // Leaves this thread's part of the angles in shared memory.
  __device__ __forceinline__ void find() {
    const bool is_usable = position_.resolve();
    FixedPosition positions[kCount];
    ROPEKIT_UNROLL
    for (FixedPosition& position : positions) position = position_.own();
    if (needs_(kAxes)) {
      ROPEKIT_UNROLL
      for (int i = 0; i < kCount; ++i) positions[i] = position_.on((p_.axis + pair_)[i]);
    }
    Run<Angle> angles;
    if (!needs_(kTable)) {
      work_out(positions, angles.of);
    } else if (is_usable && !needs_(kHeadTables)) {
      read_table(positions, angles.of);
    }
    // Beside a norm, plain channels go through the rotation too, with angles of zero.
    if (K::has(kNorm) && needs_(kPlainChannels) && place_.rank * K::kWidth >= p_.pairs) {
      for (Angle& angle : angles.of) angle = {1, 0};
    }
    if (K::kDecode && !(place_.has_token && first_ < K::kWidth)) return;
    ShareAngles<K::kWidth>& to = shared()[place_.column()];
    *reinterpret_cast<Run<Angle>*>(to.of + first_) = angles;
    const int row = needs_(kHeadTables) ? static_cast<int>(position_.own().whole) : 0;
    if (first_ == 0) to.table_row = is_usable ? row : -1;
  }

  // After the block's barrier, gives the angles of this thread's share.
  [[nodiscard]] __device__ __forceinline__ ShareAngles<K::kWidth> collect(const Shares<K>& shares) const {
    return shared()[shares.column];
  }

  // Replaces them by one head's own.
  __device__ __forceinline__ void collect_for_head(const Shares<K>& shares, int h,
                                                   ShareAngles<K::kWidth>& angles) const {
    if (h < shares.own_heads && shares.rotates && angles.table_row >= 0) {
      load_head_angles<typename K::Element, K::kWidth>(p_.angles, static_cast<uint32_t>(angles.table_row),
                                                       shares.first_head + h, p_.pair_runs, place_.rank,
                                                       needs_(kStridedTables), angles.of);
    }
  }

 private:
  static constexpr int kCount = K::kDecode ? 1 : K::kWidth / kPrefillAngleWarps;

  // Something for each of this thread's pairs, which are neighbours.
  template <class Entry>
  struct alignas(kCount == 1 ? 8 : 16) Run {
    Entry of[kCount];
  };

  static __device__ __forceinline__ ShareAngles<K::kWidth>* shared() {
    __shared__ ShareAngles<K::kWidth> of_columns[kWarpLanes];
    return of_columns;
  }

  __device__ __forceinline__ void work_out(const FixedPosition* positions, Angle* angles) const {
    ROPEKIT_UNROLL
    for (int i = 0; i < kCount; ++i) {
      const uint32_t phase = needs_(kFractions)
                                 ? phase_of(positions[i], steps_.of[i], (p_.whole_turns + pair_)[i])
                                 : phase_of(positions[i].whole, steps_.of[i]);
      angles[i] = scaled(unit_angle(phase), p_.angles.gain);
    }
  }

  __device__ __forceinline__ void read_table(const FixedPosition* positions, Angle* angles) const {
    const auto entry_of = [&](int i) {
      return TableEntry<uint32_t>{static_cast<uint32_t>(positions[i].whole), pair_ + i};
    };
    load_table_angles<kCount>(p_.angles, 0, entry_of, angles);
  }

  const typename K::Params& p_;
  const Place<K>& place_;
  Needs<K> needs_;
  TeamPosition<K> position_;
  unsigned first_;  // This thread's first pair, counted in its share.
  unsigned pair_;   // The same pair, counted in the head.
  Run<uint64_t> steps_;
};

}  // namespace ropekit::detail::gpu
