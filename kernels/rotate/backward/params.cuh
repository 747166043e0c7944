// What both backward kernels are given. blockIdx.y chooses Q or K.
#pragma once

#include "kernels/divisor.hpp"
#include "kernels/launch.hpp"
#include "kernels/rotate/angle_source.hpp"
#include "kernels/rotate/backward/plan.hpp"

namespace ropekit::detail::gpu {

struct BackwardOperand {
  Heads in;
  Heads of_output;
  Heads of_input;
  Norm norm;
  int32_t heads;
  float one_over_channels;  // Of those that one statistic covers.
  float* sums[2];           // The rows of the weight's and the bias's gradient, or null.
};

struct BackwardParams {
  Spec spec;
  PositionsAndAngles source;
  BackwardOperand operands[2];
  BackwardPlan plan;
  uint32_t tokens;
  ShortDivisor by_seq;  // Only the vector kernel uses it.
  DType dtype;
  uint32_t* fault;
};

void launch_vector_backward(const BackwardParams& params, const Grid& grid, const Launcher& launcher);
void launch_scalar_backward(const BackwardParams& params, const Grid& grid, const Launcher& launcher);

}  // namespace ropekit::detail::gpu
