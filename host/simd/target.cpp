#include "host/simd/target.hpp"

#include "host/simd/highway.hpp"

namespace ropekit::detail::simd {

// The features are those that Highway compiles each target with. Every CPU with AVX2 has F16C.
bool supported(ropekit_simd simd) noexcept {
#if HWY_ARCH_X86
  __builtin_cpu_init();
  const bool avx2 =
      __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi2");
  if (simd == ROPEKIT_SIMD_AVX2) return (HWY_TARGETS & HWY_AVX2) != 0 && avx2;
  if (simd == ROPEKIT_SIMD_AVX512) {
    return (HWY_TARGETS & HWY_AVX3) != 0 && avx2 && __builtin_cpu_supports("avx512vl") &&
           __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw");
  }
#elif HWY_ARCH_ARM_A64
  if (simd == ROPEKIT_SIMD_NEON) return (HWY_TARGETS & HWY_NEON) != 0;  // Every 64-bit Arm has it.
#endif
  return simd == ROPEKIT_SIMD_PORTABLE;
}

ropekit_simd best() noexcept {
  ropekit_simd simd = ROPEKIT_SIMD_NEON;
  while (!supported(simd)) --simd;
  return simd;
}

// Measured: it saves up to a quarter of the time on Zen 4, and costs up to a tenth on Zen 5 and on Skylake.
bool prefers_l2_prefetch() noexcept {
#if HWY_ARCH_X86
  return __builtin_cpu_is("amdfam19h");
#else
  return false;
#endif
}

const char* name(ropekit_simd simd) noexcept {
  static constexpr const char* kNames[] = {"portable", "avx2", "avx512", "neon"};
  return kNames[simd - ROPEKIT_SIMD_PORTABLE];
}

}  // namespace ropekit::detail::simd
