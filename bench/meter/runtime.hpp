// What a driver asks of the meter, besides the calls of the CUDA runtime.
#pragma once

#include "ropekit/ropekit.hpp"

namespace ropekit::meter {

// Whether an allocation's bytes count as moved and in flight. Ids, tables, weights and scratch do not.
enum class Traffic { counted, set_aside };

// Memory of the metered GPU, which the host can read and write too. It is never freed.
void* allocate(size_t bytes, Traffic traffic);

// After the launches, what the kernels wrote to an allocation must be within `ulps` of `expected`, and all
// else must equal it.
void compare(const void* allocation, const void* expected, DType dtype, int ulps);

}  // namespace ropekit::meter
