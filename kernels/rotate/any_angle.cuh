// Angles from any source: ids that may be fractional, sequences, or a table of any layout.
#pragma once

#include "kernels/rotate/table_angles.cuh"
#include "ropekit/detail/rotate/token.hpp"

namespace ropekit::detail::gpu {

// Whether a token must be rotated. It reports a position that is a bad index on any axis.
__device__ __forceinline__ bool is_usable(const PositionsAndAngles& source, int64_t batch, int64_t seq,
                                          uint32_t* fault_word) {
  uint32_t fault = 0;
  bool moves = !source.takes_deltas();
  FixedPosition position;
  ROPEKIT_NO_UNROLL
  for (int axis = 0; axis < source.positions.axes; ++axis) {
    fault |= find_position_on(axis, source, batch, seq, position);
    moves |= position.whole != 0;
  }
  if (fault != 0) report(fault_word, fault);
  return fault == 0 && moves;
}

// It is -1 for a token that is not usable. Otherwise it is the row of a table in which each head has its own
// angles, or 0 without such a table.
__device__ __forceinline__ int64_t table_row_if_usable(const PositionsAndAngles& source, int64_t batch,
                                                       int64_t seq, uint32_t* fault_word) {
  FixedPosition position{};
  if (source.per_head) find_position_on(0, source, batch, seq, position);
  return is_usable(source, batch, seq, fault_word) ? position.whole : -1;
}

// A pair's angle. A token that is not usable gets some angle, and nothing outside the table is read for it.
__device__ __forceinline__ Angle any_angle(const Spec& spec, const PositionsAndAngles& source, int64_t batch,
                                           int64_t seq, int head, int pair) {
  FixedPosition position;
  const int axis = source.positions.axes == 1 ? 0 : spec.axis[pair];
  if (find_position_on(axis, source, batch, seq, position) != 0) return {1, 0};
  if (source.table.given()) return table_angle(source, position.whole, head, pair);
  const uint64_t step = as_generic(spec.step)[pair];
  const uint32_t phase = source.positions.ids.fractional
                             ? phase_of(position, step, as_generic(spec.whole_turns)[pair])
                             : phase_of(position.whole, step);
  return scaled(unit_angle(phase), source.gain);
}

}  // namespace ropekit::detail::gpu
