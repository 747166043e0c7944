#include "host/simd/highway.hpp"
#include "host/simd/loops.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "host/simd/rotation_loops.cpp"
#include <hwy/foreach_target.h>

#include "host/simd/angles-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ropekit::detail::simd::HWY_NAMESPACE {
namespace {

// bf16 unpacks cheaply only into even and odd elements. So its split halves are read two vectors at a time,
// with angles in that order too.
template <class T, bool kInterleaved>
constexpr bool kEvenThenOdd = std::is_same_v<T, BF16> && !kInterleaved && kLanes > 1;

void arrange_even_then_odd(const float* angles, float* arranged, int pairs) {
  for (const int part : {0, pairs}) {
    for_lanes(0, pairs / 2, [&](auto d, int i) ROPEKIT_INLINE_LAMBDA {
      Floats<decltype(d)> even, odd;
      load_even_odd(d, angles + part + 2 * i, even, odd);
      store(d, even, arranged + part + 2 * i);
      store(d, odd, arranged + part + 2 * i + kLanesOf<decltype(d)>);
    });
    if (pairs % 2 != 0) arranged[part + pairs - 1] = angles[part + pairs - 1];
  }
}

template <class T, bool kInterleaved>
HWY_INLINE void rotate_slice(const T* in, T* out, const float* cos, const float* sin, int pairs,
                             int64_t in_ahead, int64_t out_ahead) {
  const auto fetch = [&](auto d, int element, int vectors) ROPEKIT_INLINE_LAMBDA {
    if constexpr (kLanesOf < decltype(d) >> 1) {
      prefetch(in + element, in_ahead, vectors * kLanesOf<decltype(d)> * sizeof(T));
      prefetch(out + element, out_ahead, vectors * kLanesOf<decltype(d)> * sizeof(T));
    }
  };
  const auto in_order = [&](auto d, int i) ROPEKIT_INLINE_LAMBDA {
    fetch(d, 2 * i, 2);
    Floats<decltype(d)> x, y;
    load_pairs<kInterleaved>(d, in, i, pairs, x, y);
    rotate_lanes(x, y, load(d, cos + i), load(d, sin + i));
    store_pairs<kInterleaved>(d, x, y, out, i, pairs);
  };
  if constexpr (kEvenThenOdd<T, kInterleaved>) {
    for_lanes(0, pairs / 2, [&](auto d, int i) ROPEKIT_INLINE_LAMBDA {
      fetch(d, 4 * i, 4);
      const int even = 2 * i, odd = even + kLanesOf<decltype(d)>;
      Floats<decltype(d)> x_even, x_odd, y_even, y_odd;
      load_even_odd(d, in + even, x_even, x_odd);
      load_even_odd(d, in + pairs + even, y_even, y_odd);
      rotate_lanes(x_even, y_even, load(d, cos + even), load(d, sin + even));
      rotate_lanes(x_odd, y_odd, load(d, cos + odd), load(d, sin + odd));
      store_even_odd(d, x_even, x_odd, out + even);
      store_even_odd(d, y_even, y_odd, out + pairs + even);
    });
    if (pairs % 2 != 0) in_order(One{}, pairs - 1);
  } else {
    for_lanes(0, pairs, in_order);
  }
}

template <class T, bool kInterleaved>
void rotate(const Spec& spec, const HeadRun& given) {
  const HeadRun run = given;  // A copy that the stores cannot alias.
  const int pairs = spec.pairs;
  const int offset = spec.rotary_offset;
  for (int head = 0; head < run.count; ++head) {
    const float* cos = run.angles + head * run.angle_step;
    rotate_slice<T, kInterleaved>(reinterpret_cast<const T*>(run.in + head * run.in_step) + offset,
                                  reinterpret_cast<T*>(run.out + head * run.out_step) + offset, cos,
                                  cos + pairs, pairs, run.in_ahead, run.out_ahead);
  }
}

RotationLoops pick_rotation_loops(DType dtype, bool interleaved) {
  return with_element_type(dtype, [interleaved]<class T>(T) {
    if (interleaved) return RotationLoops{write_angles, nullptr, rotate<T, true>};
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
