// A call's operands as the token kernel sees them, and what each needs of it.
#pragma once

#include <array>
#include <optional>

#include "kernels/rotate/call.hpp"
#include "kernels/rotate/token/features.hpp"

namespace ropekit::detail::gpu {

// Here `out` always has the input's dtype, and `cache` is every other place for results: a paged cache, an
// FP8 output, or the keys of a shift that has slots or a quantised dtype.
struct TokenOperand : Operand {
  int pairs;   // V has none.
  int offset;  // The channel at which they start. If no others are read, the addresses start there instead.
  int ranks;   // The threads that one head keeps busy.
  Features needs;
};

struct TokenOperands {
  std::array<TokenOperand, 3> all;  // Q, K and V.
  int width;                        // The elements in a vector.
  Features needs;                   // Those of every operand, and of the angles.
};

// It has the widest vectors that the shapes and addresses allow. It is empty if there are none.
std::optional<TokenOperands> token_operands(const Spec& spec, const RotateProblem& problem);

}  // namespace ropekit::detail::gpu
