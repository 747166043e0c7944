// The C entry point of the M-RoPE layouts.
#include "ropekit/c/mrope.h"

#include <algorithm>

#include "host/api/entry.hpp"
#include "host/model/mrope.hpp"

using namespace ropekit::detail;

ropekit_status ropekit_mrope_pair_axis(ropekit_mrope_layout layout, const int32_t* sections,
                                       size_t section_count, int32_t* pair_axis, size_t* pair_axis_count,
                                       ropekit_error* error) {
  return guarded(error, [&] {
    if (layout != ROPEKIT_MROPE_BLOCKS && layout != ROPEKIT_MROPE_INTERLEAVED) {
      refuse("layout is ", layout, ", but must be blocks or interleaved");
    }
    if (section_count != 0) required(sections, "sections");
    required(pair_axis, "pair_axis");
    required(pair_axis_count, "pair_axis_count");
    const std::span sizes(sections, section_count);
    const auto axes =
        lay_out_axes(layout == ROPEKIT_MROPE_BLOCKS ? AxisLayout::blocks : AxisLayout::interleaved, sizes,
                     checked_section_sum(sizes));
    std::copy(axes.begin(), axes.end(), pair_axis);
    *pair_axis_count = axes.size();
  });
}
