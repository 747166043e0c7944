// f16, FP8, FP4 and int8 conversions in integer arithmetic, for processors with no instruction for them.
#pragma once

#include <cstdint>

#include "ropekit/detail/portable.hpp"

namespace ropekit::detail {

// `kLargest` is the code that larger magnitudes become; codes above `kLastNumber` are NaN.
template <class Storage, int kMantissaBits, uint32_t kLargest, uint32_t kLastNumber>
struct Minifloat {
  using Bits = Storage;
  static constexpr int kWidth = 8 * sizeof(Bits);
  static constexpr int kDropped = 23 - kMantissaBits;
  static constexpr uint32_t kNan = (1U << (kWidth - 1)) - 1;
  static constexpr uint32_t kBias = (1U << (kWidth - 2 - kMantissaBits)) - 1;
  // The rest are the bits of f32 values.
  static constexpr uint32_t kInfinity = 0x7F800000;
  static constexpr uint32_t kRebias = (127 - kBias) << 23;
  static constexpr uint32_t kSmallestNormal = kRebias + (1U << 23);
  static constexpr uint32_t kCeiling = kRebias + (kLargest << kDropped);
  // Its ulp is the smallest subnormal, so adding it rounds to their grid.
  static constexpr uint32_t kSubnormalGrid = kSmallestNormal + (kDropped << 23);

  Bits bits;

  // Rounds to nearest, ties to even.
  static ROPEKIT_HD Minifloat from(float value) {
    const uint32_t sign = bit_cast<uint32_t>(value) >> 31 << (kWidth - 1);
    const uint32_t magnitude = bit_cast<uint32_t>(value) & 0x7FFFFFFF;
    const uint32_t held = lesser(magnitude, +kCeiling);
    const uint32_t subnormal =
        bit_cast<uint32_t>(bit_cast<float>(held) + bit_cast<float>(+kSubnormalGrid)) - kSubnormalGrid;
    const uint32_t normal =
        (held - kRebias + (1U << (kDropped - 1)) - 1 + (held >> kDropped & 1)) >> kDropped;
    const uint32_t number = sign | (held < kSmallestNormal ? subnormal : normal);
    return {static_cast<Bits>(magnitude > kInfinity ? kNan : number)};
  }

  [[nodiscard]] ROPEKIT_HD float widen() const {
    const uint32_t code = bits & kNan;
    uint32_t magnitude = kRebias + (code << kDropped);
    if (code >> kMantissaBits == 0) {
      magnitude =
          bit_cast<uint32_t>(bit_cast<float>(kSubnormalGrid + code) - bit_cast<float>(+kSubnormalGrid));
    }
    if (code == kLastNumber && kLastNumber % (1U << kMantissaBits) == 0) magnitude = kInfinity;
    if (code > kLastNumber) magnitude = kInfinity | 1U << 22;
    return bit_cast<float>(magnitude | static_cast<uint32_t>(bits) >> (kWidth - 1) << 31);
  }
};

using F16 = Minifloat<uint16_t, 10, 0x7C00, 0x7C00>;  // Overflows to infinity.
using E4M3 = Minifloat<uint8_t, 3, 0x7E, 0x7E>;       // Saturates at 448.
using E5M2 = Minifloat<uint8_t, 2, 0x7B, 0x7C>;       // Saturates at 57,344.

// An int8 code. Its scale keeps every value within 127, so nothing has to saturate.
struct I8 {
  uint8_t bits;

  // Adding this leaves the nearest integer in the low bits of the sum, with ties to even.
  static constexpr float kRounder = 0x1.8p23F;

  static ROPEKIT_HD I8 from(float value) {
    return {static_cast<uint8_t>(bit_cast<uint32_t>(value + kRounder))};
  }
  [[nodiscard]] ROPEKIT_HD float widen() const { return static_cast<int8_t>(bits); }
};

// A four-bit code: a sign, and then one of the magnitudes 0, 0.5, 1, 1.5, 2, 3, 4 and 6.
struct E2M1 {
  uint8_t bits;

  // Adding this leaves the nearest integer in the low bits of the sum, with ties to even.
  static constexpr float kRounder = 0x1p23F;

  // The code of a magnitude below 7, plus the bits of kRounder. Against the magnitude, the codes lie on three
  // straight lines, each less steep than the last, so the code is the least of the three.
  static ROPEKIT_HD uint32_t magnitude_code(float magnitude) {
    const auto line = [magnitude](float slope, float start) {
      return bit_cast<uint32_t>(multiply_add(magnitude, slope, kRounder + start));
    };
    return lesser(lesser(line(2, 0), line(1, 2)), line(0.5F, 4));
  }

  // It saturates, and the value must not be NaN.
  static ROPEKIT_HD E2M1 from(float value) {
    const uint32_t sign = bit_cast<uint32_t>(value) >> 31 << 3;
    return {static_cast<uint8_t>(sign | magnitude_code(lesser(fabsf(value), 6.0F)))};
  }

  // The bits above the lowest four are ignored.
  [[nodiscard]] ROPEKIT_HD float widen() const {
    constexpr uint32_t kTwiceEachMagnitude = 0xC8643210;
    const float magnitude = 0.5F * static_cast<float>(kTwiceEachMagnitude >> (bits & 7) * 4 & 15);
    return (bits & 8) != 0 ? -magnitude : magnitude;
  }
};

}  // namespace ropekit::detail
