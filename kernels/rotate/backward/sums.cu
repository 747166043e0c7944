// The backward pass's launches: one for the tokens, and one that adds up the rows that it leaves.
#include "kernels/intrinsics.cuh"
#include "kernels/rotate/backward/params.cuh"
#include "kernels/rotate/rotation.hpp"

namespace ropekit::detail::gpu {

struct SumsParams {
  struct Gradient {
    const float* rows;
    float* total;
    int32_t row_count;
    int32_t channels;
  } gradients[4];
};

// A column of the block's threads takes one channel, and shares out its rows.
static __global__ void __launch_bounds__(kWarpLanes* kWarpLanes)
    add_rows_kernel(const __grid_constant__ SumsParams p) {
  __shared__ float parts[kWarpLanes][kWarpLanes];
  const auto& [rows, total, row_count, channels] = p.gradients[blockIdx.y];
  const int channel = blockIdx.x * kWarpLanes + threadIdx.x;
  float sum = 0;
  const int end = channel < channels ? row_count : 0;
  for (int row = threadIdx.y; row < end; row += blockDim.y) sum += rows[int64_t{row} * channels + channel];
  parts[threadIdx.y][threadIdx.x] = sum;
  __syncthreads();
  if (threadIdx.y != 0 || channel >= channels) return;
  for (unsigned part = 1; part < blockDim.y; ++part) sum += parts[part][threadIdx.x];
  total[channel] = sum;
}

void run(const Spec& spec, const BackwardProblem& problem, const Target& target) {
  const Launcher launcher(target);
  const RotateProblem& forward = problem.forward;
  const BackwardPlan plan = plan_backward(spec, problem);
  BackwardParams params{spec,
                        PositionsAndAngles::of(spec, forward),
                        {},
                        plan,
                        static_cast<uint32_t>(forward.tokens()),
                        ShortDivisor(forward.seq),
                        forward.dtype,
                        target.fault};
  SumsParams sums{};
  int wanted = 0, most_rows = 1, most_channels = 0;
  for (const int which : {0, 1}) {
    const Operand& operand = which == 0 ? forward.q : forward.k;
    const OperandGradients& gradients = which == 0 ? problem.q : problem.k;
    const float one_over_channels = 1 / static_cast<float>(std::max(plan.sums[which][0].channels, 1));
    params.operands[which] = {
        operand.in, gradients.of_output, gradients.of_input, operand.norm, operand.heads, one_over_channels,
        {}};
    for (const int kind : {0, 1}) {
      const auto [first, rows, channels] = plan.sums[which][kind];
      if (first < 0) continue;
      params.operands[which].sums[kind] = static_cast<float*>(problem.scratch) + first;
      auto* total = reinterpret_cast<float*>((kind == 0 ? gradients.of_weight : gradients.of_bias).data);
      sums.gradients[wanted++] = {params.operands[which].sums[kind], total, operand.heads != 0 ? rows : 0,
                                  channels};
      most_rows = std::max(most_rows, rows);
      most_channels = std::max(most_channels, channels);
    }
  }
  const Grid grid{dim3(plan.blocks, 2), dim3(kWarpLanes, plan.warps)};
  if (plan.blocks != 0)
    (plan.vectors ? launch_vector_backward : launch_scalar_backward)(params, grid, launcher);
  if (most_channels == 0) return;
  const auto height = static_cast<unsigned>(std::min<int64_t>(ceil_div(most_rows, 8), kWarpLanes));
  launcher.launch(listed<add_rows_kernel>,
                  {dim3(ceil_div(most_channels, kWarpLanes), wanted), dim3(kWarpLanes, height)}, sums);
}

}  // namespace ropekit::detail::gpu
