// What the fast paths work out for each token: its positions, and where its channels lie.
#pragma once

#include <cstdint>

#include "ropekit/detail/rotate/fraction.hpp"
#include "ropekit/detail/rotate/problem.hpp"

namespace ropekit::detail {

// One position for each axis. Those past `PositionSource::axes` repeat the first.
struct TokenPosition {
  int64_t axis[ROPEKIT_MAX_AXES];

  // Selects, because a run-time index would move the array to a GPU's slow stack.
  [[nodiscard]] ROPEKIT_HD int64_t on(int index) const {
    const int64_t low = index == 1 ? axis[1] : axis[0];
    const int64_t high = index == 3 ? axis[3] : axis[2];
    return index < 2 ? low : high;
  }
  [[nodiscard]] ROPEKIT_HD bool is_zero() const { return (axis[0] | axis[1] | axis[2] | axis[3]) == 0; }
  [[nodiscard]] ROPEKIT_HD int64_t latest() const {
    return greater(greater(axis[0], axis[1]), greater(axis[2], axis[3]));
  }
  [[nodiscard]] ROPEKIT_HD bool within(int64_t rows) const {
    bool inside = true;
    ROPEKIT_UNROLL
    for (const int64_t position : axis)
      inside &= static_cast<uint64_t>(position) < static_cast<uint64_t>(rows);
    return inside;
  }
};

ROPEKIT_HD int64_t wrapping_add(int64_t a, int64_t b) {
  return static_cast<int64_t>(static_cast<uint64_t>(a) + static_cast<uint64_t>(b));
}

// Turns a flat token into its sequence and its index there. False if no sequence holds it.
ROPEKIT_HD bool find_sequence(const PositionSource& source, int64_t tokens, int64_t& sequence,
                              int64_t& index) {
  if (source.sequences == 0) return false;
  int64_t low = 0;
  for (int64_t high = source.sequences; high - low > 1;) {
    const int64_t middle = (low + high) / 2;
    const bool reached = source.cu_seqlens[middle] <= index;
    low = reached ? middle : low;
    high = reached ? high : middle;
  }
  const int64_t begin = source.cu_seqlens[low];
  const int64_t end = source.cu_seqlens[low + 1];
  if (begin < 0 || index < begin || index >= end ||
      greater(end, source.cu_seqlens[source.sequences]) > tokens) {
    return false;
  }
  sequence = low;
  index -= begin;
  return true;
}

// Returns 0, or the fault bit that says why the token has no usable position. The ids must not be fractional.
ROPEKIT_HD uint32_t find_position(const RotateProblem& problem, int64_t batch, int64_t seq,
                                  TokenPosition& position) {
  const PositionSource& source = problem.positions;
  int64_t first = 0;
  if (source.ids.given()) {
    first = source.ids.at(0, batch, seq);
  } else if (!problem.takes_deltas()) {
    if (source.cu_seqlens.given() && !find_sequence(source, problem.seq, batch, seq)) {
      return ROPEKIT_FAULT_CU_SEQLENS;
    }
    first = wrapping_add(seq, source.offsets.given() ? source.offsets[batch] : 0);
  }
  ROPEKIT_UNROLL
  for (int axis = 0; axis < ROPEKIT_MAX_AXES; ++axis) {
    const int64_t id = axis > 0 && axis < source.axes ? source.ids.at(axis, batch, seq) : first;
    position.axis[axis] = wrapping_add(source.start, id);
  }
  if (problem.table.given()) return position.within(problem.table.rows) ? 0 : ROPEKIT_FAULT_TABLE_ROW;
  return position.latest() <= source.last ? 0 : ROPEKIT_FAULT_POSITION;
}

// A token's position on one axis, from ids of any kind. It returns 0, or the fault bit that says why there is
// none.
template <class Problem>
ROPEKIT_HD uint32_t find_position_on(int axis, const Problem& problem, int64_t batch, int64_t seq,
                                     FixedPosition& position) {
  const PositionSource& source = problem.positions;
  position = {};
  if (source.ids.fractional) {
    if (!read_fixed(source.ids.entry(axis, batch, seq), source.ids.wide, position))
      return ROPEKIT_FAULT_POSITION;
  } else if (source.ids.given()) {
    position.whole = source.ids.at(axis, batch, seq);
  } else if (!problem.takes_deltas()) {
    if (source.cu_seqlens.given() && !find_sequence(source, problem.seq, batch, seq))
      return ROPEKIT_FAULT_CU_SEQLENS;
    position.whole = wrapping_add(seq, source.offsets.given() ? source.offsets[batch] : 0);
  }
  position.whole = wrapping_add(position.whole, source.start);
  const bool has_row = static_cast<uint64_t>(position.whole) < static_cast<uint64_t>(problem.table.rows);
  if (problem.table.given()) return has_row ? 0 : ROPEKIT_FAULT_TABLE_ROW;
  return position.whole <= source.last - (position.fraction != 0 ? 1 : 0) ? 0 : ROPEKIT_FAULT_POSITION;
}

// The byte offset of a permutation's line.
ROPEKIT_HD int64_t line_offset(const PermuteProblem& problem, const PermuteProblem::Side& side,
                               int64_t line) {
  int64_t offset = 0;
  ROPEKIT_UNROLL
  for (int axis = ROPEKIT_MAX_RANK - 1; axis >= 0; --axis) {
    offset += line % problem.lines[axis] * side.line_strides[axis];
    line /= problem.lines[axis];
  }
  return offset;
}

}  // namespace ropekit::detail
