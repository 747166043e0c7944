// How the token kernel spreads a call over threads. docs/architecture.md has a picture.
//
// A warp is cut into *teams*, and a team covers one head at a time. A thread's place in its team is its
// *rank*. Each warp takes a few heads of Q, of K or of V, and warps are numbered in that order. There are two
// layouts:
//  - At decode a block has one token. A warp's teams take a head each, and the last warps find the angles.
//  - At prefill a warp's teams take neighbouring tokens, and several heads of each.
// The grid's first axis runs over the tokens, and its second over the blocks that share a token's warps.
#pragma once

#include <iosfwd>

#include "kernels/rotate/token/instances.hpp"
#include "kernels/rotate/token/operands.hpp"

namespace ropekit::detail::gpu {

inline constexpr int kMaxTokenWarps = 16;     // In a block.
inline constexpr int kPrefillAngleWarps = 2;  // One for each run of a share's pairs.

// The widest vectors need more registers than the largest block leaves a thread.
ROPEKIT_HD constexpr int most_block_warps(int width) {
  return width == kWidestVector ? kMaxTokenWarps / 2 : kMaxTokenWarps;
}

struct WarpLayout {
  int32_t team_size;
  int32_t teams;  // In a warp. Its last few lanes may be left over.
  int32_t first_k_warp;
  int32_t first_v_warp;
  int32_t warp_heads;  // The heads of one token that a warp takes.
  int32_t data_warps;  // Those in a block that take heads.
};

struct TokenPlan {
  TokenOperands operands;
  int instance;  // An index into kInstances.
  WarpLayout layout;
  int block_warps;
  int64_t token_blocks;
  int blocks_per_token;
};

// It is empty for a call that the kernel cannot take.
std::optional<TokenPlan> plan_tokens(const RotationCall& call);

std::ostream& operator<<(std::ostream& stream, const TokenPlan& plan);

}  // namespace ropekit::detail::gpu
