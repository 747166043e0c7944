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
  // A head that is too wide for a warp is cut into pieces. Then `dim` is a piece's, and one of them rotates.
  int pieces = 1;
  int rotary_piece = 0;
  int twin_offset = 0;  // With kTwinHeads, the elements from a head's slice to that of its twin.
};

// The channels from a share's first vector to its second: in the rotary slice, or in V.
inline int share_gap(const TokenOperand& operand) {
  return operand.pairs != 0 ? operand.pairs : operand.dim / 2;
}

inline bool has_one_group(const TokenOperand& operand) {
  return operand.groups.size == 0 || operand.groups.size == operand.dim;
}

// Whether both of a share's vectors are in one group.
inline bool are_groups_joined(const TokenOperand& operand) {
  return has_one_group(operand) || operand.groups.size == 2 * share_gap(operand);
}

// The threads that cover a group.
inline int group_ranks(const TokenOperand& operand, int width) {
  return has_one_group(operand) ? operand.ranks
                                : operand.groups.size / (are_groups_joined(operand) ? 2 * width : width);
}

// Whether the plain channels are shared out as the rotary slice is, so that all the groups are alike.
inline bool is_cut_into_slices(const TokenOperand& operand) {
  return !has_one_group(operand) && operand.pairs != 0 && 2 * operand.pairs != operand.dim;
}

struct TokenOperands {
  std::array<TokenOperand, 3> all;  // Q, K and V.
  int width;                        // The elements in a vector.
  Features needs;                   // Those of every operand, and of the angles.
};

// It has the widest vectors that the shapes and addresses allow. It is empty if there are none. With
// `halved`, they are at most half of the usual 16 bytes.
std::optional<TokenOperands> token_operands(const Spec& spec, const RotateProblem& problem,
                                            bool halved = false);

}  // namespace ropekit::detail::gpu
