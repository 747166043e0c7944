// The memory's ceiling: plain passes that read and rewrite bytes, unchanged, with the widest vectors that the
// CPU has. No one loop is the fastest on every processor, so the ceiling is the best of several.
#pragma once

#include <cstdint>

namespace ropekit::bench {

struct Pass {
  int streams;      // The bytes are walked as this many equal parts in step.
  int bytes_ahead;  // How far it prefetches, if at all.
  bool into_l1;     // Otherwise it prefetches only as far as L2.
};

inline constexpr Pass kPasses[] = {{1, 0, false}, {1, 4096, true}, {1, 8192, false},
                                   {4, 0, false}, {4, 2048, true}, {4, 2048, false}};

// Walks the first `bytes` of each row.
void in_place_pass(const Pass& pass, void* data, int64_t rows, int64_t row_stride, int64_t bytes);

// Copies whole cache lines past the caches. memcpy does that only above a size of its own choosing, and can
// take twice as long below it.
void streaming_copy(void* to, const void* from, int64_t bytes);

}  // namespace ropekit::bench
