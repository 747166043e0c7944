// Loads and stores that convert between f32 lanes and each element type. None needs alignment.
#if defined(ROPEKIT_SIMD_ACCESS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef ROPEKIT_SIMD_ACCESS_INL
#undef ROPEKIT_SIMD_ACCESS_INL
#else
#define ROPEKIT_SIMD_ACCESS_INL
#endif

#include "host/simd/element.hpp"
#include "host/simd/lanes-inl.hpp"
#include "host/simd/prefetch.hpp"

HWY_BEFORE_NAMESPACE();
namespace ropekit::detail::simd::HWY_NAMESPACE {

#if ROPEKIT_VECTORS
template <class Lane, class D>
HWY_INLINE auto load_as(D, const void* from) {
  return hn::LoadU(hn::Rebind<Lane, D>(), static_cast<const Lane*>(from));
}

template <class T, class D>
HWY_INLINE hn::Vec<D> load_fp8(D d, const T* from) {
  // e5m2 is the upper byte of an f16. e4m3 fits one too, at 2^-8 of its value, once its NaN is moved.
  const hn::Rebind<uint16_t, D> d16;
  const auto codes = hn::PromoteTo(d16, load_as<uint8_t>(d, from));
  auto bits = hn::ShiftLeft<8>(codes);
  if constexpr (std::is_same_v<T, E4M3>) {
    const auto magnitude = codes & hn::Set(d16, T::kNan);
    bits = hn::IfThenElse(magnitude == hn::Set(d16, T::kNan), hn::Set(d16, F16::kNan),
                          (bits & hn::Set(d16, 0x8000)) | hn::ShiftLeft<7>(magnitude));
  }
  const auto value = hn::PromoteTo(d, hn::BitCast(hn::Rebind<hwy::float16_t, D>(), bits));
  return std::is_same_v<T, E4M3> ? value * hn::Set(d, 256.0F) : value;
}

// As Minifloat::from.
template <class T, class D>
HWY_INLINE void store_fp8(D d, hn::Vec<D> v, T* to) {
  const hn::RebindToSigned<D> di;
  const auto bits = hn::BitCast(di, v);
  const auto magnitude = bits & hn::Set(di, 0x7FFFFFFF);
  const auto held = hn::Min(magnitude, hn::Set(di, T::kCeiling));
  // Adding the power of two whose ulp is this binade's step rounds the value, and counts its steps.
  const auto binade = hn::Max(held & hn::Set(di, T::kInfinity), hn::Set(di, T::kSmallestNormal));
  const auto grid = binade + hn::Set(di, T::kDropped << 23);
  const auto steps = hn::BitCast(di, hn::BitCast(d, held) + hn::BitCast(d, grid)) - grid;
  const auto code = steps + hn::ShiftRight<T::kDropped>(binade - hn::Set(di, T::kSmallestNormal));
  const auto number = code | (hn::ShiftRight<24>(bits) & hn::Set(di, 0x80));
  const auto result = hn::IfThenElse(magnitude > hn::Set(di, T::kInfinity), hn::Set(di, T::kNan), number);
  const hn::Rebind<uint8_t, D> d8;
  hn::StoreU(hn::U8FromU32(hn::BitCast(hn::RebindToUnsigned<D>(), result)), d8, &to->bits);
}

// Rounds as BF16::from, on f32 values whose upper and lower halves are in separate 16-bit lanes.
template <class D16>
HWY_INLINE hn::Vec<D16> round_halves(D16 d16, hn::Vec<D16> upper, hn::Vec<D16> lower) {
  const auto one = hn::Set(d16, 1);
#if HWY_TARGET == HWY_AVX3  // With masks, this takes one instruction fewer.
  return hn::IfThenElse(hn::OrAnd(lower, upper, one) > hn::Set(d16, 0x8000), upper + one, upper);
#else
  return upper + hn::ShiftRight<15>(hn::SaturatedSub(lower, hn::AndNot(upper, one)));
#endif
}

// Interleaves the upper halves of two vectors' lanes, and also their lower halves.
template <class D, class V16>
HWY_INLINE void zip_halves(D /*d*/, hn::Vec<D> even, hn::Vec<D> odd, V16& upper, V16& lower) {
  const hn::Repartition<uint16_t, D> d16;
#if HWY_TARGET == HWY_AVX3  // A shuffle under a mask does the work of a shift and a blend.
  if constexpr (kLanesOf<D> == 16) {
    const __m512i swap = _mm512_set4_epi32(0x0D0C0F0E, 0x09080B0A, 0x05040706, 0x01000302);
    const __m512i from_even = hn::BitCast(d16, even).raw, from_odd = hn::BitCast(d16, odd).raw;
    upper.raw = _mm512_mask_shuffle_epi8(from_odd, 0x3333333333333333, from_even, swap);
    lower.raw = _mm512_mask_shuffle_epi8(from_even, 0xCCCCCCCCCCCCCCCC, from_odd, swap);
    return;
  }
#endif
  const hn::RebindToUnsigned<D> du;
  upper = hn::OddEven(hn::BitCast(d16, odd), hn::BitCast(d16, hn::ShiftRight<16>(hn::BitCast(du, even))));
  lower = hn::OddEven(hn::BitCast(d16, hn::ShiftLeft<16>(hn::BitCast(du, odd))), hn::BitCast(d16, even));
}

template <class D, class T>
HWY_INLINE hn::Vec<D> load(D d, const T* from) {
  if constexpr (std::is_same_v<T, float>) {
    return hn::LoadU(d, from);
  } else if constexpr (std::is_same_v<T, F16>) {
    return hn::PromoteTo(d, hn::BitCast(hn::Rebind<hwy::float16_t, D>(), load_as<uint16_t>(d, from)));
  } else if constexpr (std::is_same_v<T, BF16>) {
    return hn::BitCast(
        d, hn::ShiftLeft<16>(hn::PromoteTo(hn::RebindToUnsigned<D>(), load_as<uint16_t>(d, from))));
  } else if constexpr (std::is_same_v<T, I8>) {
    return hn::ConvertTo(d, hn::PromoteTo(hn::RebindToSigned<D>(), load_as<int8_t>(d, from)));
  } else {
    return load_fp8(d, from);
  }
}

// Rounds the lanes of `low`, then of `high`, into one vector of bf16.
template <class D>
HWY_INLINE auto pack_bf16([[maybe_unused]] D d, hn::Vec<D> low, hn::Vec<D> high) {
  const hn::Repartition<uint16_t, D> d16;
#if HWY_TARGET == HWY_AVX3  // Here a shuffle of 16-bit lanes is slow, so one after rounding beats two before.
  if constexpr (kLanesOf<D> == 16) {
    hn::Vec<decltype(d16)> upper, lower;
    zip_halves(d, low, high, upper, lower);
    const __m512i unzip = _mm512_set_epi16(31, 29, 27, 25, 23, 21, 19, 17, 15, 13, 11, 9, 7, 5, 3, 1, 30, 28,
                                           26, 24, 22, 20, 18, 16, 14, 12, 10, 8, 6, 4, 2, 0);
    return decltype(upper){_mm512_permutexvar_epi16(unzip, round_halves(d16, upper, lower).raw)};
  }
#endif
  const auto a = hn::BitCast(d16, low);
  const auto b = hn::BitCast(d16, high);
  return round_halves(d16, hn::ConcatOdd(d16, b, a), hn::ConcatEven(d16, b, a));
}

template <class D, class T>
HWY_INLINE void store(D d, hn::Vec<D> v, T* to) {
  const hn::Rebind<uint16_t, D> d16;
  if constexpr (std::is_same_v<T, float>) {
    hn::StoreU(v, d, to);
  } else if constexpr (std::is_same_v<T, F16>) {
    hn::StoreU(hn::BitCast(d16, hn::DemoteTo(hn::Rebind<hwy::float16_t, D>(), v)), d16, &to->bits);
  } else if constexpr (std::is_same_v<T, BF16>) {
    hn::StoreU(hn::LowerHalf(d16, pack_bf16(d, v, v)), d16, &to->bits);
  } else if constexpr (std::is_same_v<T, I8>) {
    const hn::Rebind<int8_t, D> d8;
    hn::StoreU(hn::DemoteTo(d8, hn::NearestInt(v)), d8, reinterpret_cast<int8_t*>(to));
  } else {
    store_fp8(d, v, to);
  }
}

// Two vectors' worth of elements, as the even ones and the odd ones.
template <class D, class T>
HWY_INLINE void load_even_odd(D d, const T* from, hn::Vec<D>& even, hn::Vec<D>& odd) {
  if constexpr (std::is_same_v<T, BF16>) {
    const hn::RebindToUnsigned<D> du;
    const auto both = hn::BitCast(du, hn::LoadU(hn::Repartition<uint16_t, D>(), &from->bits));
    even = hn::BitCast(d, hn::ShiftLeft<16>(both));
    odd = hn::BitCast(d, both & hn::Set(du, 0xFFFF0000));
  } else {
    const auto low = load(d, from);
    const auto high = load(d, from + kLanesOf<D>);
    even = hn::ConcatEven(d, high, low);
    odd = hn::ConcatOdd(d, high, low);
  }
}

template <class D, class T>
HWY_INLINE void store_even_odd(D d, hn::Vec<D> even, hn::Vec<D> odd, T* to) {
  if constexpr (std::is_same_v<T, BF16>) {
    const hn::Repartition<uint16_t, D> d16;
    hn::Vec<decltype(d16)> upper, lower;
    zip_halves(d, even, odd, upper, lower);
    hn::StoreU(round_halves(d16, upper, lower), d16, &to->bits);
  } else if constexpr (kLanesOf<D> == 4) {  // NEON's interleaving store would go through the stack.
    store(d, hn::InterleaveLower(d, even, odd), to);
    store(d, hn::InterleaveUpper(d, even, odd), to + 4);
  } else {
    HWY_ALIGN float zipped[2 * kLanesOf<D>];  // Stays in registers.
    hn::StoreInterleaved2(even, odd, d, zipped);
    store(d, hn::Load(d, zipped), to);
    store(d, hn::Load(d, zipped + kLanesOf<D>), to + kLanesOf<D>);
  }
}

template <class D>
HWY_INLINE void store_apart(D d, hn::Vec<D> x, hn::Vec<D> y, BF16* x_to, BF16* y_to) {
  const hn::Rebind<uint16_t, D> d16;
  const auto both = pack_bf16(d, x, y);
  hn::StoreU(hn::LowerHalf(d16, both), d16, &x_to->bits);
  hn::StoreU(hn::UpperHalf(d16, both), d16, &y_to->bits);
}
#endif

template <class Lane>
HWY_INLINE Lane load_as(One, const void* from) {
  return *static_cast<const Lane*>(from);
}

HWY_INLINE float load(One, const float* from) { return *from; }
HWY_INLINE void store(One, float value, float* to) { *to = value; }

template <class T>
HWY_INLINE float load(One, const T* from) {
  return from->widen();
}
template <class T>
HWY_INLINE void store(One, float value, T* to) {
  *to = T::from(value);
}
template <class T>
HWY_INLINE void load_even_odd(One d, const T* from, float& even, float& odd) {
  even = load(d, from);
  odd = load(d, from + 1);
}
template <class T>
HWY_INLINE void store_even_odd(One d, float even, float odd, T* to) {
  store(d, even, to);
  store(d, odd, to + 1);
}

// Copies `kCount` pairs to their place in a slice, without reading it into the caches first. They must be
// aligned on both sides, the rest of their cache lines must come next, and `hwy::FlushStream` must follow.
template <bool kInterleaved, int kCount, class T>
HWY_INLINE void stream_pairs([[maybe_unused]] const T* from, [[maybe_unused]] T* slice,
                             [[maybe_unused]] int64_t i, [[maybe_unused]] int64_t pairs) {
#if ROPEKIT_VECTORS
  constexpr size_t kBytes = (kInterleaved ? 2 : 1) * kCount * sizeof(T);
  // Each piece is what one store has just written, or the compiler could not keep it in a register.
  const hn::CappedTag<uint8_t, std::min(kBytes, kLanes * (std::is_same_v<T, BF16> ? 4 : sizeof(T)))> d8;
  const auto copy = [d8](const T* source, T* to) ROPEKIT_INLINE_LAMBDA {
    HWY_UNROLL(4)
    for (size_t at = 0; at < kBytes; at += hn::MaxLanes(d8))
      hn::Stream(hn::Load(d8, reinterpret_cast<const uint8_t*>(source) + at), d8,
                 reinterpret_cast<uint8_t*>(to) + at);
  };
  copy(from, slice + (kInterleaved ? 2 : 1) * i);
  if constexpr (!kInterleaved) copy(from + kCount, slice + pairs + i);
#endif
}

// Pairs from `i` on of a rotary slice that holds `pairs` of them, in order.
template <bool kInterleaved, class D, class T>
HWY_INLINE void load_pairs(D d, const T* slice, int64_t i, int64_t pairs, Floats<D>& x, Floats<D>& y) {
  if constexpr (kInterleaved) {
    load_even_odd(d, slice + 2 * i, x, y);
  } else {
    x = load(d, slice + i);
    y = load(d, slice + pairs + i);
  }
}

template <bool kInterleaved, class D, class T>
HWY_INLINE void store_pairs(D d, Floats<D> x, Floats<D> y, T* slice, int64_t i, int64_t pairs) {
  if constexpr (kInterleaved) {
    store_even_odd(d, x, y, slice + 2 * i);
  } else if constexpr (std::is_same_v<T, BF16> && kLanesOf<D> > 1 && kLanesOf<D> <= kLanes) {
    store_apart(d, x, y, slice + i, slice + pairs + i);
  } else {
    store(d, x, slice + i);
    store(d, y, slice + pairs + i);
  }
}

}  // namespace ropekit::detail::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
