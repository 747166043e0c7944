// The arithmetic of the norms. Each kernel has its own way to add a head's squares across threads.
#pragma once

#include "kernels/rotate/team.cuh"
#include "kernels/vector.cuh"
#include "ropekit/detail/rotate/problem.hpp"

namespace ropekit::detail::gpu {

template <int kCount>
__device__ __forceinline__ float sum_of_squares(const float* values) {
  float sum = 0;
  ROPEKIT_UNROLL
  for (int i = 0; i < kCount; ++i) sum = multiply_add(values[i], values[i], sum);
  return sum;
}

// Squares that have overflowed give NaN, since a scale of 0 would pass for a result.
__device__ __forceinline__ float inverse_rms(float squares, float one_over_channels, float eps) {
  return inverse_root(multiply_add(squares, one_over_channels, multiply_add(squares, 0, eps)));
}

// Reads one vector of a weight or a bias from each of `kVectors` channels. A null one reads as zeros.
template <class T, int kWidth, int kVectors>
__device__ __forceinline__ void load_per_channel(const void* data, bool f32,
                                                 const unsigned (&channels)[kVectors], float* values) {
  const auto load = [&](auto element) {
    using Values = Vector<decltype(element), kWidth>;
    Values packed[kVectors] = {};
    ROPEKIT_UNROLL
    for (int i = 0; i < kVectors; ++i) {
      if (f32 || data != nullptr)
        packed[i] = Values::load(static_cast<const decltype(element)*>(data) + channels[i]);
    }
    ROPEKIT_UNROLL
    for (int i = 0; i < kVectors; ++i) packed[i].widen_to(values + i * kWidth);
  };
  f32 ? load(float{}) : load(T{});
}

template <class T, int kWidth, int kVectors>
__device__ __forceinline__ void load_weights(const Norm& norm, const unsigned (&channels)[kVectors],
                                             float* weights) {
  load_per_channel<T, kWidth>(norm.weight, norm.f32_weight, channels, weights);
}

template <class T, int kWidth, int kVectors>
__device__ __forceinline__ void add_bias(const Norm& norm, const unsigned (&channels)[kVectors],
                                         float* values) {
  float bias[kVectors * kWidth];
  load_per_channel<T, kWidth>(norm.bias, norm.f32_bias, channels, bias);
  ROPEKIT_UNROLL
  for (int i = 0; i < kVectors * kWidth; ++i) values[i] += bias[i];
}

// Multiplies each value by `(weight + offset) * scale`. The offset is 0 or 1, so its product is exact.
template <int kCount>
__device__ __forceinline__ void apply_norm(float* values, const float* weights, float offset, float scale) {
  const float scaled_offset = multiply(offset, scale);
  ROPEKIT_UNROLL
  for (int i = 0; i < kCount; ++i)
    values[i] = multiply(values[i], multiply_add(weights[i], scale, scaled_offset));
}

}  // namespace ropekit::detail::gpu
