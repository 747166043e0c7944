// The element types of the host path.
#pragma once

#include <cstdint>

#include "ropekit/cpp/tensor.hpp"
#include "ropekit/detail/minifloat.hpp"

namespace ropekit::detail::simd {

struct BF16 {
  uint16_t bits;

  // A NaN must have a clear low half, or it could round to zero. That holds for one that came from bf16 or
  // from arithmetic; pass any other input through `plain_nan`.
  static BF16 from(float value) {
    const auto wide = bit_cast<uint32_t>(value);
    return {static_cast<uint16_t>((wide + 0x7FFF + (wide >> 16 & 1)) >> 16)};
  }
  [[nodiscard]] float widen() const { return bit_cast<float>(uint32_t{bits} << 16); }
};

// Calls `function` with a value of the dtype's element type: f32, f16 or bf16.
template <class Function>
auto with_float_type(DType dtype, const Function& function) {
  return dtype == DType::f32 ? function(float{}) : dtype == DType::f16 ? function(F16{}) : function(BF16{});
}

// The same, with FP8 too.
template <class Function>
auto with_element_type(DType dtype, const Function& function) {
  if (dtype == DType::f8_e4m3) return function(E4M3{});
  return dtype == DType::f8_e5m2 ? function(E5M2{}) : with_float_type(dtype, function);
}

}  // namespace ropekit::detail::simd
