// Sets Highway up, so include it before any of its headers. Only those headers are used: dispatch is ours,
// which spares users a shared library and lets each call choose its target.
#pragma once

// A target must fuse its multiply-adds. Any other CPU takes the scalar one, where we call std::fma.
#define HWY_DISABLED_TARGETS (~(HWY_AVX3 | HWY_AVX2 | HWY_NEON | HWY_SCALAR | HWY_EMU128))
#define HWY_COMPILE_ALL_ATTAINABLE
#define HWY_IS_DEBUG_BUILD 0  // Its assertions call into that library.

#include <hwy/targets.h>

#include "ropekit/c/types.h"

// The address of a per-target function of the calling namespace, for a supported target.
#define ROPEKIT_FOR_TARGET(target, function)                                                        \
  ::ropekit::detail::simd::choose(target, HWY_CHOOSE_FALLBACK(function), HWY_CHOOSE_AVX2(function), \
                                  HWY_CHOOSE_AVX3(function), HWY_CHOOSE_NEON(function))

namespace ropekit::detail::simd {

template <class Function>
Function choose(ropekit_simd simd, Function portable, decltype(portable) avx2, decltype(portable) avx512,
                decltype(portable) neon) {
  const Function functions[] = {portable, avx2, avx512, neon};
  return functions[simd - ROPEKIT_SIMD_PORTABLE];
}

}  // namespace ropekit::detail::simd
