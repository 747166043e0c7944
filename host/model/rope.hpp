#pragma once

#include <cstdint>
#include <vector>

#include "host/model/scaling.hpp"
#include "ropekit/c/rope.h"
#include "ropekit/detail/spec.hpp"

// The handle behind the C API. The doubles define the rotation; `spec` is derived from them.
struct ropekit_rope {
  ropekit::detail::Spec spec{};
  double attention_factor = 1;
  std::vector<double> inv_freq;
  std::vector<double> wavelengths;
  std::vector<int32_t> pair_axis;
  ropekit_scheme scheme = ROPEKIT_SCHEME_DEFAULT;
  int64_t min_valid_length = 1;
  int64_t max_valid_length = ropekit::detail::kAnyLength;
};

namespace ropekit::detail {

// Checks the options, and refuses bad ones.
ropekit_rope make_rope(const ropekit_rope_options& options);

// The same rotation, turning the other way.
ropekit_rope reversed(ropekit_rope rope);

// Two of make_rope's checks, for callers that need them before the options are complete.
int checked_rotary_dim(const ropekit_rope_options& options);
void check_seq_len(int64_t seq_len);

}  // namespace ropekit::detail
