#include "host/simd/rotate/norm_loops.hpp"

#include "host/simd/highway.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "host/simd/rotate/norm_loops.cpp"
#include <hwy/foreach_target.h>

#include "host/simd/rotate/planar-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ropekit::detail::simd::HWY_NAMESPACE {
namespace {

// Calls `body(block, head, values)` to cover the heads in whichever order is cheapest, as a sum allows.
template <class T, class Body>
HWY_INLINE void for_values(int head_dim, const HeadRun& run, const Body& body) {
  for_blocks<T, false>({head_dim, head_dim / 2, 0, false}, [=](auto block) ROPEKIT_INLINE_LAMBDA {
    for (int head = 0; head < run.count; ++head) body(block, head, block.read(run.input<T>(head)));
  });
}

// Squares that have overflowed give NaN, since a scale of 0 would pass for a result.
HWY_INLINE Floats<Few> norm_scale(Floats<Few> mean_square, float eps) {
  const Few d;
  return splat(d, 1) / square_root(mul_add(mean_square, splat(d, 0), mean_square + splat(d, eps)));
}

template <bool kAcrossHeads>
HWY_INLINE void store_scales(const HeadSums& squares, int heads, int head_dim, float eps, float* scales) {
  const auto per_channel = splat(Few(), 1.0F / static_cast<float>(head_dim));
  for (int head = 0; head < heads; head += kFewLanes) {
    const auto total = squares.totals(head);
    store(Few(), kAcrossHeads ? total : norm_scale(total * per_channel, eps), scales + head);
  }
}

template <class T, bool kAcrossHeads>
void measure_rms(const Spec& spec, const HeadRun& run, float eps, Statistics& statistics) {
  HeadSums squares(run.count);
  for_values<T>(spec.head_dim, run,
                [&](auto block, int head, auto x) ROPEKIT_INLINE_LAMBDA { squares.add(block, head, x, x); });
  store_scales<kAcrossHeads>(squares, run.count, spec.head_dim, eps, statistics.scale);
}

template <class T>
HWY_NOINLINE void add_squares(HeadRun run, int first, int end, HeadSums& squares) {
  run.in += first * sizeof(T);
  for_values<T>(end - first, run,
                [&](auto block, int head, auto x) ROPEKIT_INLINE_LAMBDA { squares.add(block, head, x, x); });
}

// A table's rows need not have unit length, so the pairs are really rotated.
template <class T, bool kInterleaved>
void measure_rotated(const Spec& spec, const HeadRun& run, float eps, Statistics& statistics) {
  HeadSums squares(run.count);
  const int size = 2 * spec.pairs, offset = spec.rotary_offset;
  for_blocks<T, kInterleaved>(
      {size, spec.pairs, 0, kInterleaved}, [=, &squares](auto block) ROPEKIT_INLINE_LAMBDA {
        const auto angles = block.read_angles(run.angles);
        for (int head = 0; head < run.count; ++head) {
          const auto turned = block.turn(block.read(run.input<T>(head) + offset), angles);
          squares.add(block, head, turned, turned);
        }
      });
  // The other channels go in blocks as large as the pairs', or the longest head would have too many terms.
  if (size != spec.head_dim) {
    add_squares<T>(run, 0, offset, squares);
    add_squares<T>(run, offset + size, spec.head_dim, squares);
  }
  store_scales<false>(squares, run.count, spec.head_dim, eps, statistics.scale);
}

// Sums what each head's `mean` leaves over, which gives its correction and its scale. A head's margin is
// negative, or NaN, if its correction outweighs its spread, which costs digits. Returns whether none is.
template <class T>
HWY_NOINLINE bool measure_around_means(int head_dim, const HeadRun& run, float eps, Statistics& statistics,
                                       float* margins) {
  HeadSums rests(run.count), squares(run.count);
  for_values<T>(head_dim, run, [&](auto block, int head, auto x) ROPEKIT_INLINE_LAMBDA {
    const auto rest = x - block.all(statistics.mean[head]);
    rests.add(block, head, rest, block.all(1));
    squares.add(block, head, rest, rest);
  });
  const Few d;
  const auto per_channel = splat(d, 1.0F / static_cast<float>(head_dim));
  bool all_hold = true;
  for (int head = 0; head < run.count; head += kFewLanes) {
    const auto correction = rests.totals(head) * per_channel;
    const auto variance =
        not_negative(neg_mul_add(correction, correction, squares.totals(head) * per_channel));
    // The correction's square may underflow. A variance that has overflowed gives NaN.
    const auto margin = mul_add(variance, splat(d, 0), square_root(variance) - magnitude_of(correction));
    store(d, correction, statistics.correction + head);
    store(d, norm_scale(variance, eps), statistics.scale + head);
    store(d, margin, margins + head);
    all_hold &= are_zero_or_more(margin);
  }
  return all_hold;
}

// Most heads lie around zero, and need one pass. One whose spread is a few ulps needs three. A further pass
// gives a finished head the same sums again, so its bits do not depend on its batch.
template <class T>
void measure_centered(const Spec& spec, const HeadRun& run, float eps, Statistics& statistics) {
  float margins[kHeadsPerBatch];
  for (int head = 0; head < kHeadsPerBatch; head += kLanes)
    store(Full(), splat(Full(), 0), statistics.mean + head);
  for (int pass = 1; !measure_around_means<T>(spec.head_dim, run, eps, statistics, margins) && pass < 3;
       ++pass) {
    for (int head = 0; head < run.count; ++head)
      statistics.mean[head] += margins[head] >= 0 ? 0 : statistics.correction[head];
  }
}

template <class T, bool kInterleaved, NormKind kKind>
void normalize(const Spec& spec, const HeadRun& run, const PlanarWeights& weights,
               const Statistics& statistics, Stores stores, float* unrounded) {
  constexpr bool kLayer = kKind == NormKind::layer, kAfter = kKind == NormKind::rms_after_rotation;
  const Channels channels = Channels::of(spec);
  for_blocks<T, kInterleaved>(channels, [=, &statistics]<class Block>(Block block) ROPEKIT_INLINE_LAMBDA {
    const auto angles = block.read_angles(run.angles);
    const auto matrix = block.template fold<kAfter>(block.read_planar(weights.gain), angles);
    const auto bias = kLayer ? block.turn(block.read_planar(weights.bias), angles) : block.all(0);
    const auto result = [&](int head) ROPEKIT_INLINE_LAMBDA {
      block.fetch(run.input<T>(head), run.in_ahead);
      const auto x = centered<kKind>(block, block.read(run.input<T>(head)), statistics, head);
      // The scale comes first, since x times its gain may be outside f32's range when the result is not.
      const auto n = x * block.all(statistics.scale[head]);
      if constexpr (kKind == NormKind::rms_across_heads)
        return block.turn(n * block.read_planar(weights.from(head).gain), angles);
      return kLayer ? block.add_times(matrix, n, bias) : block.times(matrix, n);
    };
    // An engine's step is in place and in a cache, where the choices of the other loop would cost a tenth.
    if constexpr (kKind == NormKind::rms && Block::kCount > kLanes) {
      if (stores == Stores::output && run.in == run.out) {
        for (int head = 0; head < run.count; ++head) block.write(result(head), run.output<T>(head));
        return;
      }
    }
    for (int head = 0; head < run.count; ++head) {
      const auto y = result(head);
      if (HWY_UNLIKELY(stores != Stores::output)) {
        block.write(y, unrounded + head * channels.head_dim);
        if (stores == Stores::unrounded) continue;
      }
      block.template write_output<T>(y, run, head);
    }
  });
}

template <class T, bool kInterleaved>
void copy_planar(const Spec& spec, const void* from, float offset, int heads, float* to) {
  const Channels channels = Channels::of(spec);
  const int count = heads * spec.head_dim;
  for (int first = 0; first < count; first += channels.head_dim) {
    for_blocks<float, kInterleaved>(channels, [=](auto block) ROPEKIT_INLINE_LAMBDA {
      block.write_planar(block.read(static_cast<const T*>(from) + first), to + first);
    });
  }
  // Adding a negative zero changes nothing, not even the sign of a zero.
  for_lanes(0, count, [to, added = offset == 0 ? -0.0F : offset](auto d, int i) ROPEKIT_INLINE_LAMBDA {
    store(d, plain_nan(d, load(d, to + i) + splat(d, added)), to + i);
  });
}

NormLoops pick_norm_loops(DType dtype, bool interleaved, const Norm& norm) {
  return with_norm_variant(dtype, interleaved, norm,
                           []<class T, class Pairing, class Kind>(T, Pairing, Kind) {
                             NormLoops loops{nullptr, normalize<T, Pairing::value, Kind::value>};
                             if constexpr (Kind::value == NormKind::rms_after_rotation) {
                               loops.measure = measure_rotated<T, Pairing::value>;
                             } else if constexpr (Kind::value == NormKind::layer) {
                               loops.measure = measure_centered<T>;
                             } else {
                               loops.measure = measure_rms<T, Kind::value == NormKind::rms_across_heads>;
                             }
                             return loops;
                           });
}

PlanarCopy pick_planar_copy(DType dtype, bool interleaved) {
  return with_float_type(dtype, [interleaved]<class T>(T) -> PlanarCopy {
    return interleaved ? copy_planar<T, true> : copy_planar<T, false>;
  });
}

}  // namespace
}  // namespace ropekit::detail::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ropekit::detail::simd {

NormLoops norm_loops(ropekit_simd simd, DType dtype, bool interleaved, const Norm& norm) {
  return ROPEKIT_FOR_TARGET(simd, pick_norm_loops)(dtype, interleaved, norm);
}

PlanarCopy planar_copy(ropekit_simd simd, DType dtype, bool interleaved) {
  return ROPEKIT_FOR_TARGET(simd, pick_planar_copy)(dtype, interleaved);
}

}  // namespace ropekit::detail::simd
#endif
