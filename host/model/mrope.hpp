#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace ropekit::detail {

// Says which of a model's pairs follow the time (0), height (1) and width (2) axes.
enum class AxisLayout : uint8_t {
  none,
  blocks,             // ttt...hhh...www
  interleaved,        // thwthw...ttt
  time_last,          // hwhw...ttt, with the sections given as height, width, time
  time_listed_first,  // The same, with the sections given as time, height, width
  alternating,        // Two axes take turns, and there are no sections.
};

// Refuses too many or too few sections, and sizes out of range. Returns their sum.
int checked_section_sum(std::span<const int32_t> sections);

// Returns the axis of each pair. The interleaved layout gives every leftover pair to the first axis, so it is
// the only layout whose sections need not add up to `pairs`.
std::vector<int32_t> lay_out_axes(AxisLayout layout, std::span<const int32_t> sections, int pairs);

}  // namespace ropekit::detail
