#include "host/simd/highway.hpp"
#include "host/simd/rotate/loops.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "host/simd/rotate/rotation_loops.cpp"
#include <hwy/foreach_target.h>

#include "host/simd/angles-inl.hpp"
#include "host/simd/rotate/slices-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ropekit::detail::simd::HWY_NAMESPACE {
namespace {

// Arranged angles are a vector of cosines and one of sines, for each vector of pairs. Parting neighbours
// would take several shuffles. So they have (c, c) and (-s, s) for each pair, and one swap brings each
// channel its partner.
template <class B>
inline constexpr int kVectorsOfAngles = B::kNeighbours ? 4 : 2;

template <class B>
inline constexpr int kAngleFloats = kVectorsOfAngles<B>* kLanesOf<typename B::D>;

template <class B, class V>
HWY_INLINE void store_arranged(V cos, V sin, float* to) {
  const typename B::D d;
  if constexpr (B::kNeighbours) {
    store_even_odd(d, cos, cos, to);
    store_even_odd(d, sin * splat(d, -1), sin, to + 2 * B::kPairs);
  } else {
    store_pairs<false>(d, cos, sin, to, 0, kLanesOf<typename B::D>);
  }
}

template <class B>
void arrange(const float* angles, float* arranged, int pairs) {
  for_arranged_vectors<B>(angles, pairs, [=](auto cos, auto sin, int64_t vector) ROPEKIT_INLINE_LAMBDA {
    store_arranged<B>(cos, sin, arranged + vector * kAngleFloats<B>);
  });
}

// The steps are arranged once, and then serve every position.
template <class B>
void arranged_angles(const Spec& spec, std::span<const int64_t> positions, Angle gain, float* arranged) {
  const typename B::D d;
  const int pairs = spec.pairs, row = arranged_vectors<B>(pairs) * kAngleFloats<B>;
  HWY_ALIGN float halves[2 * kMaxPairs];
  for (int next = 0; next < pairs; next += kLanesOf<typename B::D>) {
    const int i = lesser(next, pairs - kLanesOf<typename B::D>);
    Floats<typename B::D> low, high;
    split_steps(d, spec, i, low, high);
    store_pairs<false>(d, low, high, halves, i, pairs);
  }
  for_arranged_vectors<B>(halves, pairs, [=](auto low, auto high, int64_t vector) ROPEKIT_INLINE_LAMBDA {
    float* to = arranged + vector * kAngleFloats<B>;
    for (const int64_t position : positions) {
      decltype(low) cos, sin;
      unit_angles(d, phases_at(d, position, low, high), cos, sin);
      store_arranged<B>(cos * splat(d, gain.cos), sin * splat(d, gain.sin), to);
      to += row;
    }
  });
}

// `angle(i)` gives the i-th vector of a token's arranged angles.
template <class B, class Angles>
HWY_INLINE void turn_block(B& block, int64_t vector, const Angles& angle) {
  if constexpr (B::kNeighbours) {
    auto x_partner = block.y[0], y_partner = block.x[0];
#if ROPEKIT_VECTORS
    if constexpr (B::kPairs > 1) {
      x_partner = hn::Reverse2(typename B::D(), block.x[0]);
      y_partner = hn::Reverse2(typename B::D(), block.y[0]);
    }
#endif
    block.x[0] = mul_add(x_partner, angle(4 * vector + 2), block.x[0] * angle(4 * vector));
    block.y[0] = mul_add(y_partner, angle(4 * vector + 3), block.y[0] * angle(4 * vector + 1));
  } else {
    HWY_UNROLL(2)
    for (int v = 0; v < B::kVectors; ++v)
      rotate_lanes(block.x[v], block.y[v], angle(2 * (vector + v)), angle(2 * (vector + v) + 1));
  }
}

// With `kHeld`, a round's heads share their angles, which stay in registers. The run is a copy, which stores
// cannot alias.
template <class B, class T, int kPairs, bool kHeld, bool kStreams = false>
HWY_NOINLINE void rotate_rounds(const Spec& spec, const HeadRun run, const Rounds rounds) {
  using D = typename B::D;
  const int64_t pairs = kPairs == kAnySize ? spec.pairs : kPairs;
  const int64_t offset = spec.rotary_offset * int64_t{sizeof(T)};
  for (int round = 0; round < rounds.count; ++round) {
    const char* in = run.in + round * rounds.in_step + offset;
    char* out = run.out + round * rounds.out_step + offset;
    const float* angles = run.angles + round * rounds.angle_step;
    constexpr int kVectors = kHeld ? arranged_vectors<B>(kPairs) * kVectorsOfAngles<B> : 1;
    Floats<D> held[kVectors];
    HWY_UNROLL(16)
    for (int i = 0; i < kVectors; ++i) held[i] = load(D(), angles + i * kLanesOf<D>);
    for (int64_t head = 0; head < run.count; ++head) {
      const auto angle = [&](int64_t i) ROPEKIT_INLINE_LAMBDA {
        return kHeld ? held[i] : load(D(), angles + head * run.angle_step + i * kLanesOf<D>);
      };
      T* to = reinterpret_cast<T*>(out + head * run.out_step);
      const T* from = reinterpret_cast<const T*>(in + head * run.in_step);
      walk_slice<B, kPairs>(
          from, kStreams ? from : to, pairs, run,
          [&](auto& block, int64_t vector) ROPEKIT_INLINE_LAMBDA { turn_block(block, vector, angle); },
          [&](const auto& block, int64_t i) ROPEKIT_INLINE_LAMBDA {
            if constexpr (kStreams) return block.stream(to, i, pairs);
            block.write(to, i, pairs);
          });
    }
  }
}

template <class B, class T, int kPairs>
void rotate(const Spec& spec, const HeadRun& run, const Rounds& rounds) {
  if constexpr (kPairs != kAnySize && kPairs % 32 == 0) {
    if (run.streams) return rotate_rounds<B, T, kPairs, false, true>(spec, run, rounds);
  }
  // Only AVX-512 has the registers to spare.
  if constexpr (kLanes == 16 && kPairs != kAnySize &&
                arranged_vectors<B>(kPairs) * kVectorsOfAngles<B> <= 16) {
    if (run.angle_step == 0) return rotate_rounds<B, T, kPairs, true>(spec, run, rounds);
  }
  rotate_rounds<B, T, kPairs, false>(spec, run, rounds);
}

template <class T, Form kForm>
RotationLoops loops_for(int pairs) {
  return with_block<kForm>(pairs, [pairs]<class B>(std::type_identity<B>) {
    RotationLoops loops{
        write_angles,       write_angles_of_phases, arrange<B>,
        arranged_angles<B>, rotate<B, T, kAnySize>, arranged_vectors<B>(pairs) * kAngleFloats<B>};
    if constexpr (kLanes == 1 && sizeof(T) == 2) {
      loops.rotate =
          portable_rotation(std::is_same_v<T, F16> ? DType::f16 : DType::bf16, kForm == Form::parted);
    } else if constexpr (kLanesOf<typename B::D> == kLanes && kLanes >= 8 && sizeof(T) > 1) {
      loops.rotate =
          with_size_among<32, 36, 40, 48, 56, 64, 128>(pairs, [](auto size) { return rotate<B, T, size()>; });
    }
    return loops;
  });
}

RotationLoops pick_rotation_loops(DType dtype, const Spec& spec) {
  return with_element_type(dtype, [&spec]<class T>(T) {
    constexpr Form kInterleavedForm =
        std::is_same_v<T, BF16> || kLanes == 1 ? Form::parted : Form::neighbours;
    return spec.interleaved ? loops_for<T, kInterleavedForm>(spec.pairs)
                            : loops_for<T, kSplitForm<T>>(spec.pairs);
  });
}

}  // namespace
}  // namespace ropekit::detail::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ropekit::detail::simd {

RotationLoops rotation_loops(ropekit_simd simd, DType dtype, const Spec& spec) {
  return ROPEKIT_FOR_TARGET(simd, pick_rotation_loops)(dtype, spec);
}

}  // namespace ropekit::detail::simd
#endif
