#include "host/simd/highway.hpp"
#include "host/simd/rotate/loops.hpp"
#include "ropekit/detail/rotate/token_scale.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "host/simd/rotate/element_loops.cpp"
#include <hwy/foreach_target.h>

#include "host/simd/access-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ropekit::detail::simd::HWY_NAMESPACE {
namespace {

template <class T>
void widen(const void* from, int64_t stride, float* to, int count, float times) {
  const T* first = static_cast<const T*>(from);
  const auto finish = [=](auto d, auto values, int i)
                          ROPEKIT_INLINE_LAMBDA { store(d, plain_nan(d, values * splat(d, times)), to + i); };
  const int64_t step = stride / int64_t{sizeof(T)};
  if (step == 1)
    return for_lanes(0, count,
                     [&](auto d, int i) ROPEKIT_INLINE_LAMBDA { finish(d, load(d, first + i), i); });
  // Models often hold each cosine twice. Nothing may follow the last one, so it is read alone.
  const int paired = step == 2 ? count - 1 : 0;
  for_lanes(0, paired, [&](auto d, int i) ROPEKIT_INLINE_LAMBDA {
    Floats<decltype(d)> even, odd;
    load_even_odd(d, first + 2 * i, even, odd);
    finish(d, even, i);
  });
  for (int i = paired; i < count; ++i) finish(One(), load(One(), first + i * step), i);
}

template <class T>
void narrow(const float* from, void* to, int count) {
  for_lanes(0, count, [&](auto d, int i) ROPEKIT_INLINE_LAMBDA {
    store(d, load(d, from + i), static_cast<T*>(to) + i);
  });
}

// Magnitudes have the order of their bits, where a NaN comes above infinity.
template <class T>
float largest(const void* from, int count) {
  const T* values = static_cast<const T*>(from);
  int32_t most = 0;
  int i = 0;
#if ROPEKIT_VECTORS
  const hn::RebindToSigned<Full> di;
  auto lanes = hn::Zero(di);
  for (; i + 2 * kLanes <= count; i += 2 * kLanes) {
    Floats<Full> x, y;
    load_pairs<std::is_same_v<T, BF16>>(Full(), values + i, 0, kLanes, x, y);  // Whichever order is cheaper.
    lanes = hn::Max(lanes, hn::Max(hn::BitCast(di, hn::Abs(x)), hn::BitCast(di, hn::Abs(y))));
  }
  most = hn::GetLane(hn::MaxOfLanes(di, lanes));
#endif
  for (; i < count; ++i) most = greater(most, bit_cast<int32_t>(std::abs(load(One(), values + i))));
  return bit_cast<float>(most);
}

template <class T, class Code>
void quantize(const void* from, void* to, int count, float scale) {
  for_lanes(0, count, [&](auto d, int i) ROPEKIT_INLINE_LAMBDA {
    store(d, load(d, static_cast<const T*>(from) + i) / splat(d, scale), static_cast<Code*>(to) + i);
  });
}

uint32_t whole_squares(const float* from, int count, float scale, DType codes) {
  uint32_t sum = 0;
  for (int i = 0; i < count; ++i) sum += whole_square(from[i] / scale, codes);
  return sum;
}

ElementLoops pick_element_loops(DType dtype) {
  if (is_quantized(dtype))
    return with_quantized_type(dtype, []<class T>(T) { return ElementLoops{widen<T>, nullptr}; });
  return with_float_type(dtype, []<class T>(T) { return ElementLoops{widen<T>, narrow<T>}; });
}

QuantizeLoops pick_quantize_loops(DType from, DType to) {
  return with_float_type(from, [to]<class T>(T) {
    return with_quantized_type(to, []<class Code>(Code) {
      return QuantizeLoops{largest<T>, quantize<T, Code>, whole_squares};
    });
  });
}

}  // namespace
}  // namespace ropekit::detail::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ropekit::detail::simd {

ElementLoops element_loops(ropekit_simd simd, DType dtype) {
  return ROPEKIT_FOR_TARGET(simd, pick_element_loops)(dtype);
}

QuantizeLoops quantize_loops(ropekit_simd simd, DType from, DType to) {
  return ROPEKIT_FOR_TARGET(simd, pick_quantize_loops)(from, to);
}

}  // namespace ropekit::detail::simd
#endif
