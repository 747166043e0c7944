#pragma once

#include "host/api/check/activation.hpp"
#include "host/api/check/struct_size.hpp"
#include "ropekit/c/cache.h"

namespace ropekit::detail {

// The arguments of rotate_and_cache that say what is stored, and where.
struct CheckedCache {
  // Fills in the problem's paging, K's cache, and V.
  CheckedCache(const ropekit_rotate_and_cache_args& args, const Activation& k, RotateProblem& problem);

  const ropekit_cache_options& options;
  Argument k_rows;
  Argument v_rows;
  Argument k_scale;
  Argument v_scale;
  Argument k_token_scales;
  Argument v_token_scales;
  Argument slots;
  Activation v;
};

}  // namespace ropekit::detail
