// The usual layouts of multi-axis positions (M-RoPE), as a `pair_axis` for RopeOptions.
#pragma once

#include <cstdint>
#include <vector>

#include "ropekit/c/mrope.h"
#include "ropekit/cpp/error.hpp"

namespace ropekit {

enum class MropeLayout : ropekit_mrope_layout {
  blocks = ROPEKIT_MROPE_BLOCKS,
  interleaved = ROPEKIT_MROPE_INTERLEAVED,
};

// `sections` is a config's mrope_section: a number of pairs for each axis.
inline std::vector<int32_t> mrope_pair_axis(MropeLayout layout, const std::vector<int32_t>& sections) {
  std::vector<int32_t> pair_axis(ROPEKIT_MAX_ROTARY_DIM / 2);
  size_t count = 0;
  detail::call(ropekit_mrope_pair_axis, static_cast<ropekit_mrope_layout>(layout), sections.data(),
               sections.size(), pair_axis.data(), &count);
  pair_axis.resize(count);
  return pair_axis;
}

}  // namespace ropekit
