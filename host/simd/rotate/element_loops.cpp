#include <cstring>

#include "host/simd/highway.hpp"
#include "host/simd/rotate/loops.hpp"
#include "ropekit/detail/rotate/group_scale.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "host/simd/rotate/element_loops.cpp"
#include <hwy/foreach_target.h>

#include "host/simd/access-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ropekit::detail::simd::HWY_NAMESPACE {
namespace {

// Rounds as E2M1::from does, and stores each even channel below the odd one that follows it.
#if ROPEKIT_VECTORS
template <class D>
HWY_INLINE void store_nibbles(D d, hn::Vec<D> even, hn::Vec<D> odd, E2M1* to) {
  const hn::RebindToUnsigned<D> du;
  const auto code = [&](hn::Vec<D> value) ROPEKIT_INLINE_LAMBDA {
    const auto magnitude = hn::Min(hn::Abs(value), hn::Set(d, 6.0F));
    const auto line = [&](float slope, float start) ROPEKIT_INLINE_LAMBDA {
      return mul_add(magnitude, hn::Set(d, slope), hn::Set(d, E2M1::kRounder + start));
    };
    const auto least = hn::BitCast(du, hn::Min(hn::Min(line(2, 0), line(1, 2)), line(0.5F, 4)));
    return (least | (hn::ShiftRight<28>(hn::BitCast(du, value)) & hn::Set(du, 8))) & hn::Set(du, 15);
  };
  hn::StoreU(hn::U8FromU32(code(even) | hn::ShiftLeft<4>(code(odd))), hn::Rebind<uint8_t, D>(), &to->bits);
}
#endif

HWY_INLINE void store_nibbles(One, float even, float odd, E2M1* to) {
  to->bits = static_cast<uint8_t>(E2M1::from(even).bits | E2M1::from(odd).bits << 4);
}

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

// It is NaN if any value is. Magnitudes have the order of their bits, where a NaN comes above infinity.
template <class T>
HWY_INLINE float largest(const T* values, int count) {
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
  if (i + kLanes <= count) {
    lanes = hn::Max(lanes, hn::BitCast(di, hn::Abs(load(Full(), values + i))));
    i += kLanes;
  }
  most = hn::GetLane(hn::MaxOfLanes(di, lanes));
#endif
  for (; i < count; ++i) most = greater(most, bit_cast<int32_t>(std::abs(load(One(), values + i))));
  return bit_cast<float>(most);
}

template <class T, DType kCodes>
void find_scales(const void* from, int size, int count, const Grouping& rule, float given, float* scales) {
  for (int group = 0; group < count; ++group) {
    const float top = largest(static_cast<const T*>(from) + group * size, size);
    const float quotient = LargestCode::of(kCodes).divide(top);
    scales[group] = group_scale(top, given == 1 ? quotient : quotient / given, rule);
  }
}

template <class T, class Code>
void encode(const void* from, void* to, int size, int count, const float* divisors) {
  constexpr bool kFourBits = std::is_same_v<Code, E2M1>;
  const int bytes = kFourBits ? size / 2 : size;
  for (int group = 0; group < count; ++group) {
    const T* values = static_cast<const T*>(from) + group * size;
    Code* codes = static_cast<Code*>(to) + group * bytes;
    const float divisor = divisors[group];
    if (!(divisor > 0)) {
      std::memset(codes, 0, bytes);
      continue;
    }
    for_lanes(0, bytes, [&](auto d, int i) ROPEKIT_INLINE_LAMBDA {
      if constexpr (kFourBits) {
        Floats<decltype(d)> even, odd;
        load_even_odd(d, values + 2 * i, even, odd);
        store_nibbles(d, even / splat(d, divisor), odd / splat(d, divisor), codes + i);
      } else {
        store(d, load(d, values + i) / splat(d, divisor), codes + i);
      }
    });
  }
}

template <class T, class To>
void convert(const void* from, void* to, int size, int count, const float* /*divisors*/) {
  if constexpr (std::is_same_v<T, To>) {
    std::memcpy(to, from, sizeof(T) * size * count);
  } else {
    for_lanes(0, size * count, [&](auto d, int i) ROPEKIT_INLINE_LAMBDA {
      store(d, plain_nan(d, load(d, static_cast<const T*>(from) + i)), static_cast<To*>(to) + i);
    });
  }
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

EncodeLoops pick_encode_loops(DType from, DType to) {
  return with_float_type(from, [to]<class T>(T) {
    if (to == DType::f4_e2m1) return EncodeLoops{find_scales<T, DType::f4_e2m1>, encode<T, E2M1>, nullptr};
    if (!is_quantized(to))
      return with_float_type(to, []<class To>(To) { return EncodeLoops{nullptr, convert<T, To>, nullptr}; });
    return with_quantized_type(to, []<class Code>(Code) {
      constexpr DType kCodes = std::is_same_v<Code, I8> ? DType::i8 : DType::f8_e4m3;
      return EncodeLoops{find_scales<T, kCodes>, encode<T, Code>, whole_squares};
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

EncodeLoops encode_loops(ropekit_simd simd, DType from, DType to) {
  return ROPEKIT_FOR_TARGET(simd, pick_encode_loops)(from, to);
}

}  // namespace ropekit::detail::simd
#endif
