// What the library says about itself and this machine.
#include "host/simd/target.hpp"
#include "kernels/target.hpp"
#include "ropekit/c/types.h"

using namespace ropekit::detail;

const char* ropekit_version() { return ROPEKIT_VERSION; }

const char* ropekit_dtype_name(ropekit_dtype dtype) {
  static constexpr const char* kNames[] = {"unset",   "f32", "f16", "bf16", "f8_e4m3",
                                           "f8_e5m2", "i32", "i64", "f64"};
  return dtype >= 0 && dtype <= ROPEKIT_F64 ? kNames[dtype] : "unknown";
}

const char* ropekit_simd_name(ropekit_simd simd) {
  if (simd == 0) return simd::name(simd::best());
  return simd::supported(simd) ? simd::name(simd) : nullptr;
}

int32_t ropekit_cuda_device_count() { return gpu::device_count(); }
