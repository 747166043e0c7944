// From a dtype to its element type. The switches name every dtype, so a new one fails to compile here.
#pragma once

#include <cstdlib>

#include "ropekit/cpp/tensor.hpp"
#include "ropekit/detail/minifloat.hpp"
#include "ropekit/detail/portable.hpp"

namespace ropekit::detail {

// Marks a case that the argument checks have ruled out.
[[noreturn]] ROPEKIT_HD void unreachable() {
#ifdef __CUDA_ARCH__
  __builtin_unreachable();
#else
  std::abort();
#endif
}

// Calls `function` with a value of the element type of f32, f16 or bf16. Each back end has its own 16-bit
// types, and passes them as `Half` and `Bfloat`.
ROPEKIT_CALLS_HOST_OR_DEVICE
template <class Half, class Bfloat, class Function>
ROPEKIT_HD auto with_float_among(DType dtype, const Function& function) {
  switch (dtype) {
    case DType::f32: return function(float{});
    case DType::f16: return function(Half{});
    case DType::bf16: return function(Bfloat{});
    case DType::f8_e4m3:
    case DType::f8_e5m2:
    case DType::i8:
    case DType::i32:
    case DType::i64:
    case DType::u8:
    case DType::f4_e2m1:
    case DType::f8_e8m0:
    case DType::f64: break;
  }
  unreachable();
}

// The same for the two FP8 dtypes.
ROPEKIT_CALLS_HOST_OR_DEVICE
template <class Function>
ROPEKIT_HD auto with_fp8_type(DType dtype, const Function& function) {
  switch (dtype) {
    case DType::f8_e4m3: return function(E4M3{});
    case DType::f8_e5m2: return function(E5M2{});
    case DType::f32:
    case DType::f16:
    case DType::bf16:
    case DType::i8:
    case DType::i32:
    case DType::i64:
    case DType::u8:
    case DType::f4_e2m1:
    case DType::f8_e8m0:
    case DType::f64: break;
  }
  unreachable();
}

// The same for every dtype of one byte that a scale goes with.
ROPEKIT_CALLS_HOST_OR_DEVICE
template <class Function>
ROPEKIT_HD auto with_quantized_type(DType dtype, const Function& function) {
  return dtype == DType::i8 ? function(I8{}) : with_fp8_type(dtype, function);
}

ROPEKIT_HD bool is_fp8(DType dtype) {
  switch (dtype) {
    case DType::f8_e4m3:
    case DType::f8_e5m2: return true;
    case DType::f32:
    case DType::f16:
    case DType::bf16:
    case DType::i8:
    case DType::i32:
    case DType::i64:
    case DType::u8:
    case DType::f4_e2m1:
    case DType::f8_e8m0:
    case DType::f64: break;
  }
  return false;
}

ROPEKIT_HD bool is_quantized(DType dtype) {
  return dtype == DType::i8 || dtype == DType::f4_e2m1 || is_fp8(dtype);
}

// The bytes that neighbouring codes take. There must be an even number of four-bit ones.
ROPEKIT_HD int code_bytes(int count, DType dtype) { return dtype == DType::f4_e2m1 ? count / 2 : count; }

// The same for any dtype.
inline int bytes_of(int count, DType dtype) { return code_bytes(count, dtype) * size_of(dtype); }

}  // namespace ropekit::detail
