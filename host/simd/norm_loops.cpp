#include "host/simd/highway.hpp"
#include "host/simd/loops.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "host/simd/norm_loops.cpp"
#include <hwy/foreach_target.h>

#include "host/simd/access-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ropekit::detail::simd::HWY_NAMESPACE {
namespace {

// Heads whose scales are found together, so that their square roots overlap.
constexpr int kHeadsPerBatch = 8;

// The sum of squares of `count` couples, which `couple(d, i, x, y)` loads.
template <class Couple>
HWY_INLINE float sum_squares(int count, const Couple& couple) {
  constexpr int kChunk = 16 * kLanes;  // Short f32 sums keep their digits.
  const Full full;
  double total = 0;
  int i = 0;
  while (i + kLanes <= count) {
    Floats<Full> xx = splat(full, 0), yy = xx, x, y;
    for (const int end = lesser(count, i + kChunk); i + kLanes <= end; i += kLanes) {
      couple(full, i, x, y);
      xx = mul_add(x, x, xx);
      yy = mul_add(y, y, yy);
    }
    total += sum_of_lanes(full, xx + yy);
  }
  if constexpr (kLanes > 1) {
    for_lanes<(kLanes > 4 ? kLanes / 2 : 1)>(i, count, [&](auto d, int j) ROPEKIT_INLINE_LAMBDA {
      Floats<decltype(d)> x, y;
      couple(d, j, x, y);
      total += sum_of_lanes(d, mul_add(x, x, y * y));
    });
  }
  return static_cast<float>(total);
}

template <class T>
HWY_INLINE float sum_squares_of(const T* values, int count) {
  const int couples = count / 2;
  const float last = count % 2 != 0 ? load(One{}, values + count - 1) : 0;
  return last * last + sum_squares(couples, [&](auto d, int i, auto& x, auto& y) ROPEKIT_INLINE_LAMBDA {
           load_pairs<std::is_same_v<T, BF16>>(d, values, i, couples, x, y);  // Whichever order is cheaper.
         });
}

struct Shape {
  int head_dim, pairs, begin, end;
};

// A table's rows need not have unit length, so the pairs are really rotated.
template <class T, bool kInterleaved>
HWY_NOINLINE float rotated_sum_squares(Shape shape, const T* head, const float* angles) {
  return sum_squares_of(head, shape.begin) + sum_squares_of(head + shape.end, shape.head_dim - shape.end) +
         sum_squares(shape.pairs, [&](auto d, int i, auto& x, auto& y) ROPEKIT_INLINE_LAMBDA {
           load_pairs<kInterleaved>(d, head + shape.begin, i, shape.pairs, x, y);
           rotate_lanes(x, y, load(d, angles + i), load(d, angles + shape.pairs + i));
         });
}

template <class T>
HWY_NOINLINE void scale_channels(const T* in, T* out, float* unrounded, const float* gain, float scale,
                                 int begin, int end) {
  for_lanes(begin, end, [&](auto d, int i) ROPEKIT_INLINE_LAMBDA {
    const auto value = load(d, in + i) * (load(d, gain + i) * splat(d, scale));
    store(d, value, out + i);
    if (unrounded != nullptr) store(d, value, unrounded + i);
  });
}

template <class T, bool kInterleaved>
HWY_INLINE void scale_and_rotate(Shape shape, const T* in, T* out, float* unrounded, const HeadRun& run,
                                 const PreparedNorm& norm, float scale) {
  const int pairs = shape.pairs;
  for_lanes(0, pairs, [&](auto d, int i) ROPEKIT_INLINE_LAMBDA {
    Floats<decltype(d)> x, y, x_gain, y_gain;
    prefetch(in + shape.begin + 2 * i, run.in_ahead, 2 * kLanesOf<decltype(d)> * sizeof(T));
    load_pairs<kInterleaved>(d, in + shape.begin, i, pairs, x, y);
    load_pairs<kInterleaved>(d, norm.gain + shape.begin, i, pairs, x_gain, y_gain);
    const auto cos = load(d, run.angles + i), sin = load(d, run.angles + pairs + i);
    if (norm.order == NormOrder::after_rotation) rotate_lanes(x, y, cos, sin);
    x = x * (x_gain * splat(d, scale));
    y = y * (y_gain * splat(d, scale));
    if (norm.order != NormOrder::after_rotation) rotate_lanes(x, y, cos, sin);
    store_pairs<kInterleaved>(d, x, y, out + shape.begin, i, pairs);
    if (unrounded != nullptr) store_pairs<kInterleaved>(d, x, y, unrounded + shape.begin, i, pairs);
  });
  if (shape.begin > 0) scale_channels(in, out, unrounded, norm.gain, scale, 0, shape.begin);
  if (shape.end < shape.head_dim)
    scale_channels(in, out, unrounded, norm.gain, scale, shape.end, shape.head_dim);
}

template <class T, bool kInterleaved>
void normalize_and_rotate(const Spec& spec, const HeadRun& given_run, const PreparedNorm& given_norm,
                          float* unrounded) {
  const HeadRun run = given_run;  // Copies that the stores cannot alias.
  const PreparedNorm norm = given_norm;
  const Shape shape{spec.head_dim, spec.pairs, spec.rotary_offset, spec.rotary_offset + 2 * spec.pairs};
  const float per_channel = 1.0F / static_cast<float>(shape.head_dim);
  for (int first = 0; first < run.count; first += kHeadsPerBatch) {
    const int end = lesser(run.count, first + kHeadsPerBatch);
    float scales[kHeadsPerBatch];
    for (int head = first; head < end; ++head) {
      const T* in = reinterpret_cast<const T*>(run.in + head * run.in_step);
      scales[head - first] = 1;
      if (norm.order == NormOrder::none) continue;
      const float squares = norm.order == NormOrder::before_rotation
                                ? sum_squares_of(in, shape.head_dim)
                                : rotated_sum_squares<T, kInterleaved>(shape, in, run.angles);
      scales[head - first] = 1.0F / std::sqrt(mul_add(squares, per_channel, norm.eps));
    }
    for (int head = first; head < end; ++head) {
      scale_and_rotate<T, kInterleaved>(shape, reinterpret_cast<const T*>(run.in + head * run.in_step),
                                        reinterpret_cast<T*>(run.out + head * run.out_step),
                                        unrounded != nullptr ? unrounded + head * shape.head_dim : nullptr,
                                        run, norm, scales[head - first]);
    }
  }
}

NormLoop pick_norm_loop(DType dtype, bool interleaved) {
  return with_float_type(dtype, [interleaved]<class T>(T) -> NormLoop {
    return interleaved ? normalize_and_rotate<T, true> : normalize_and_rotate<T, false>;
  });
}

}  // namespace
}  // namespace ropekit::detail::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ropekit::detail::simd {

NormLoop norm_loop(ropekit_simd simd, DType dtype, bool interleaved) {
  return ROPEKIT_FOR_TARGET(simd, pick_norm_loop)(dtype, interleaved);
}

}  // namespace ropekit::detail::simd
#endif
