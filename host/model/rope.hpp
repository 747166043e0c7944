#pragma once

#include <cstdint>
#include <vector>

#include "host/model/scaling.hpp"
#include "ropekit/c/rope.h"
#include "ropekit/detail/spec.hpp"

// This is the handle behind the C API. `inv_freq` and `attention_factor` define the rotation, and `spec` is
// the form of them that the fast back ends use.
struct ropekit_rope {
  ropekit::detail::Spec spec{};
  double attention_factor = 1;
  std::vector<double> inv_freq;
  std::vector<double> wavelengths;
  std::vector<int32_t> pair_axis;
  ropekit_scheme scheme = ROPEKIT_SCHEME_DEFAULT;
  int64_t min_valid_length = 1;
  int64_t max_valid_length = ropekit::detail::kAnyLength;
  // The rest says what the Rope was built from, and is no part of its value. `theta` is the base before
  // scaling, or zero if the frequencies were given. The two lists stand for the pointers of `scaling`.
  double theta = 0;
  ropekit_scaling scaling{};
  std::vector<double> short_factor;
  std::vector<double> long_factor;
};

namespace ropekit::detail {

// Builds a Rope, or refuses bad options. The options and their scaling must have all of today's fields.
ropekit_rope make_rope(const ropekit_rope_options& options);

// Returns the same rotation, turning the other way.
ropekit_rope reversed(ropekit_rope rope);

// make_rope runs these two checks. Some callers need them earlier, before the options are complete.
int checked_rotary_dim(const ropekit_rope_options& options);
void check_seq_len(int64_t seq_len);

}  // namespace ropekit::detail
