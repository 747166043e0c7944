#include "host/reference/number.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "ropekit/detail/dtypes.hpp"

namespace ropekit::detail::reference {
namespace {

// A code is a sign bit and then a magnitude, which counts the representable values up from zero.
struct Format {
  int mantissa_bits;
  int min_exponent;
  int sign;
  int largest_finite;
  int overflow;
};

Format format_of(DType dtype) {
  switch (dtype) {
    case DType::f16: return {10, -14, 0x8000, 0x7BFF, 0x7C00};
    case DType::bf16: return {7, -126, 0x8000, 0x7F7F, 0x7F80};
    case DType::f8_e4m3: return {3, -6, 0x80, 0x7E, 0x7E};
    case DType::f8_e5m2: return {2, -14, 0x80, 0x7B, 0x7B};
    case DType::f4_e2m1: return {1, 0, 0x8, 0x7, 0x7};
    case DType::f8_e8m0:
    case DType::u8:
    case DType::f32:
    case DType::f64:
    case DType::i8:
    case DType::i32:
    case DType::i64: break;
  }
  unreachable();
}

Real decode(const Format& format, int code) {
  const int magnitude = code & (format.sign - 1);
  if (magnitude > format.largest_finite &&
      (magnitude == format.sign - 1 || magnitude > format.largest_finite + 1)) {
    return std::numeric_limits<Real>::quiet_NaN();
  }
  const int binades = std::max((magnitude >> format.mantissa_bits) - 1, 0);
  const int ulps = magnitude - (binades << format.mantissa_bits);
  const Real value =
      magnitude > format.largest_finite
          ? std::numeric_limits<Real>::infinity()
          : std::ldexp(static_cast<double>(ulps), format.min_exponent + binades - format.mantissa_bits);
  return (code & format.sign) != 0 ? -value : value;
}

int encode(const Format& format, Real value) {
  if (std::isnan(value)) return format.sign - 1;
  const int sign = std::signbit(value) ? format.sign : 0;
  if (std::isinf(value)) return sign | format.overflow;
  const int exponent = std::max(std::ilogb(value), format.min_exponent);
  const auto ulps =
      static_cast<int>(std::lrint(std::ldexp(std::abs(value), format.mantissa_bits - exponent)));
  return sign | std::min(((exponent - format.min_exponent) << format.mantissa_bits) + ulps, format.overflow);
}

}  // namespace

Complex turn(int64_t position, double frequency) {
  // The whole product would be rounded. That of 32 bits of the position and 27 of the frequency is not.
  int exponent = 0;
  const double high = std::trunc(std::ldexp(std::frexp(frequency, &exponent), 26));
  const double head = std::ldexp(high, exponent - 26);
  const auto by = [&](int64_t part) {
    const Real first = static_cast<Real>(part) * head;
    const Real second = static_cast<Real>(part) * (frequency - head);
    return Complex(std::cos(first), std::sin(first)) * Complex(std::cos(second), std::sin(second));
  };
  const int64_t low = position % (int64_t{1} << 32);
  return low == position ? by(low) : by(low) * by(position - low);
}

Real load(const void* data, DType dtype, int64_t index) {
  switch (dtype) {
    case DType::f8_e4m3:
    case DType::f8_e5m2: return decode(format_of(dtype), static_cast<const uint8_t*>(data)[index]);
    case DType::f16:
    case DType::bf16: return decode(format_of(dtype), static_cast<const uint16_t*>(data)[index]);
    case DType::f32: return static_cast<const float*>(data)[index];
    case DType::f64: return static_cast<const double*>(data)[index];
    case DType::i8: return static_cast<const int8_t*>(data)[index];
    case DType::u8: return static_cast<const uint8_t*>(data)[index];
    case DType::f4_e2m1:
      return decode(format_of(dtype), static_cast<const uint8_t*>(data)[index / 2] >> index % 2 * 4 & 15);
    case DType::f8_e8m0: {
      const int byte = static_cast<const uint8_t*>(data)[index];
      return byte == 255 ? NAN : std::ldexp(Real{1}, byte - 127);
    }
    case DType::i32:
    case DType::i64: break;
  }
  unreachable();
}

void store(void* data, DType dtype, int64_t index, Real value) {
  const auto put = [&](auto element) { static_cast<decltype(element)*>(data)[index] = element; };
  switch (dtype) {
    case DType::f8_e4m3:
    case DType::f8_e5m2: return put(static_cast<uint8_t>(encode(format_of(dtype), value)));
    case DType::f16:
    case DType::bf16: return put(static_cast<uint16_t>(encode(format_of(dtype), value)));
    case DType::f32: return put(static_cast<float>(value));
    case DType::f64: return put(static_cast<double>(value));
    case DType::i8: return put(static_cast<int8_t>(std::lrint(value)));
    case DType::u8: return put(static_cast<uint8_t>(value));
    case DType::f8_e8m0: return put(static_cast<uint8_t>(std::isnan(value) ? 255 : std::ilogb(value) + 127));
    case DType::f4_e2m1: {
      uint8_t& both = static_cast<uint8_t*>(data)[index / 2];
      const int code = encode(format_of(dtype), value);
      both = static_cast<uint8_t>(index % 2 == 0 ? (both & 0xF0) | code : (both & 0x0F) | code << 4);
      return;
    }
    case DType::i32:
    case DType::i64: break;
  }
  unreachable();
}

}  // namespace ropekit::detail::reference
