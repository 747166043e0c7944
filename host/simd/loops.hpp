// The inner loops, compiled for each target. The code that walks tokens is compiled once, and calls these.
#pragma once

#include "ropekit/detail/spec.hpp"
#include "ropekit/detail/token.hpp"

namespace ropekit::detail::simd {

// Evenly spaced heads: those of one token, or one head of several tokens.
struct HeadRun {
  const char* in;
  char* out;
  int64_t in_step;
  int64_t out_step;
  int64_t in_ahead;  // Bytes from a head to the one to prefetch.
  int64_t out_ahead;
  const float* angles;  // Cosines, then sines.
  int angle_step;
  int count;
};

struct PreparedNorm {
  const float* gain;  // One for each channel.
  float eps;
  NormOrder order;
};

// Contiguous elements.
struct ElementLoops {
  void (*widen)(const void* from, float* to, int count, float times);  // Drops NaN payloads.
  void (*narrow)(const float* from, void* to, int count);
};

struct RotationLoops {
  void (*angles)(const Spec& spec, const TokenPosition& position, int axes, Angle gain, float* angles);
  // Puts one token's angles in the order that `rotate` reads. Null where they already are.
  void (*arrange)(const float* angles, float* arranged, int pairs);
  void (*rotate)(const Spec& spec, const HeadRun& run);
};

// The heads of one token, with angles that are not arranged. `unrounded`, if given, receives the f32 results.
using NormLoop = void (*)(const Spec& spec, const HeadRun& run, const PreparedNorm& norm, float* unrounded);
using QuantizeLoop = void (*)(const void* from, void* to, int count, float scale);

ElementLoops element_loops(ropekit_simd simd, DType dtype);
QuantizeLoop quantize_loop(ropekit_simd simd, DType from, DType to);
RotationLoops rotation_loops(ropekit_simd simd, DType dtype, bool interleaved);
NormLoop norm_loop(ropekit_simd simd, DType dtype, bool interleaved);

}  // namespace ropekit::detail::simd
