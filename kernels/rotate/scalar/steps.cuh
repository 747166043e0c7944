// What the scalar kernels share. They take any call at all, an element at a time and with run-time dtypes. A
// block works on one operand of one token, and a warp on one head. Each pass over a head reads it again, from
// the cache.
#pragma once

#include "kernels/rotate/any_angle.cuh"
#include "kernels/rotate/norm.cuh"

namespace ropekit::detail::gpu {

template <class Function>
__device__ __forceinline__ auto with_any_type(DType dtype, const Function& function) {
  return is_quantized(dtype) ? with_quantized_type(dtype, function) : with_float_type(dtype, function);
}

__device__ __forceinline__ float read_element(const void* data, DType dtype, int64_t index) {
  return with_any_type(
      dtype, [&](auto element) { return widen(static_cast<const decltype(element)*>(data)[index]); });
}

__device__ __forceinline__ void write_element(void* data, DType dtype, int index, float value) {
  with_any_type(dtype, [&](auto element) {
    static_cast<decltype(element)*>(data)[index] = narrow<decltype(element)>(value);
  });
}

__device__ __forceinline__ float gain_at(const Norm& norm, DType dtype, int index) {
  return norm.weight_offset + (norm.weight != nullptr
                                   ? read_element(norm.weight, norm.f32_weight ? DType::f32 : dtype, index)
                                   : 0);
}

// What a lane takes at a time: a pair, or one plain channel. A lane meets the same cells in every pass, so
// working in place has no hazard.
struct Cell {
  int channel[2];
  bool is_pair;
  Angle angle;

  // Calls `visit(member, channel)` for each of the cell's channels.
  template <class Visit>
  __device__ __forceinline__ void for_each(const Visit& visit) const {
    visit(0, channel[0]);
    if (is_pair) visit(1, channel[1]);
  }

  __device__ __forceinline__ void rotate(float* values, bool transposed = false) const {
    if (is_pair) rotate_pair(values[0], values[1], {angle.cos, transposed ? -angle.sin : angle.sin});
  }
};

// One token's angles, and the walk over a head's cells.
class TokenCells {
 public:
  // The whole block must build this. It passes two barriers, the first of which ends the previous token's use
  // of shared memory.
  __device__ __forceinline__ TokenCells(const Spec& spec, const PositionsAndAngles& source, Channels channels,
                                        int64_t batch, int64_t seq, uint32_t* fault)
      : spec_(spec), source_(source), channels_(channels), batch_(batch), seq_(seq) {
    __shared__ Angle angles[kMaxPairs];
    __shared__ bool token_is_usable;
    const int thread = threadIdx.y * kWarpLanes + threadIdx.x;
    __syncthreads();
    if (thread == 0) token_is_usable = channels.pairs == 0 || is_usable(source, batch, seq, fault);
    if (thread < channels.pairs && !source.per_head)
      angles[thread] = any_angle(spec, source, batch, seq, 0, thread);
    __syncthreads();
    angles_ = angles;
    usable = token_is_usable;
  }

  template <class Visit>
  __device__ __forceinline__ void for_each(int head, const Visit& visit) const {
    ROPEKIT_NO_UNROLL
    for (int i = threadIdx.x; i < channels_.head_dim - channels_.pairs; i += kWarpLanes) {
      Cell cell{{channels_.plain(i - channels_.pairs), 0}, false, {1, 0}};
      if (i < channels_.pairs)
        cell = {{channels_.x(i), channels_.y(i)}, true, source_.per_head ? own_angle(head, i) : angles_[i]};
      visit(cell);
    }
  }

  bool usable;

 private:
  [[nodiscard]] __device__ __forceinline__ Angle own_angle(int head, int pair) const {
    FixedPosition position;
    find_position_on(spec_.axis[pair], source_, batch_, seq_, position);
    return table_angle(source_, position.whole, head, pair);
  }

  const Spec& spec_;
  const PositionsAndAngles& source_;
  Channels channels_;
  int64_t batch_;
  int64_t seq_;
  const Angle* angles_;
};
static_assert(kScalarWarps * kWarpLanes >= kMaxPairs);

// A norm makes each value `(x - mean - residual) * scale`. The residual is the mean of what the first,
// rounded mean leaves, so that values far from zero keep their digits.
struct HeadStatistics {
  float mean = 0;
  float residual = 0;
  float scale = 1;

  __device__ __forceinline__ float operator()(float x) const { return multiply(x - mean - residual, scale); }
};

// Measures the norm's input, which `read(head, cell, values)` gives. For a norm across heads the whole block
// must call `across`, once for each token. Otherwise the whole warp must call `of_head`.
template <class Read>
class NormMeasure {
 public:
  __device__ __forceinline__ NormMeasure(const TokenCells& cells, const Norm& norm, int heads, int dim,
                                         const Read& read)
      : cells_(cells), norm_(norm), heads_(heads), dim_(dim), read_(read) {}

  [[nodiscard]] __device__ __forceinline__ HeadStatistics across() const {
    __shared__ float of_warp[kScalarWarps];
    float squares = 0;
    for (int head = threadIdx.y; head < heads_; head += kScalarWarps) squares += sum(head, {}, true);
    return {0, 0,
            inverse_rms(sum_over_block(squares, of_warp), __fdividef(1, static_cast<float>(heads_ * dim_)),
                        norm_.eps)};
  }

  [[nodiscard]] __device__ __forceinline__ HeadStatistics of_head(int head) const {
    const float one_over_dim = __fdividef(1, static_cast<float>(dim_));
    HeadStatistics found;
    ROPEKIT_NO_UNROLL
    for (int pass = norm_.centered ? 0 : 2; pass < 3; ++pass) {
      const float total = sum_over_warp(sum(head, found, pass == 2));
      if (pass == 0) found.mean = total * one_over_dim;
      if (pass == 1) found.residual = total * one_over_dim;
      if (pass == 2) found.scale = inverse_rms(total, one_over_dim, norm_.eps);
    }
    return found;
  }

 private:
  [[nodiscard]] __device__ __forceinline__ float sum(int head, const HeadStatistics& so_far,
                                                     bool squared) const {
    float total = 0;
    cells_.for_each(head, [&](const Cell& cell) {
      float values[2];
      read_(head, cell, values);
      cell.for_each([&](int m, int /*channel*/) {
        total = multiply_add(so_far(values[m]), squared ? so_far(values[m]) : 1, total);
      });
    });
    return total;
  }

  const TokenCells& cells_;
  const Norm& norm_;
  int heads_;
  int dim_;
  const Read& read_;
};

}  // namespace ropekit::detail::gpu
