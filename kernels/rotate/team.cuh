// Reductions over a team, which is `team_size` neighbouring threads of a warp. The whole warp must call them.
#pragma once

#include "kernels/intrinsics.cuh"
#include "kernels/target.hpp"

namespace ropekit::detail::gpu {

struct Add {
  __device__ __forceinline__ float operator()(float a, float b) const { return a + b; }
};

struct MaxOrNan {
  __device__ __forceinline__ float operator()(float a, float b) const { return max_or_nan(a, b); }
};

// Gives every thread of a team the same result. `rank` is its place in the team, and threadIdx.x its lane.
template <class Combine>
__device__ __forceinline__ float reduce_over_team(float value, int rank, int team_size,
                                                  const Combine& combine) {
  const unsigned last_lane = opaque(threadIdx.x - rank + team_size - 1);
  ROPEKIT_UNROLL
  for (int distance = 1; distance < kWarpLanes; distance *= 2) {
    // Most heads need three steps, so those are not worth a test.
    if (distance >= 8 && distance >= team_size) break;
    if (float other = 0; shuffle_down(value, distance, last_lane, other)) value = combine(value, other);
  }
  return __shfl_sync(kEveryLane, value, threadIdx.x - rank);
}

__device__ __forceinline__ float sum_over_team(float value, int rank, int team_size) {
  return reduce_over_team(value, rank, team_size, Add{});
}

// The integers travel as the bits of floats.
__device__ __forceinline__ uint32_t sum_over_team(uint32_t value, int rank, int team_size) {
  const auto add = [](float a, float b) {
    return bit_cast<float>(bit_cast<uint32_t>(a) + bit_cast<uint32_t>(b));
  };
  return bit_cast<uint32_t>(reduce_over_team(bit_cast<float>(value), rank, team_size, add));
}

// It is NaN if any thread's value is.
__device__ __forceinline__ float max_over_team(float value, int rank, int team_size) {
  return reduce_over_team(value, rank, team_size, MaxOrNan{});
}

__device__ __forceinline__ float sum_over_warp(float value) {
  return sum_over_team(value, threadIdx.x, kWarpLanes);
}

// Gives every thread of a block of whole warps the same sum. `of_warp` is shared memory with room for each
// warp. It passes a barrier, and another must come before `of_warp` is used again.
__device__ __forceinline__ float sum_over_block(float value, float* of_warp) {
  const float sum = sum_over_warp(value);
  if (threadIdx.x == 0) of_warp[threadIdx.y] = sum;
  __syncthreads();
  float total = 0;
  ROPEKIT_NO_UNROLL
  for (unsigned warp = 0; warp < blockDim.y; ++warp) total += of_warp[warp];
  return total;
}

}  // namespace ropekit::detail::gpu
