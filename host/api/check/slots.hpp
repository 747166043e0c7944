// Checks of the slots that say where in a paged cache each token lies.
#pragma once

#include "host/api/check/activation.hpp"

namespace ropekit::detail {

// Views [count] or [batch, seq] slots as one list.
Paging checked_paging(const Argument& slots, int64_t blocks, int64_t block_size);

// Refuses slots that do not go with these tokens, or that would drop some of them by what looks like a
// mistake.
void check_slots_cover(const Argument& slots, const Tokens& tokens);

// Refuses a slot that is past the cache, or repeated. The slots must be in host memory.
void check_slot_values(const Paging& paging);

}  // namespace ropekit::detail
