// The scale that a call works out for a group of channels, and where it lies. ropekit/c/pages.h has the rule.
#pragma once

#include "ropekit/detail/rotate/problem.hpp"
#include "ropekit/detail/rotate/token_scale.hpp"

namespace ropekit::detail {

// `largest` is the group's largest magnitude, or NaN if it holds one, and `quotient` is that over the largest
// code and over any given scale. Only an e4m3 scale is left to round.
ROPEKIT_HD float group_scale(float largest, float quotient, const Grouping& groups) {
  constexpr uint32_t kMantissa = 0x7FFFFF;
  const uint32_t dropped = groups.power_of_two ? kMantissa : 0;
  const uint32_t bits = (bit_cast<uint32_t>(greater(quotient, groups.smallest_scale)) + dropped) & ~dropped;
  return bit_cast<float>(largest <= FLT_MAX ? bits : +kQuietNan);
}

// Stores a scale as its dtype, and returns what it reads back as.
ROPEKIT_HD float store_scale(char* to, DType dtype, float scale) {
  if (dtype == DType::f32) return *reinterpret_cast<float*>(to) = scale;
  if (dtype == DType::f8_e4m3) return (*reinterpret_cast<E4M3*>(to) = E4M3::from(scale)).widen();
  *reinterpret_cast<uint8_t*>(to) = static_cast<uint8_t>(bit_cast<uint32_t>(scale) >> 23);
  return scale;
}

// The exponent byte of a NaN reads as infinity, which is as good.
ROPEKIT_HD float load_scale(const char* from, DType dtype) {
  if (dtype == DType::f32) return *reinterpret_cast<const float*>(from);
  if (dtype == DType::f8_e4m3) return reinterpret_cast<const E4M3*>(from)->widen();
  return bit_cast<float>(uint32_t{*reinterpret_cast<const uint8_t*>(from)} << 23);
}

ROPEKIT_HD char* scale_at(const Operand& operand, int64_t block, int64_t row, int head, int group) {
  const Grouping& groups = operand.groups;
  if (!groups.swizzled)
    return operand.token_scales.at(block, row, head) + group * (groups.scale_dtype == DType::f32 ? 4 : 1);
  const int quarter = operand.coded_channels() / groups.size / 4, within = static_cast<int>(row & 3);
  return operand.token_scales.at(block, row - within + group / quarter, head) + group % quarter * 4 + within;
}

}  // namespace ropekit::detail
