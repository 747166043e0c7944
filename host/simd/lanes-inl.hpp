// f32 arithmetic on a tag `d`: one of Highway's, or `One` for a plain float. Included once for each target.
#if defined(ROPEKIT_SIMD_LANES_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef ROPEKIT_SIMD_LANES_INL
#undef ROPEKIT_SIMD_LANES_INL
#else
#define ROPEKIT_SIMD_LANES_INL
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <cmath>
#include <type_traits>

#include "ropekit/detail/portable.hpp"

#undef ROPEKIT_VECTORS
#define ROPEKIT_VECTORS (HWY_TARGET != HWY_SCALAR && HWY_TARGET != HWY_EMU128)
// Goes after the parameters of a lambda that handles vectors.
#undef ROPEKIT_INLINE_LAMBDA
#define ROPEKIT_INLINE_LAMBDA HWY_ATTR __attribute__((always_inline))

HWY_BEFORE_NAMESPACE();
namespace ropekit::detail::simd::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

struct One {};

HWY_INLINE float splat(One, float value) { return value; }
HWY_INLINE float mul_add(float a, float b, float c) {
  return ROPEKIT_VECTORS ? __builtin_fmaf(a, b, c) : multiply_add(a, b, c);
}
HWY_INLINE float neg_mul_add(float a, float b, float c) { return mul_add(-a, b, c); }
HWY_INLINE float square_root(float value) { return std::sqrt(value); }
HWY_INLINE float magnitude_of(float value) { return std::abs(value); }
HWY_INLINE float not_negative(float value) { return value < 0 ? 0 : value; }
HWY_INLINE bool are_zero_or_more(float value) { return value >= 0; }
HWY_INLINE float sum_of_lanes(One, float value) { return value; }
HWY_INLINE float plain_nan(One, float value) { return std::isnan(value) ? NAN : value; }

#if ROPEKIT_VECTORS
static_assert(HWY_NATIVE_FMA);
inline constexpr int kLanes = HWY_LANES(float);

template <int kCount>
using Tag = std::conditional_t<kCount == 1, One, hn::CappedTag<float, kCount>>;

template <class D>
HWY_INLINE hn::Vec<D> splat(D d, float value) {
  return hn::Set(d, value);
}
template <class V>
HWY_INLINE V mul_add(V a, V b, V c) {
  return hn::MulAdd(a, b, c);
}
template <class V>
HWY_INLINE V neg_mul_add(V a, V b, V c) {
  return hn::NegMulAdd(a, b, c);
}
template <class V>
HWY_INLINE V square_root(V v) {
  return hn::Sqrt(v);
}
template <class V>
HWY_INLINE V magnitude_of(V v) {
  return hn::Abs(v);
}
// Keeps a NaN.
template <class V>
HWY_INLINE V not_negative(V v) {
  return hn::IfThenZeroElse(v < hn::Zero(hn::DFromV<V>()), v);
}
template <class V>
HWY_INLINE bool are_zero_or_more(V v) {
  return hn::AllTrue(hn::DFromV<V>(), v >= hn::Zero(hn::DFromV<V>()));
}
// Adds the upper half to the lower until at most four lanes are left.
template <class D>
HWY_INLINE auto fold_to_four(D d, hn::Vec<D> v) {
  if constexpr (hn::MaxLanes(d) > 4) {
    const hn::Half<D> half;
    return fold_to_four(half, hn::LowerHalf(half, v) + hn::UpperHalf(half, v));
  } else {
    return v;
  }
}
template <class D>
HWY_INLINE float sum_of_lanes(D d, hn::Vec<D> v) {
  const auto four = fold_to_four(d, v);
  return hn::GetLane(hn::SumOfLanes(hn::DFromV<std::remove_const_t<decltype(four)>>(), four));
}
// Drops a NaN's payload.
template <class D>
HWY_INLINE hn::Vec<D> plain_nan(D d, hn::Vec<D> v) {
  return hn::IfThenElse(v == v, v, hn::Set(d, NAN));  // NOLINT(misc-redundant-expression)
}
#else
inline constexpr int kLanes = 1;

template <int kCount>
using Tag = One;
#endif

using Full = Tag<kLanes>;
inline constexpr int kFewLanes = std::min(kLanes, 4);
using Few = Tag<kFewLanes>;

template <class D>
using Floats = decltype(splat(D{}, 0.0F));

template <class D>
inline constexpr int kLanesOf = sizeof(Floats<D>) / sizeof(float);

#if ROPEKIT_VECTORS
// The sum of each of `kFewLanes` vectors, by a transpose that adds as it goes.
HWY_INLINE Floats<Few> sum_each(const Floats<Full>* v) {
  const Full d;
  const hn::Repartition<double, Full> d64;
  const auto ab = hn::BitCast(d64, hn::InterleaveLower(d, v[0], v[1]) + hn::InterleaveUpper(d, v[0], v[1]));
  const auto cd = hn::BitCast(d64, hn::InterleaveLower(d, v[2], v[3]) + hn::InterleaveUpper(d, v[2], v[3]));
  const auto low = hn::BitCast(d, hn::InterleaveLower(d64, ab, cd));
  return fold_to_four(d, low + hn::BitCast(d, hn::InterleaveUpper(d64, ab, cd)));
}
#else
HWY_INLINE float sum_each(const float* v) { return v[0]; }
#endif

// Calls `body(d, i)` to cover [first, count): full vectors, then halves down to four lanes, then single
// floats. So the tail reuses the body, and nothing past the end is touched.
template <int kCount = kLanes, class Body>
HWY_INLINE void for_lanes(int first, int count, const Body& body) {
  if constexpr (kCount == kLanes || kCount == 1) {
    for (; first + kCount <= count; first += kCount) body(Tag<kCount>{}, first);
  } else if (first + kCount <= count) {
    body(Tag<kCount>{}, first);
    first += kCount;
  }
  if constexpr (kCount > 1) {
    if (first < count) for_lanes<(kCount > 4 ? kCount / 2 : 1)>(first, count, body);
  }
}

// As rotate_pair.
template <class V>
HWY_INLINE void rotate_lanes(V& x, V& y, V cos, V sin) {
  const V turned_x = neg_mul_add(y, sin, x * cos);
  y = mul_add(x, sin, y * cos);
  x = turned_x;
}

}  // namespace ropekit::detail::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
