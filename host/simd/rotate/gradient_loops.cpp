// With n a normalised value and d = gain * the gradient of the norm's output, the gradient of the norm's
// input is (d - mean(d) - n * mean(d * n)) * scale. An RMS norm subtracts no mean, so it lacks the term
// mean(d).
#include "host/simd/highway.hpp"
#include "host/simd/rotate/norm_loops.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "host/simd/rotate/gradient_loops.cpp"
#include <hwy/foreach_target.h>

#include "host/simd/rotate/planar-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ropekit::detail::simd::HWY_NAMESPACE {
namespace {

// One block of the heads as their norm sees it. Both passes work these values out afresh, which is cheaper
// than keeping them.
template <class T, NormKind kKind, class Block>
struct BlockAtNorm {
  using Values = typename Block::Values;
  static constexpr bool kAfter = kKind == NormKind::rms_after_rotation;

  HWY_INLINE BlockAtNorm(const GradientRun& of_run, Block of_block)
      : run(of_run),
        block(of_block),
        angles(block.read_angles(run.heads.angles)),
        shared_gain(block.read_planar(run.weights.gain)) {}

  [[nodiscard]] HWY_INLINE const T* of_output(int head) const {
    return reinterpret_cast<const T*>(run.of_output + head * run.of_output_step);
  }
  [[nodiscard]] HWY_INLINE Values gain(int head) const {
    return kKind == NormKind::rms_across_heads ? block.read_planar(run.weights.from(head).gain) : shared_gain;
  }
  // What the norm scales.
  [[nodiscard]] HWY_INLINE Values unscaled(const Statistics& statistics, int head) const {
    const Values x = block.read(run.heads.input<T>(head));
    return centered<kKind>(block, kAfter ? block.turn(x, angles) : x, statistics, head);
  }
  // The gradient of the norm's output.
  [[nodiscard]] HWY_INLINE Values gradient(int head) const {
    const Values given = block.read(of_output(head));
    return kAfter ? given : block.turn_back(given, angles);
  }

  const GradientRun& run;
  Block block;
  Values angles;
  Values shared_gain;
};

template <class T, bool kInterleaved, NormKind kKind>
void sum_gradients(const Spec& spec, const GradientRun& run, const Statistics& statistics,
                   GradientSums& sums) {
  constexpr bool kLayer = kKind == NormKind::layer, kAcrossHeads = kKind == NormKind::rms_across_heads;
  HeadSums of_d(kLayer ? run.heads.count : 0), of_dn(run.heads.count);
  for_blocks<T, kInterleaved>(
      Channels::of(spec), [=, &statistics, &of_d, &of_dn]<class Block>(Block block) ROPEKIT_INLINE_LAMBDA {
        const BlockAtNorm<T, kKind, Block> at(run, block);
        const auto add_to = [block](float* running, int start, auto values) ROPEKIT_INLINE_LAMBDA {
          if (running != nullptr)
            block.write_planar(block.read_planar(running + start) + values, running + start);
        };
        auto of_weight = block.all(0), of_bias = block.all(0);
        for (int head = 0; head < run.heads.count; ++head) {
          block.fetch(at.of_output(head), run.of_output_ahead);
          const auto gradient = at.gradient(head);
          const auto of_gain = gradient * (at.unscaled(statistics, head) * block.all(statistics.scale[head]));
          of_dn.add(block, head, of_gain, at.gain(head));
          if (kLayer) of_d.add(block, head, gradient, at.gain(head));
          if constexpr (kAcrossHeads) add_to(run.of_weight, head * run.weights.step, of_gain);
          of_weight = of_weight + of_gain;
          of_bias = of_bias + gradient;
        }
        if constexpr (!kAcrossHeads) add_to(run.of_weight, 0, of_weight);
        if constexpr (kLayer) add_to(run.of_bias, 0, of_bias);
      });
  for (int head = 0; head < run.heads.count; head += kFewLanes) {
    if constexpr (kLayer) store(Few(), of_d.totals(head), sums.of_d + head);
    store(Few(), of_dn.totals(head), sums.of_dn + head);
  }
}

template <class T, bool kInterleaved, NormKind kKind>
void write_gradients(const Spec& spec, const GradientRun& run, const Statistics& statistics,
                     const GradientSums& sums, float per_channel) {
  GradientSums less;
  for (int head = 0; head < kHeadsPerBatch; ++head) {
    less.of_d[head] = sums.of_d[head] * -per_channel;
    less.of_dn[head] = sums.of_dn[head] * -per_channel * statistics.scale[head];
  }
  for_blocks<T, kInterleaved>(
      Channels::of(spec), [=, &statistics, &less]<class Block>(Block block) ROPEKIT_INLINE_LAMBDA {
        const BlockAtNorm<T, kKind, Block> at(run, block);
        const auto matrix = block.template fold<false>(at.shared_gain, at.angles);
        for (int head = 0; head < run.heads.count; ++head) {
          block.fetch(run.heads.input<T>(head), run.heads.in_ahead);
          const auto x = at.unscaled(statistics, head), less_dn = block.all(less.of_dn[head]);
          const auto rest =
              kKind == NormKind::layer ? mul_add(x, less_dn, block.all(less.of_d[head])) : x * less_dn;
          const auto sum = at.kAfter || kKind == NormKind::rms_across_heads
                               ? mul_add(at.gradient(head), at.gain(head), rest)
                               : block.add_transposed(matrix, block.read(at.of_output(head)), rest);
          const auto result = sum * block.all(statistics.scale[head]);
          block.template write_output<T>(at.kAfter ? block.turn_back(result, at.angles) : result, run.heads,
                                         head);
        }
      });
}

GradientLoops pick_gradient_loops(DType dtype, bool interleaved, const Norm& norm) {
  return with_norm_variant(dtype, interleaved, norm,
                           []<class T, class Pairing, class Kind>(T, Pairing, Kind) {
                             return GradientLoops{sum_gradients<T, Pairing::value, Kind::value>,
                                                  write_gradients<T, Pairing::value, Kind::value>};
                           });
}

}  // namespace
}  // namespace ropekit::detail::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ropekit::detail::simd {

GradientLoops gradient_loops(ropekit_simd simd, DType dtype, bool interleaved, const Norm& norm) {
  return ROPEKIT_FOR_TARGET(simd, pick_gradient_loops)(dtype, interleaved, norm);
}

}  // namespace ropekit::detail::simd
#endif
