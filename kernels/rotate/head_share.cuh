// One thread's share of a head, and what every rotation kernel does with it.
//
// A share is two vectors of `kWidth` elements, one from each half of the rotary slice. In either pairing it
// holds `kWidth` whole pairs, so threads exchange no data, and working in place has no hazard.
#pragma once

#include "kernels/intrinsics.cuh"
#include "kernels/rotate/call.hpp"
#include "kernels/vector.cuh"
#include "ropekit/detail/channels.hpp"
#include "ropekit/detail/rotate/problem.hpp"

namespace ropekit::detail::gpu {

// A share as it lies in memory. `gap` counts the bytes from its first vector to its second.
template <class T, int kWidth>
struct PackedShare {
  Vector<T, kWidth> halves[2];

  // With `by_words`, the vectors need only be aligned to four bytes.
  static __device__ __forceinline__ PackedShare load(const char* first, uint32_t gap, bool by_words = false) {
    using Half = Vector<T, kWidth>;
    if (by_words) return {{Half::load_by_words(first), Half::load_by_words(first + gap)}};
    return {{Half::load(first), Half::load(first + gap)}};
  }
  __device__ __forceinline__ void store(char* first, uint32_t gap, bool by_words = false) const {
    if (by_words) {
      halves[0].store_by_words(first);
      halves[1].store_by_words(first + gap);
    } else {
      halves[0].store(first);
      halves[1].store(first + gap);
    }
  }

  static __device__ __forceinline__ PackedShare from(const float* values) {
    return {{Vector<T, kWidth>::from(values), Vector<T, kWidth>::from(values + kWidth)}};
  }
  __device__ __forceinline__ void widen_to(float* values) const {
    halves[0].widen_to(values);
    halves[1].widen_to(values + kWidth);
  }
};

// The head's pair that is the j-th in the share of rank `rank`.
template <int kWidth>
__device__ __forceinline__ unsigned pair_in_head(PairRuns runs, unsigned rank, unsigned j) {
  return rank * runs.rank_step + j % (kWidth / 2) + j / (kWidth / 2) * runs.gap;
}

// Within a share, the pairs lie as they would in a head of just that size.
template <int kWidth>
__device__ __forceinline__ void rotate_share(float* values, const Angle* angles, bool interleaved) {
  const Channels share{2 * kWidth, kWidth, 0, interleaved};
  ROPEKIT_UNROLL
  for (int j = 0; j < kWidth; ++j) rotate_pair(values[share.x(j)], values[share.y(j)], angles[j]);
}

// A share's angles, as a block keeps them in shared memory. With the row they take an odd number of 16-byte
// words, so threads that read neighbouring ones do not meet in a bank.
template <int kWidth>
struct alignas(16) ShareAngles {
  Angle of[kWidth];
  // It is -1 for a token that must be left alone. Otherwise it matters only if each head has its own angles.
  int32_t table_row;
};

// Replaces each value by `function(value)`.
template <int kCount, class Function>
__device__ __forceinline__ void map_in_place(float* values, const Function& function) {
  ROPEKIT_UNROLL
  for (int i = 0; i < kCount; ++i) values[i] = function(values[i]);
}

// Unrolled, so that arrays indexed by head stay in registers.
template <int kMostHeads, class Visit>
__device__ __forceinline__ void for_each_head(int heads, const Visit& visit) {
  ROPEKIT_UNROLL
  for (int h = 0; h < kMostHeads; ++h) {
    if (h >= heads) return;
    visit(h);
  }
}

}  // namespace ropekit::detail::gpu
