// Checks of positions, and of the indices that are read with them.
#pragma once

#include "host/api/check/activation.hpp"

namespace ropekit::detail {

// Views the last axis of an argument as a list.
Indices list_of(const Argument& list);

// Reads `ids` as one position, or one for each axis, for every token. `heads` only serves a message.
PositionSource checked_ids(const Argument& ids, int64_t start, const Tokens& tokens, int heads,
                           const Spec& spec);

struct CheckedPositions {
  CheckedPositions(const ropekit_positions& given, const Activation& input, const Spec& spec);

  Argument ids;
  Argument offsets;
  Argument cu_seqlens;
  PositionSource source{};
};

// Sets the problem's last position, and refuses a later one if that needs no index to be read.
void limit_positions(RotateProblem& problem, int64_t last);

// Refuses a shift that is longer than any move between positions 0 and `last`. No kernel checks this.
void limit_deltas(const RotateProblem& problem, int64_t last, bool in_host_memory);

// Refuses what a kernel would report as a fault. The indices must be in host memory.
void check_index_values(const RotateProblem& problem);

}  // namespace ropekit::detail
