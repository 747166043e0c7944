// All that decides which rotation kernel runs, and how it is launched. This needs no CUDA header.
#pragma once

#include <algorithm>

#include "kernels/target.hpp"
#include "ropekit/detail/rotate/problem.hpp"
#include "ropekit/detail/spec.hpp"

namespace ropekit::detail::gpu {

inline constexpr int kVectorBytes = 16;

inline constexpr int kScalarWarps = 8;  // In a block of a scalar kernel.

// The most heads whose data a thread holds in registers at once.
inline constexpr int kMaxTeamHeads = 4;

// The token kernel's launch constants. These defaults are guesses for an H100 from instruction and register
// counts. None has been timed. bench/rotate/gpu_sweep.cpp finds the best ones on a real card.
struct Tuning {
  int team_heads = kMaxTeamHeads;  // The heads that a team takes at prefill.

  // A call counts as decode if it has few tokens, or too little work to fill the GPU.
  int decode_tokens = 256;
  int decode_warps_per_multiprocessor = 32;

  // These limit a block's warps that take heads. At prefill the limit depends on a thread's registers.
  int decode_block_warps = 12;
  int light_block_warps = 10;
  int heavy_block_warps = 5;
};

struct RotationCall {
  const Spec& spec;
  const RotateProblem& problem;
  DeviceLimits device;
  Tuning tuning;
  uint32_t* fault;
  bool dependent_launch;
};

// A thread's share of a head holds `width` pairs, in two runs of neighbours. Interleaved, each of its two
// vectors is one run. With split halves, the second run follows the first.
struct PairRuns {
  static ROPEKIT_HD PairRuns of(unsigned pairs, bool interleaved, unsigned width) {
    return interleaved ? PairRuns{width / 2, pairs / 2} : PairRuns{width, width / 2};
  }

  unsigned rank_step;  // From one thread's first pair to the next thread's.
  unsigned gap;        // From a thread's first run to its second.
};

// Whether `data`, moved by any multiple of the strides that are or-ed together in `strides`, allows an access
// of this many bytes. An access wider than 16 bytes is made as several.
inline bool is_aligned(const void* data, int64_t strides, int bytes) {
  const uint64_t bits = reinterpret_cast<uintptr_t>(data) | static_cast<uint64_t>(strides);
  return bits % std::min(bytes, 16) == 0;
}

inline bool is_aligned(const Heads& heads, int bytes) {
  return is_aligned(heads.data, heads.batch_stride | heads.seq_stride | heads.head_stride, bytes);
}

// Whether a norm's weight and bias can be read in vectors of `width` elements. `dtype` is the input's.
inline bool is_aligned(const Norm& norm, DType dtype, int width) {
  return is_aligned(norm.weight, 0, width * size_of(norm.f32_weight ? DType::f32 : dtype)) &&
         is_aligned(norm.bias, 0, width * size_of(norm.f32_bias ? DType::f32 : dtype));
}

}  // namespace ropekit::detail::gpu
