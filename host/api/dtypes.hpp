// The names of the dtypes, and the sets of them that arguments accept.
#pragma once

#include <cstdint>
#include <limits>
#include <optional>

#include "ropekit/cpp/tensor.hpp"

namespace ropekit::detail {

// The result is empty for a value that is no dtype.
constexpr std::optional<const char*> dtype_name(DType dtype) {
  switch (dtype) {
    case DType::f32: return "f32";
    case DType::f16: return "f16";
    case DType::bf16: return "bf16";
    case DType::f8_e4m3: return "f8_e4m3";
    case DType::f8_e5m2: return "f8_e5m2";
    case DType::i32: return "i32";
    case DType::i64: return "i64";
    case DType::f64: return "f64";
    case DType::i8: return "i8";
    case DType::u8: return "u8";
    case DType::f4_e2m1: return "f4_e2m1";
    case DType::f8_e8m0: return "f8_e8m0";
  }
  return std::nullopt;
}

// A set of dtypes, with one bit for each.
using DTypes = uint32_t;
inline constexpr int kDTypeBits = std::numeric_limits<DTypes>::digits;

constexpr DTypes only(DType dtype) { return 1U << static_cast<int>(dtype); }

// `dtype` comes from the caller, so it may be any number.
constexpr bool includes(DTypes dtypes, ropekit_dtype dtype) {
  return dtype >= 0 && dtype < kDTypeBits && (dtypes >> dtype & 1) != 0;
}

inline constexpr DTypes kFloats = only(DType::f32) | only(DType::f16) | only(DType::bf16);
inline constexpr DTypes kFp8 = only(DType::f8_e4m3) | only(DType::f8_e5m2);
inline constexpr DTypes kIntegers = only(DType::i32) | only(DType::i64);
inline constexpr DTypes kAnyDType = [] {
  DTypes all = 0;
  for (int value = 0; value < kDTypeBits; ++value) {
    if (const auto dtype = static_cast<DType>(value); dtype_name(dtype)) all |= only(dtype);
  }
  return all;
}();

}  // namespace ropekit::detail
