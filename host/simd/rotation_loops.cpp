#include "host/simd/highway.hpp"
#include "host/simd/loops.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "host/simd/rotation_loops.cpp"
#include <hwy/foreach_target.h>

#include "host/simd/angles-inl.hpp"
#include "host/simd/slices-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ropekit::detail::simd::HWY_NAMESPACE {
namespace {

template <class T, bool kInterleaved>
void rotate(const Spec& spec, const HeadRun& run) {
  const auto turn_of = [angles = run.angles, step = run.angle_step, pairs = spec.pairs](
                           auto d, int head) ROPEKIT_INLINE_LAMBDA {
    const float* cos = angles + head * step;
    return [d, cos, sin = cos + pairs](int64_t i, auto& x, auto& y)
               ROPEKIT_INLINE_LAMBDA { rotate_lanes(x, y, load(d, cos + i), load(d, sin + i)); };
  };
  walk_pairs<T, kInterleaved, Stores::output>(spec, run, turn_of);
}

#if ROPEKIT_VECTORS
// Parting neighbours takes several shuffles. So they stay together, with (c, c) and (-s, s) for each pair,
// and a single swap brings each channel its partner.
void arrange_for_neighbours(const float* angles, float* arranged, int pairs) {
  for_lanes(0, pairs, [&](auto d, int i) ROPEKIT_INLINE_LAMBDA {
    const auto cos = load(d, angles + i), sin = load(d, angles + pairs + i);
    store_even_odd(d, cos, cos, arranged + 2 * i);
    store_even_odd(d, sin * splat(d, -1), sin, arranged + 2 * (pairs + i));
  });
}

template <class T>
void rotate_neighbours(const Spec& spec, const HeadRun& run) {
  const auto for_head = [angles = run.angles, step = run.angle_step, pairs = spec.pairs](
                            auto d, int head, const T* in, T* out) ROPEKIT_INLINE_LAMBDA {
    const float* cos = angles + head * step;
    return [=, sin = cos + 2 * pairs](int64_t i) ROPEKIT_INLINE_LAMBDA {
      const int64_t first = 2 * i, second = first + kLanesOf<decltype(d)>;
      const auto a = load(d, in + first), b = load(d, in + second);
      auto a_partner = b, b_partner = a;
      if constexpr (kLanesOf < decltype(d) >> 1) {
        a_partner = hn::Reverse2(d, a);
        b_partner = hn::Reverse2(d, b);
      }
      store(d, mul_add(a_partner, load(d, sin + first), a * load(d, cos + first)), out + first);
      store(d, mul_add(b_partner, load(d, sin + second), b * load(d, cos + second)), out + second);
    };
  };
  walk_blocks<T, 1>(spec, run, for_head);
}
#endif

template <class T>
RotationLoops interleaved_loops() {
#if ROPEKIT_VECTORS
  if constexpr (!std::is_same_v<T, BF16>) {
    return {write_angles, arrange_for_neighbours, rotate_neighbours<T>};
  } else
#endif
  {
    return {write_angles, nullptr, rotate<T, true>};
  }
}

RotationLoops pick_rotation_loops(DType dtype, bool interleaved) {
  return with_element_type(dtype, [interleaved]<class T>(T) {
    if (interleaved) return interleaved_loops<T>();
    return RotationLoops{write_angles, kEvenThenOdd<T, false> ? arrange_even_then_odd : nullptr,
                         rotate<T, false>};
  });
}

}  // namespace
}  // namespace ropekit::detail::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ropekit::detail::simd {

RotationLoops rotation_loops(ropekit_simd simd, DType dtype, bool interleaved) {
  return ROPEKIT_FOR_TARGET(simd, pick_rotation_loops)(dtype, interleaved);
}

}  // namespace ropekit::detail::simd
#endif
