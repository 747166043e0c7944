#include "host/model/mrope.hpp"

#include "host/refusal.hpp"
#include "ropekit/detail/spec.hpp"

namespace ropekit::detail {

int checked_section_sum(std::span<const int32_t> sections) {
  if (sections.empty() || sections.size() > ROPEKIT_MAX_AXES) {
    refuse("mrope_section has ", sections.size(), " entries, but must have from 1 to ", ROPEKIT_MAX_AXES);
  }
  int64_t sum = 0;
  for (const int32_t section : sections) {
    if (section < 0) refuse("mrope_section holds ", section, ", but its entries cannot be negative");
    sum += section;
  }
  if (sum < 1 || sum > kMaxPairs)
    refuse("mrope_section adds up to ", sum, ", but the sum must be from 1 to ", kMaxPairs);
  return static_cast<int>(sum);
}

std::vector<int32_t> lay_out_axes(AxisLayout layout, std::span<const int32_t> sections, int pairs) {
  std::vector<int32_t> pair_axis;
  if (layout == AxisLayout::alternating) {
    for (int i = 0; i < pairs; ++i) pair_axis.push_back(i % 2);
    return pair_axis;
  }
  const int sum = checked_section_sum(sections);
  const auto axes = static_cast<int>(sections.size());
  if (layout != AxisLayout::interleaved && sum != pairs) {
    refuse("mrope_section adds up to ", sum, ", but rotary_dim ", 2 * pairs, " has ", pairs, " pairs");
  }
  if (layout == AxisLayout::interleaved) {
    for (int i = 0; i < pairs; ++i) pair_axis.push_back(i / axes < sections[i % axes] ? i % axes : 0);
  } else if (layout == AxisLayout::time_last || layout == AxisLayout::time_listed_first) {
    // The middle entry is the height or the width, in either order of the sections.
    if (axes != 3 || sections[layout == AxisLayout::time_last ? 0 : 2] != sections[1])
      refuse("mrope_section must have three entries, with height and width equal, since they alternate");
    for (int i = 0; i < pairs; ++i) pair_axis.push_back(i < 2 * sections[1] ? 1 + i % 2 : 0);
  } else {
    for (int axis = 0; axis < axes; ++axis) pair_axis.insert(pair_axis.end(), sections[axis], axis);
  }
  return pair_axis;
}

}  // namespace ropekit::detail
