// How the backward pass is laid out on a GPU. A plan depends on the problem alone, so the order of every sum
// is the same on every device, and the scratch can be sized with no device at hand.
//
// A block walks every `blocks`-th token of one operand, and keeps running sums for the gradients of the
// weight and the bias. It leaves them in the scratch as rows, which a second launch adds up.
#pragma once

#include <cstddef>

#include "kernels/rotate/call.hpp"

namespace ropekit::detail::gpu {

inline constexpr int kBackwardHeads = 2;  // The heads whose shares a thread of the vector kernel holds.
inline constexpr int kMaxBackwardWarps = 8;

// Where one gradient's rows lie in the scratch.
struct PartialSums {
  int64_t first;  // It counts floats, and is -1 if the gradient is not wanted.
  int32_t rows;
  int32_t channels;
};

struct BackwardPlan {
  bool vectors;  // Whether the vector kernel takes the call. The scalar one takes any.
  int32_t team_size;
  int32_t teams;  // In a warp.
  int32_t warps;
  int32_t blocks;          // For each operand.
  PartialSums sums[2][2];  // For Q and K: the weight's, then the bias's.
  size_t scratch_bytes;
};

BackwardPlan plan_backward(const Spec& spec, const BackwardProblem& problem);

}  // namespace ropekit::detail::gpu
