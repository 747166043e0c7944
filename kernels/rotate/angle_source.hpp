// The part of a problem that gives its angles, for the kernels whose parameters have no room for all of it.
#pragma once

#include "kernels/rotate/call.hpp"

namespace ropekit::detail::gpu {

// How a position becomes angles: through the caller's table if there is one, and then times the gain.
struct AngleSource {
  static AngleSource of(const Spec& spec, const RotateProblem& problem) {
    const AngleTable& table = problem.table;
    const auto fits = [&table](const TableHalf& half) {
      return half.pair_stride == size_of(table.dtype) &&
             is_aligned(half.data, half.row_stride | half.head_stride, kVectorBytes);
    };
    return {table, problem.gain(spec.attention_factor),
            table.given() && (table.dtype == DType::f32 || table.dtype == problem.dtype) && fits(table.cos) &&
                fits(table.sin)};
  }

  AngleTable table;
  Angle gain;
  bool table_takes_vectors;  // Whether neighbouring entries of a row can be read together.
};

// The same with the positions, for the kernels that look each one up as it is needed.
struct PositionsAndAngles : AngleSource {
  static PositionsAndAngles of(const Spec& spec, const RotateProblem& problem) {
    return {AngleSource::of(spec, problem), problem.positions, problem.seq, problem.takes_deltas(),
            problem.table.per_head()};
  }

  [[nodiscard]] ROPEKIT_HD bool takes_deltas() const { return has_deltas; }

  PositionSource positions;
  int64_t seq;
  bool has_deltas;
  bool per_head;
};

}  // namespace ropekit::detail::gpu
