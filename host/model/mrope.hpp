#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace ropekit::detail {

// How a model deals its pairs to the time (0), height (1) and width (2) axes.
enum class AxisLayout : uint8_t {
  none,
  blocks,       // ttt...hhh...www
  interleaved,  // thwthw...ttt
  time_last,    // hwhw...ttt, with the sections given as height, width, time
};

// Refuses too many or too few sections, and sizes out of range. Returns their sum.
int checked_section_sum(std::span<const int32_t> sections);

// The axis of each pair. The interleaved layout gives the first axis whatever the others leave, so it alone
// takes sections that do not add up to `pairs`.
std::vector<int32_t> lay_out_axes(AxisLayout layout, std::span<const int32_t> sections, int pairs);

}  // namespace ropekit::detail
