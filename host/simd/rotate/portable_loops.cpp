// The portable target's rotation of 16-bit types, in plain loops that a compiler can vectorise.
//
// A fused multiply-add is slow where the processor lacks one, but it seldom changes a result that is rounded
// to 16 bits. So each pair is turned without it, and turned again with it only if its rounding is in doubt.
#include <cfloat>
#include <cmath>

#include "host/simd/element.hpp"
#include "host/simd/rotate/loops.hpp"
#include "ropekit/detail/phase.hpp"

namespace ropekit::detail::simd {
namespace {

constexpr int kPairsAtOnce = 64;

// Rounds into the upper half of a word. Which way a tie goes does not matter, since a tie is always in doubt.
template <class T>
uint32_t nearest(float value) {
  if constexpr (std::is_same_v<T, BF16>) return bit_cast<uint32_t>(value) + 0x8000;
  return uint32_t{T::from(value).bits} << 16;
}

// Each pair has its cosine and then its sine in `angles`, and its second member lies `to_y` after its first.
template <class T, int kStep>
[[gnu::flatten]] void turn(const T* in, T* out, int to_y, const float* angles, int count) {
  uint32_t turned[kPairsAtOnce], doubts[kPairsAtOnce], any_doubt = 0;
  if constexpr (kStep == 2) to_y = 1;
  for (int i = 0; i < count; ++i) {
    const float x = in[i * kStep].widen(), y = in[i * kStep + to_y].widen();
    const float cos = angles[2 * i], sin = angles[2 * i + 1], a = x * cos - y * sin, b = x * sin + y * cos;
    // The fused results are within three roundings of these, and the sums below add a fourth.
    const float largest = (std::abs(x) + std::abs(y)) * (std::abs(cos) + std::abs(sin));
    const float error = largest * (5 * 0x1p-24F) + FLT_MIN;
    const uint32_t low_a = nearest<T>(a - error), low_b = nearest<T>(b - error);
    const uint32_t overflows = largest <= FLT_MAX ? 0 : ~0U;
    turned[i] = low_a >> 16 | (low_b & 0xFFFF0000);
    doubts[i] = (low_a ^ nearest<T>(a + error)) | (low_b ^ nearest<T>(b + error)) | overflows;
    any_doubt |= doubts[i];
  }
  for (int i = 0; any_doubt >> 16 != 0 && i < count; ++i) {
    if (doubts[i] >> 16 == 0) continue;
    float x = in[i * kStep].widen(), y = in[i * kStep + to_y].widen();
    rotate_pair(x, y, {angles[2 * i], angles[2 * i + 1]});
    turned[i] = T::from(x).bits | uint32_t{T::from(y).bits} << 16;
  }
  for (int i = 0; i < count; ++i) {
    out[i * kStep].bits = static_cast<uint16_t>(turned[i]);
    out[i * kStep + to_y].bits = static_cast<uint16_t>(turned[i] >> 16);
  }
}

template <class T, int kStep>
void rotate(const Spec& spec, const HeadRun& run, const Rounds& rounds) {
  for (int round = 0; round < rounds.count; ++round) {
    for (int head = 0; head < run.count; ++head) {
      const T* in = run.input<T>(head) + round * rounds.in_step / 2 + spec.rotary_offset;
      T* out = run.output<T>(head) + round * rounds.out_step / 2 + spec.rotary_offset;
      const float* angles = run.angles + round * rounds.angle_step + head * run.angle_step;
      for (int i = 0; i < spec.pairs; i += kPairsAtOnce)
        turn<T, kStep>(in + i * kStep, out + i * kStep, spec.pairs, angles + 2 * i,
                       lesser(kPairsAtOnce, spec.pairs - i));
    }
  }
}

}  // namespace

RotateLoop portable_rotation(DType dtype, bool interleaved) {
  if (dtype == DType::f16) return interleaved ? rotate<F16, 2> : rotate<F16, 1>;
  return interleaved ? rotate<BF16, 2> : rotate<BF16, 1>;
}

}  // namespace ropekit::detail::simd
