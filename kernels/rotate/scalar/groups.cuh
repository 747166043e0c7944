// How the scalar kernel reads and writes heads that have a scale for each group of channels.
#pragma once

#include "kernels/rotate/quantize.cuh"
#include "kernels/rotate/scalar/steps.cuh"
#include "ropekit/detail/rotate/group_scale.hpp"

namespace ropekit::detail::gpu {

// Where a token lies in a tensor or a cache.
struct TokenRow {
  int64_t block;
  int64_t row;
  bool exists;
};

// What is rounded to a code. A head or a group whose scale is NaN or zero is stored as zeros.
__device__ __forceinline__ float divided(float value, float scale) {
  const Quantizer quantizer(scale);
  return is_nan(scale) || scale == 0 ? 0 : quantizer.divide(quantizer.brought_in_range(value));
}

// One channel of the keys that a shift moves, times its group's scale.
__device__ __forceinline__ float read_grouped(const Operand& keys, const TokenRow& at, int head,
                                              int channel) {
  const char* data = keys.out.at(at.block, at.row, head);
  const DType dtype = keys.out.dtype;
  const int coded = keys.coded_channels();
  if (channel >= coded) return read_element(data + code_bytes(coded, dtype), DType::bf16, channel - coded);
  const float code =
      dtype == DType::f4_e2m1
          ? E2M1{static_cast<uint8_t>(static_cast<uint8_t>(data[channel / 2]) >> channel % 2 * 4)}.widen()
          : read_element(data, dtype, channel);
  const char* scale = scale_at(keys, at.block, at.row, head, channel / keys.groups.size);
  return multiply(code, load_scale(scale, keys.groups.scale_dtype));
}

// Encodes a head whose results the warp has left in `values`. Each lane takes whole groups.
__device__ __forceinline__ void write_groups(const Operand& operand, const TokenRow& at, int head,
                                             float given, const float* values) {
  const Output& to = operand.encoded();
  const Grouping& groups = operand.groups;
  char* data = to.at(at.block, at.row, head);
  const int coded = operand.coded_channels();
  ROPEKIT_NO_UNROLL
  for (int group = threadIdx.x; group * groups.size < coded; group += kWarpLanes) {
    const int first = group * groups.size, end = first + groups.size;
    float largest = 0;
    ROPEKIT_NO_UNROLL
    for (int i = first; i < end; ++i) largest = max_or_nan(largest, fabsf(values[i]));
    float quotient = LargestCode::of(to.dtype).divide(largest);
    if (groups.scale_dtype == DType::f8_e4m3) quotient = divided(quotient, given);
    const float divisor =
        multiply(given, store_scale(scale_at(operand, at.block, at.row, head, group), groups.scale_dtype,
                                    group_scale(largest, quotient, groups)));
    uint32_t nibbles = 0;
    ROPEKIT_NO_UNROLL
    for (int i = first; i < end; ++i) {
      const float value = divided(values[i], divisor);
      if (to.dtype != DType::f4_e2m1) {
        write_element(data, to.dtype, i, value);
        continue;
      }
      nibbles = nibbles >> 4 | E2M1::from(value).bits << 4;
      if (i % 2 != 0) data[i / 2] = static_cast<char>(nibbles);
    }
  }
  ROPEKIT_NO_UNROLL
  for (int i = threadIdx.x; i < groups.tail; i += kWarpLanes)
    write_element(data + code_bytes(coded, to.dtype), DType::bf16, i, values[coded + i]);
}

}  // namespace ropekit::detail::gpu
