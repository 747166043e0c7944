// The inner loops, compiled for each target. The code that walks tokens is compiled once, and calls these.
#pragma once

#include <span>

#include "host/simd/prefetch.hpp"
#include "ropekit/detail/rotate/token.hpp"
#include "ropekit/detail/spec.hpp"

namespace ropekit::detail::simd {

// Evenly spaced heads: those of one token, or one head of several tokens.
struct HeadRun {
  const char* in;
  char* out;
  int64_t in_step;
  int64_t out_step;
  int64_t in_ahead;  // Bytes from a head to the one to prefetch.
  int64_t out_ahead;
  Into prefetch_into;   // Only unrolled walks heed it: in the others a branch costs more than it saves.
  const float* angles;  // A norm reads cosines and then sines, and a plain rotation reads them arranged.
  int angle_step;
  int count;
  bool streams = false;  // The output's heads are whole cache lines, and may be written past the caches.

  template <class T>
  [[nodiscard]] const T* input(int head) const {
    return reinterpret_cast<const T*>(in + head * in_step);
  }
  template <class T>
  [[nodiscard]] T* output(int head) const {
    return reinterpret_cast<T*>(out + head * out_step);
  }
  [[nodiscard]] HeadRun part(int first, int most) const {
    HeadRun some = *this;
    some.in += first * in_step;
    some.out += first * out_step;
    some.angles += first * angle_step;
    some.count = lesser(count - first, most);
    return some;
  }
};

// A run, repeated at even spaces: over the tokens of a tile, or over its heads.
struct Rounds {
  int count = 1;
  int angle_step = 0;
  int64_t in_step = 0;
  int64_t out_step = 0;
};

struct ElementLoops {
  // Reads elements that lie `stride` bytes apart. Drops NaN payloads.
  void (*widen)(const void* from, int64_t stride, float* to, int count, float times);
  void (*narrow)(const float* from, void* to, int count);  // Null for a quantised dtype.
};

using RotateLoop = void (*)(const Spec& spec, const HeadRun& run, const Rounds& rounds);

struct RotationLoops {
  void (*angles)(const Spec& spec, const TokenPosition& position, int axes, Angle gain, float* angles);
  void (*angles_of_phases)(const uint32_t* phases, int pairs, Angle gain, float* angles);
  // Puts a token's angles in the order that `rotate` reads.
  void (*arrange)(const float* angles, float* arranged, int pairs);
  // Writes a row of arranged angles for each position, which every axis takes.
  void (*arranged_angles)(const Spec& spec, std::span<const int64_t> positions, Angle gain, float* arranged);
  RotateLoop rotate;
  int arranged_floats;  // In such a row. It is at most twice ROPEKIT_MAX_ROTARY_DIM.
};

// The first two take `count` groups of `size` values, which follow one another.
struct EncodeLoops {
  // Finds each group's scale as `group_scale` does.
  void (*find_scales)(const void* from, int size, int count, const Grouping& rule, float given,
                      float* scales);
  // Codes are the values over their group's divisor, or zeros if that is not positive. Floats ignore it.
  void (*encode)(const void* from, void* to, int size, int count, const float* divisors);
  uint32_t (*whole_squares)(const float* from, int count, float scale,
                            DType codes);  // Of `from / scale`, summed.
};

ElementLoops element_loops(ropekit_simd simd, DType dtype);
EncodeLoops encode_loops(ropekit_simd simd, DType from, DType to);
RotationLoops rotation_loops(ropekit_simd simd, DType dtype, const Spec& spec);
RotateLoop portable_rotation(DType dtype, bool interleaved);  // For f16 and bf16.

}  // namespace ropekit::detail::simd
