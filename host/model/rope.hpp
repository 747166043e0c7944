#pragma once

#include <cstdint>
#include <vector>

#include "ropekit/c/rope.h"
#include "ropekit/detail/spec.hpp"

// The handle behind the C API. The doubles define the rotation; `spec` is derived from them.
struct ropekit_rope {
  ropekit::detail::Spec spec{};
  double attention_factor = 1;
  std::vector<double> inv_freq;
  std::vector<double> wavelengths;
  std::vector<int32_t> pair_axis;
};

namespace ropekit::detail {

// Checks the options, and refuses bad ones.
ropekit_rope make_rope(const ropekit_rope_options& options);

}  // namespace ropekit::detail
