#include "host/simd/rotate/planar_loops.hpp"

#include "host/simd/highway.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "host/simd/rotate/planar_loops.cpp"
#include <hwy/foreach_target.h>

#include "host/simd/rotate/planar-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ropekit::detail::simd::HWY_NAMESPACE {
namespace {

// Calls `body(values, block)` to cover a head in whichever order is cheapest, as a sum allows.
template <class T, class Body>
HWY_INLINE void for_values(const T* head, int count, const Body& body) {
  for_blocks<std::is_same_v<T, BF16>>(
      {count, count / 2, 0, false}, [&](auto block) ROPEKIT_INLINE_LAMBDA { body(block.read(head), block); });
}

template <class T>
HWY_INLINE float squares_of(const T* head, int count) {
  HeadSum squares;
  for_values(head, count, [&](auto x, auto /*block*/) ROPEKIT_INLINE_LAMBDA { squares.add(x, x); });
  return squares.total();
}

template <class T>
double squares_of_heads(const Spec& spec, const HeadRun& run) {
  double total = 0;
  for (int head = 0; head < run.count; ++head) total += squares_of(run.input<T>(head), spec.head_dim);
  return total;
}

template <class T>
void measure_rms(const Spec& spec, const HeadRun& run, float eps, HeadStatistics* statistics) {
  const float per_channel = 1.0F / static_cast<float>(spec.head_dim);
  for (int head = 0; head < run.count; ++head)
    statistics[head] = {0, 0, norm_scale(squares_of(run.input<T>(head), spec.head_dim) * per_channel, eps)};
}

template <class T, bool kInterleaved>
void measure_rotated(const Spec& spec, const HeadRun& run, float eps, HeadStatistics* statistics) {
  for (int head = 0; head < run.count; ++head) {
    HeadSum squares;
    for_blocks<kInterleaved>(Channels::of(spec), [&](auto block) ROPEKIT_INLINE_LAMBDA {
      const auto turned = block.turn(block.read(run.input<T>(head)), run.angles);
      squares.add(turned, turned);
    });
    statistics[head] = {0, 0, norm_scale(squares.total() / static_cast<float>(spec.head_dim), eps)};
  }
}

// The second pass sums what the first mean leaves over. That corrects both the mean and the variance.
template <class T>
void measure_centered(const Spec& spec, const HeadRun& run, float eps, HeadStatistics* statistics) {
  const int count = spec.head_dim;
  const float per_channel = 1.0F / static_cast<float>(count);
  for (int head = 0; head < run.count; ++head) {
    HeadSum sum;
    for_values(run.input<T>(head), count,
               [&](auto x, auto block) ROPEKIT_INLINE_LAMBDA { sum.add(x, block.all(1)); });
    statistics[head].mean = sum.total() * per_channel;
  }
  for (int head = 0; head < run.count; ++head) {
    const float mean = statistics[head].mean;
    HeadSum sum, squares;
    for_values(run.input<T>(head), count, [&](auto x, auto block) ROPEKIT_INLINE_LAMBDA {
      const auto rest = x - block.all(mean);
      sum.add(rest, block.all(1));
      squares.add(rest, rest);
    });
    const float correction = sum.total() * per_channel;
    const float variance = neg_mul_add(correction, correction, squares.total() * per_channel);
    statistics[head] = {mean, correction, norm_scale(variance < 0 ? 0 : variance, eps)};
  }
}

template <class T, bool kInterleaved, bool kCentered, class Store>
HWY_INLINE void normalize_with(const Channels channels, const HeadRun run, const PlanarWeights weights,
                               const HeadStatistics* statistics, const Store& store_block) {
  for (int head = 0; head < run.count; ++head) {
    const T* in = run.input<T>(head);
    const float* gain = weights.from(head).gain;
    const HeadStatistics of_head = statistics[head];
    for_blocks<kInterleaved>(channels, [&](auto block) ROPEKIT_INLINE_LAMBDA {
      block.template fetch<Into::l2>(in, run.in_ahead);
      const auto n = normalized<kCentered>(block, block.read(in), of_head);
      const auto gains = block.read_planar(gain);
      const auto y = kCentered ? mul_add(n, gains, block.read_planar(weights.bias)) : n * gains;
      store_block(block, block.turn(y, run.angles), head);
    });
  }
}

template <class T, bool kInterleaved, bool kCentered>
void normalize(const Spec& spec, const HeadRun& given, const PlanarWeights& weights,
               const HeadStatistics* statistics, Stores stores, float* unrounded) {
  const Channels channels = Channels::of(spec);
  const HeadRun run = given;  // Stores cannot alias a copy.
  const auto walk = [&](const auto& store_block) ROPEKIT_INLINE_LAMBDA {
    normalize_with<T, kInterleaved, kCentered>(channels, run, weights, statistics, store_block);
  };
  if (stores == Stores::output) {
    return walk([&](auto block, auto y, int head)
                    ROPEKIT_INLINE_LAMBDA { block.write(y, run.output<T>(head)); });
  }
  walk([&](auto block, auto y, int head) ROPEKIT_INLINE_LAMBDA {
    if (stores == Stores::output_and_unrounded) block.write(y, run.output<T>(head));
    block.write(y, unrounded + head * channels.head_dim);
  });
}

template <class T, bool kInterleaved>
void copy_planar(const Spec& spec, const void* from, float offset, int heads, float* to) {
  const Channels channels = Channels::of(spec);
  const int count = heads * spec.head_dim;
  for (int first = 0; first < count; first += channels.head_dim) {
    for_blocks<kInterleaved>(channels, [&](auto block) ROPEKIT_INLINE_LAMBDA {
      block.write_planar(block.read(static_cast<const T*>(from) + first), to + first);
    });
  }
  // Adding a negative zero changes nothing, not even the sign of a zero.
  for_lanes(0, count, [to, added = offset == 0 ? -0.0F : offset](auto d, int i) ROPEKIT_INLINE_LAMBDA {
    store(d, plain_nan(d, load(d, to + i) + splat(d, added)), to + i);
  });
}

PlanarLoops pick_planar_loops(DType dtype, bool interleaved, const Norm& norm) {
  return with_norm_variant(
      dtype, interleaved, norm, []<class T, class Pairing, class Kind>(T, Pairing, Kind) {
        if constexpr (Kind::value == NormKind::rms_after_rotation) {
          return PlanarLoops{squares_of_heads<T>, measure_rotated<T, Pairing::value>, nullptr};
        } else if constexpr (Kind::value == NormKind::layer) {
          return PlanarLoops{squares_of_heads<T>, measure_centered<T>, normalize<T, Pairing::value, true>};
        } else {
          return PlanarLoops{squares_of_heads<T>, measure_rms<T>, normalize<T, Pairing::value, false>};
        }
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

PlanarLoops planar_loops(ropekit_simd simd, DType dtype, bool interleaved, const Norm& norm) {
  return ROPEKIT_FOR_TARGET(simd, pick_planar_loops)(dtype, interleaved, norm);
}

PlanarCopy planar_copy(ropekit_simd simd, DType dtype, bool interleaved) {
  return ROPEKIT_FOR_TARGET(simd, pick_planar_copy)(dtype, interleaved);
}

}  // namespace ropekit::detail::simd
#endif
