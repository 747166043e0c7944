// The few operations that host and device code spell differently.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>

#ifdef __CUDACC__
#define ROPEKIT_HD __host__ __device__ __forceinline__
#define ROPEKIT_CALLS_HOST_OR_DEVICE _Pragma("nv_exec_check_disable")
#define ROPEKIT_UNROLL _Pragma("unroll")
#define ROPEKIT_NO_UNROLL _Pragma("unroll 1")
#else
#define ROPEKIT_HD inline
#define ROPEKIT_CALLS_HOST_OR_DEVICE
#define ROPEKIT_UNROLL
#define ROPEKIT_NO_UNROLL
#endif

namespace ropekit::detail {

template <class To, class From>
ROPEKIT_HD To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

// The ieee forms keep subnormals, and stay uncontracted, even in a caller's --use_fast_math build.
ROPEKIT_HD float multiply_add(float a, float b, float c) {
#ifdef __CUDA_ARCH__
  return __fmaf_ieee_rn(a, b, c);
#elif defined(__x86_64__) && !defined(__FMA__)
  // std::fma is a call here, and on an old processor a long one. A double holds the product exactly, and
  // rounding the sum twice can go wrong only halfway between two floats, which subnormals have at other bits.
  const double sum = double{a} * b + c;
  const bool is_safe = (bit_cast<uint64_t>(sum) & 0x1FFFFFFF) != 0x10000000 && std::abs(sum) >= 0x1p-126;
  return is_safe ? static_cast<float>(sum) : std::fma(a, b, c);
#else
  return std::fma(a, b, c);
#endif
}

ROPEKIT_HD float multiply(float a, float b) {
#ifdef __CUDA_ARCH__
  return __fmaf_ieee_rn(a, b, -0.0F);  // Adding -0 changes no product, not even a zero's sign.
#else
  return a * b;
#endif
}

// Hides from nvcc where a value came from. It would otherwise work the value out again at each use, or turn a
// test of one of its bits into a shift, which takes longer.
template <class Word>
ROPEKIT_HD Word opaque(Word value) {
#ifdef __CUDA_ARCH__
  asm("" : "+r"(value));
#endif
  return value;
}

template <class T>
ROPEKIT_HD T lesser(T a, T b) {
  return b < a ? b : a;
}

template <class T>
ROPEKIT_HD T greater(T a, T b) {
  return a < b ? b : a;
}

ROPEKIT_HD int64_t ceil_div(int64_t count, int64_t size) { return (count + size - 1) / size; }

}  // namespace ropekit::detail
