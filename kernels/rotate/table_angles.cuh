// Reading angles from the caller's table. Every row given here must be within it.
#pragma once

#include "kernels/rotate/angle_source.hpp"
#include "kernels/rotate/head_share.cuh"

namespace ropekit::detail::gpu {

template <class Row>
struct TableEntry {
  Row row;
  unsigned pair;
};

// Reads `kCount` angles from a table with any strides. `entry_of(i)` says where the i-th is. All the loads
// start before any is awaited.
template <int kCount, class EntryOf>
__device__ __forceinline__ void load_table_angles(const AngleSource& source, int head,
                                                  const EntryOf& entry_of, Angle* angles) {
  const AngleTable& table = source.table;
  with_float_type(table.dtype, [&](auto element) {
    using One = Vector<decltype(element), 1>;
    ROPEKIT_UNROLL
    for (int i = 0; i < kCount; ++i) {
      const auto [row, pair] = entry_of(i);
      angles[i] =
          scaled({One::load(table.cos.at(row, head, pair))[0], One::load(table.sin.at(row, head, pair))[0]},
                 source.gain);
    }
  });
}

__device__ __forceinline__ Angle table_angle(const AngleSource& source, int64_t row, int head,
                                             unsigned pair) {
  Angle angle{};
  load_table_angles<1>(
      source, head,
      [&](int /*i*/) {
        return TableEntry<int64_t>{row, pair};
      },
      &angle);
  return angle;
}

// The angles of a share, where each head has its own. `T` is the input's element type.
template <class T, int kWidth, class Row>
__device__ __forceinline__ void load_head_angles(const AngleSource& source, Row row, int head, PairRuns runs,
                                                 unsigned rank, bool is_strided, Angle* angles) {
  const auto pair = [&](int j) { return pair_in_head<kWidth>(runs, rank, j); };
  if (is_strided)
    return load_table_angles<kWidth>(
        source, head,
        [&](int j) {
          return TableEntry<Row>{row, pair(j)};
        },
        angles);
  const AngleTable& table = source.table;
  const auto read = [&](auto entry) {
    using Run = Vector<decltype(entry), kWidth / 2>;
    const char *cosines = table.cos.at(row, head, 0), *sines = table.sin.at(row, head, 0);
    const uint32_t sign_bits = sizeof entry == 4 ? 0x80000000 : 0x80008000;
    ROPEKIT_UNROLL
    for (int first = 0; first < kWidth; first += kWidth / 2) {
      const Run cos = Run::load(cosines, pair(first));
      const Run sin = Run::load(sines, pair(first)).with_bits_flipped(source.gain.sin < 0 ? sign_bits : 0);
      ROPEKIT_UNROLL
      for (int j = 0; j < kWidth / 2; ++j) angles[first + j] = {cos[j], sin[j]};
    }
  };
  table.dtype == DType::f32 ? read(float{}) : read(T{});
}

}  // namespace ropekit::detail::gpu
