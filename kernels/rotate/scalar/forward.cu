// The kernel for every rotation, cache write and shift that the token kernel leaves.
#include "kernels/launch.hpp"
#include "kernels/rotate/forward.hpp"
#include "kernels/rotate/quantize.cuh"
#include "kernels/rotate/scalar/steps.cuh"
#include "ropekit/detail/rotate/token_scale.hpp"

namespace ropekit::detail::gpu {

struct ScalarParams {
  Spec spec;
  PositionsAndAngles source;
  Operand operands[3];
  Paging paging;
  DType dtype;
  bool shifts_slots;
  bool dependent_launch;
  uint32_t* fault;
};

// Where a token lies in a tensor or a cache.
struct TokenRow {
  int64_t block;
  int64_t row;
  bool exists;
};

static __device__ __forceinline__ TokenRow row_in_cache(const ScalarParams& p, int64_t token) {
  const int64_t slot = token < p.paging.count ? p.paging.slots[token] : -1;
  if (slot >= p.paging.capacity) report(p.fault, ROPEKIT_FAULT_SLOT);
  if (slot < 0 || slot >= p.paging.capacity) return {};
  return {slot / p.paging.block_size, slot % p.paging.block_size, true};
}

// What is rounded to a code. A head whose scale is NaN is stored as zeros.
static __device__ __forceinline__ float divided(float value, float scale) {
  const Quantizer quantizer(scale);
  return is_nan(scale) ? 0 : quantizer.divide(quantizer.brought_in_range(value));
}

// Stores one result. `original` is its input if nothing has changed it, whose bits a copy keeps, and null
// otherwise.
static __device__ __forceinline__ void store_result(const Output& to, char* head, int channel, float value,
                                                    const char* original) {
  if (original == nullptr || is_quantized(to.dtype)) return write_element(head, to.dtype, channel, value);
  const int size = to.dtype == DType::f32 ? 4 : 2;
  for (int byte = channel * size; byte < (channel + 1) * size; ++byte) head[byte] = original[byte];
}

static __global__ void __launch_bounds__(kScalarWarps* kWarpLanes, 1)
    scalar_forward_kernel(const __grid_constant__ ScalarParams p) {
  const Operand& operand = p.operands[blockIdx.y];
  if (operand.heads == 0) return;
  await_earlier_work(p.dependent_launch);
  const Norm& norm = operand.norm;
  const bool is_v = operand.out.data == nullptr;
  const TokenRow token{blockIdx.x / p.source.seq, blockIdx.x % p.source.seq, true};
  const TokenRow cached =
      operand.cache.data != nullptr || p.shifts_slots ? row_in_cache(p, blockIdx.x) : TokenRow{};
  const TokenRow own = p.shifts_slots ? cached : token;
  const TokenCells cells(p.spec, p.source, is_v ? Channels{operand.dim, 0, 0, false} : Channels::of(p.spec),
                         token.block, token.row, p.fault);
  if (!cells.usable || !own.exists) return;

  // The token scales belong to the cache, or in a shift to the keys themselves.
  const TokenRow scaled = p.source.shifts() ? own : cached;
  const bool has_token_scales = operand.token_scales.data != nullptr && scaled.exists;
  const auto norm_input = [&](int head, const Cell& cell, float* values) {
    cell.for_each([&](int m, int channel) {
      values[m] = read_element(operand.in.at(own.block, own.row, head), p.dtype, channel);
    });
    if (norm.order != NormOrder::before_rotation) cell.rotate(values);
  };
  const NormMeasure measure(cells, norm, operand.heads, operand.dim, norm_input);
  HeadStatistics statistics = norm.across_heads ? measure.across() : HeadStatistics{};

  for (int head = threadIdx.y; head < operand.heads; head += kScalarWarps) {
    float* const own_scale =
        has_token_scales ? reinterpret_cast<float*>(operand.token_scales.at(scaled.block, scaled.row, head))
                         : nullptr;
    if (norm.order != NormOrder::none && !norm.across_heads) statistics = measure.of_head(head);

    // With token scales, a first pass only finds the largest result.
    float largest = 0, computed_scale = 0;
    uint32_t unrounded = 0, rounded = 0;  // For `shifted_scale`.
    ROPEKIT_NO_UNROLL
    for (int pass = has_token_scales ? 0 : 1; pass < 2; ++pass) {
      cells.for_each(head, [&](const Cell& cell) {
        float values[2];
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
        if (pass == 0)
          return cell.for_each(
              [&](int m, int /*channel*/) { largest = max_or_nan(largest, fabsf(values[m])); });
        const char* original =
            cell.is_pair || norm.order != NormOrder::none ? nullptr : operand.in.at(own.block, own.row, head);
        ROPEKIT_NO_UNROLL
        for (int place = is_v ? 1 : 0; place < (operand.cache.data != nullptr && cached.exists ? 2 : 1);
             ++place) {
          const Output& to = place == 0 ? operand.out : operand.cache;
          char* data = place == 0 ? to.at(own.block, own.row, head) : to.at(cached.block, cached.row, head);
          const bool divides = is_quantized(to.dtype);
          const float scale = divides && has_token_scales ? computed_scale : to.scale_of(head);
          if (!has_token_scales && place_among_scales(scale) > place_among_scales(kLargestScale))
            return report(p.fault, ROPEKIT_FAULT_SCALE);
          cell.for_each([&](int m, int channel) {
            const float value = divides ? divided(values[m], scale) : values[m];
            store_result(to, data, channel, value, original);
            if (!has_token_scales || !p.source.shifts()) return;
            unrounded += whole_square(value, p.dtype);
            rounded += whole_square(read_element(data, p.dtype, channel), p.dtype);
          });
        }
      });
      if (pass != 0) break;
      largest = max_over_team(largest, threadIdx.x, kWarpLanes);
      computed_scale = token_scale(largest, p.source.shifts() ? p.dtype : operand.cache.dtype);
    }
    if (!has_token_scales) continue;
    unrounded = sum_over_team(unrounded, threadIdx.x, kWarpLanes);
    rounded = sum_over_team(rounded, threadIdx.x, kWarpLanes);
    if (threadIdx.x == 0)
      *own_scale =
          p.source.shifts() ? shifted_scale(*own_scale, computed_scale, unrounded, rounded) : computed_scale;
  }
}

void launch_scalar(const RotationCall& call, const Launcher& launcher) {
  const RotateProblem& problem = call.problem;
  Grid grid = line_of_blocks(problem.tokens(), dim3(kWarpLanes, kScalarWarps));
  grid.blocks.y = problem.v.heads != 0 ? 3 : 2;
  launcher.launch_dependent(listed<scalar_forward_kernel>, grid,
                            ScalarParams{call.spec,
                                         PositionsAndAngles::of(call.spec, problem),
                                         {problem.q, problem.k, problem.v},
                                         problem.paging,
                                         problem.dtype,
                                         problem.operation == Operation::shift_slots,
                                         call.dependent_launch,
                                         call.fault});
}

}  // namespace ropekit::detail::gpu
