#include "kernels/rotate/backward/plan.hpp"

namespace ropekit::detail::gpu {
namespace {

// The warps of one operand's blocks. An H100 holds 2,112 at once, and Q and K each fill it once. It is a
// guess.
constexpr int kWarpsInAll = 2112;

// Whether one team can hold a whole head. Its first threads hold the rotary slice, and the others hold the
// plain channels, which must lie together.
bool fits_one_team(const Spec& spec, int width) {
  const bool slice_at_an_end =
      spec.rotary_offset == 0 || spec.rotary_offset + 2 * spec.pairs == spec.head_dim;
  return slice_at_an_end && (spec.pairs | spec.rotary_offset) % width == 0 &&
         spec.head_dim % (2 * width) == 0 && spec.head_dim / (2 * width) <= kWarpLanes;
}

bool backward_fits_vectors(const Spec& spec, const BackwardProblem& problem) {
  const RotateProblem& forward = problem.forward;
  const int width = kVectorBytes / size_of(forward.dtype);
  const auto fits = [&](const Operand& operand, const OperandGradients& gradients) {
    return is_aligned(operand.in, kVectorBytes) && is_aligned(operand.norm, forward.dtype, width) &&
           is_aligned(gradients.of_output, kVectorBytes) && is_aligned(gradients.of_input, kVectorBytes);
  };
  const bool one_row_a_head = !forward.table.per_head() || forward.positions.axes == 1;
  return forward.tokens() <= INT32_MAX && one_row_a_head && fits_one_team(spec, width) &&
         fits(forward.q, problem.q) && fits(forward.k, problem.k);
}

}  // namespace

BackwardPlan plan_backward(const Spec& spec, const BackwardProblem& problem) {
  const RotateProblem& forward = problem.forward;
  BackwardPlan plan{};
  plan.warps = kScalarWarps;
  if (backward_fits_vectors(spec, problem)) {
    plan.team_size = spec.head_dim * size_of(forward.dtype) / (2 * kVectorBytes);
    plan.teams = kWarpLanes / plan.team_size;
    const int64_t warps =
        ceil_div(std::max({forward.q.heads, forward.k.heads, 1}), plan.teams * kBackwardHeads);
    plan.vectors = warps <= kMaxBackwardWarps;
    if (plan.vectors) plan.warps = static_cast<int32_t>(warps);
  }
  plan.blocks = static_cast<int32_t>(std::min<int64_t>(forward.tokens(), kWarpsInAll / plan.warps));

  int64_t floats = 0;
  for (const int which : {0, 1}) {
    const Operand& operand = which == 0 ? forward.q : forward.k;
    const OperandGradients& gradients = which == 0 ? problem.q : problem.k;
    // In the scalar kernel, each warp keeps a row of its own for a weight that all heads share.
    const bool across = operand.norm.across_heads;
    const int32_t rows = plan.vectors || across ? plan.blocks : plan.blocks * plan.warps;
    const int32_t channels = across ? operand.heads * operand.dim : operand.dim;
    for (const int kind : {0, 1}) {
      const bool wanted = (kind == 0 ? gradients.of_weight : gradients.of_bias).data != nullptr;
      plan.sums[which][kind] = {wanted ? floats : -1, rows, channels};
      if (wanted) floats += ceil_div(int64_t{rows} * channels, 4) * 4;  // Each starts on 16 bytes.
    }
  }
  plan.scratch_bytes = floats * sizeof(float);
  return plan;
}

}  // namespace ropekit::detail::gpu
