// The kernel for every rotation, cache write and shift that the token kernel leaves.
#include "kernels/launch.hpp"
#include "kernels/rotate/forward.hpp"
#include "kernels/rotate/scalar/groups.cuh"

namespace ropekit::detail::gpu {

struct ScalarParams {
  Spec spec;
  PositionsAndAngles source;
  Operand operands[3];
  Paging paging;
  Heads q_factor;
  DType dtype;
  bool shifts;
  bool shifts_slots;
  bool dependent_launch;
  uint32_t* fault;
};
static_assert(sizeof(ScalarParams) <= 4096, "a kernel's parameters are limited to 4 KiB");

static __device__ __forceinline__ TokenRow row_in_cache(const ScalarParams& p, int64_t token) {
  const int64_t slot = token < p.paging.count ? p.paging.slots[token] : -1;
  if (slot >= p.paging.capacity) report(p.fault, ROPEKIT_FAULT_SLOT);
  if (slot < 0 || slot >= p.paging.capacity) return {};
  return {slot / p.paging.block_size, slot % p.paging.block_size, true};
}

static __device__ __forceinline__ int64_t stride_of(DType dtype, int64_t channel_stride) {
  return channel_stride != 0 ? channel_stride : dtype == DType::f32 ? 4 : is_quantized(dtype) ? 1 : 2;
}

// Stores one result. `original` is its input if nothing has changed it and it has this dtype, since a copy
// keeps its bits. Otherwise it is null.
static __device__ __forceinline__ void store_result(char* to, DType dtype, float value,
                                                    const char* original) {
  if (original == nullptr || is_quantized(dtype)) return write_element(to, dtype, 0, value);
  for (int byte = 0; byte < stride_of(dtype, 0); ++byte) to[byte] = original[byte];
}

static __device__ __forceinline__ bool is_usable_scale(const ScalarParams& p, float given) {
  const bool is_usable = place_among_scales(given) <= place_among_scales(kLargestScale);
  if (!is_usable) report(p.fault, ROPEKIT_FAULT_SCALE);
  return is_usable;
}

static __global__ void __launch_bounds__(kScalarWarps* kWarpLanes, 1)
    scalar_forward_kernel(const __grid_constant__ ScalarParams p) {
  const Operand& operand = p.operands[blockIdx.y];
  if (operand.heads == 0) return;
  await_earlier_work(p.dependent_launch);
  const Norm& norm = operand.norm;
  const bool is_v = blockIdx.y == 2, has_factor = blockIdx.y == 0 && p.q_factor.data != nullptr;
  const bool has_cache = operand.cache.data != nullptr;
  const TokenRow token{blockIdx.x / p.source.seq, blockIdx.x % p.source.seq, true};
  const TokenRow cached = has_cache || p.shifts_slots ? row_in_cache(p, blockIdx.x) : TokenRow{};
  const TokenRow own = p.shifts_slots ? cached : token;
  const Channels channels{operand.dim, is_v ? 0 : p.spec.pairs,
                          is_v ? 0 : p.spec.rotary_offset - operand.first_channel, p.spec.interleaved};
  const TokenCells cells(p.spec, p.source, channels, token.block, token.row, p.fault);
  if (!cells.usable || !own.exists) return;

  // Scales and strides belong to the cache, or without one to the output. In a shift that is the input too.
  const TokenRow encoded = has_cache ? cached : own;
  const bool finds_scales = operand.token_scales.data != nullptr && encoded.exists;
  const bool has_groups = finds_scales && operand.groups.size != 0,
             has_token_scales = finds_scales && !has_groups;
  const int64_t input_stride = stride_of(p.dtype, p.shifts ? operand.channel_stride : 0);
  const auto input = [&](int head, int channel) {
    return operand.in.at(own.block, own.row, head) + channel * input_stride;
  };
  const auto norm_input = [&](int head, const Cell& cell, float* values) {
    cell.for_each([&](int m, int channel) { values[m] = read_element(input(head, channel), p.dtype, 0); });
    if (norm.order != NormOrder::before_rotation) cell.rotate(values);
  };
  const NormMeasure measure(cells, norm, operand.heads, operand.dim, norm_input);
  HeadStatistics statistics = norm.across_heads ? measure.across() : HeadStatistics{};
  const auto find_results = [&](int head, const Cell& cell, float* values) {
    if (p.shifts && has_groups) {
      cell.for_each([&](int m, int channel) { values[m] = read_grouped(operand, own, head, channel); });
      return cell.rotate(values);
    }
    norm_input(head, cell, values);
    if (norm.order != NormOrder::none) {
      cell.for_each([&](int m, int channel) {
        const float bias = norm.bias != nullptr
                               ? read_element(norm.bias, norm.f32_bias ? DType::f32 : p.dtype, channel)
                               : -0.0F;
        values[m] = multiply_add(
            statistics(values[m]),
            gain_at(norm, p.dtype, channel + (norm.across_heads ? head * operand.dim : 0)), bias);
      });
      if (norm.order == NormOrder::before_rotation) cell.rotate(values);
    }
    if (!has_factor) return;
    const float factor = *reinterpret_cast<const float*>(p.q_factor.at(own.block, own.row, head));
    cell.for_each([&](int m, int /*channel*/) { values[m] = multiply(values[m], factor); });
  };

  // Groups are encoded from shared memory, since a byte or a scale may serve the cells of several lanes.
  float* const staged =
      has_groups ? reinterpret_cast<float*>(dynamic_shared()) + threadIdx.y * operand.dim : nullptr;
  const int first_place = operand.out.data == nullptr ? 1 : 0;
  const int end_place = (has_cache && cached.exists ? 2 : 1) - (has_groups ? 1 : 0);
  for (int head = threadIdx.y; head < operand.heads; head += kScalarWarps) {
    if (norm.order != NormOrder::none && !norm.across_heads) statistics = measure.of_head(head);

    // With token scales, a first pass only finds the largest result.
    float largest = 0, computed_scale = 0;
    uint32_t unrounded = 0, rounded = 0;  // For `shifted_scale`.
    ROPEKIT_NO_UNROLL
    for (int pass = has_token_scales ? 0 : 1; pass < 2; ++pass) {
      cells.for_each(head, [&](const Cell& cell) {
        float values[2];
        find_results(head, cell, values);
        if (pass == 0)
          return cell.for_each(
              [&](int m, int /*channel*/) { largest = max_or_nan(largest, fabsf(values[m])); });
        if (has_groups) cell.for_each([&](int m, int channel) { staged[channel] = values[m]; });
        const bool is_changed = cell.is_pair || norm.order != NormOrder::none || has_factor;
        ROPEKIT_NO_UNROLL
        for (int place = first_place; place < end_place; ++place) {
          const Output& to = place == 0 ? operand.out : operand.cache;
          char* data = place == 0 ? to.at(own.block, own.row, head) : to.at(cached.block, cached.row, head);
          const int64_t stride = stride_of(to.dtype, place == 0 && has_cache ? 0 : operand.channel_stride);
          const bool divides = is_quantized(to.dtype);
          const float scale = divides && has_token_scales ? computed_scale : to.scale_of(head);
          if (!has_token_scales && !is_usable_scale(p, scale)) return;
          cell.for_each([&](int m, int channel) {
            const float value = divides ? divided(values[m], scale) : values[m];
            store_result(data + channel * stride, to.dtype, value,
                         is_changed || to.dtype != p.dtype ? nullptr : input(head, channel));
            if (!has_token_scales || !p.shifts) return;
            unrounded += whole_square(value, p.dtype);
            rounded += whole_square(read_element(data + channel * stride, p.dtype, 0), p.dtype);
          });
        }
      });
      if (pass != 0) break;
      largest = max_over_team(largest, threadIdx.x, kWarpLanes);
      computed_scale =
          group_scale(largest, LargestCode::of_byte(operand.encoded().dtype).divide(largest), operand.groups);
    }
    if (has_groups) {
      __syncwarp();
      if (const float given = operand.encoded().scale_of(head); is_usable_scale(p, given))
        write_groups(operand, encoded, head, given, staged);
      __syncwarp();
    }
    if (!has_token_scales) continue;
    unrounded = sum_over_team(unrounded, threadIdx.x, kWarpLanes);
    rounded = sum_over_team(rounded, threadIdx.x, kWarpLanes);
    float& scale = *reinterpret_cast<float*>(operand.token_scales.at(encoded.block, encoded.row, head));
    if (threadIdx.x == 0)
      scale = p.shifts ? shifted_scale(scale, computed_scale, unrounded, rounded) : computed_scale;
  }
}

void launch_scalar(const RotationCall& call, const Launcher& launcher) {
  const RotateProblem& problem = call.problem;
  const auto staged = [](const Operand& operand) { return operand.groups.size != 0 ? operand.dim : 0; };
  Grid grid = line_of_blocks(problem.tokens(), dim3(kWarpLanes, kScalarWarps),
                             sizeof(float) * kScalarWarps * std::max(staged(problem.k), staged(problem.v)));
  grid.blocks.y = problem.v.heads != 0 ? 3 : 2;
  launcher.launch_dependent(listed<scalar_forward_kernel>, grid,
                            ScalarParams{call.spec,
                                         PositionsAndAngles::of(call.spec, problem),
                                         {problem.q, problem.k, problem.v},
                                         problem.paging,
                                         problem.q_factor,
                                         problem.dtype,
                                         problem.shifts(),
                                         problem.operation == Operation::shift_slots,
                                         call.dependent_launch,
                                         call.fault});
}

}  // namespace ropekit::detail::gpu
