// Puts a caller's theta or scaling in place of a config's.
#pragma once

#include "host/model/config/families.hpp"
#include "host/model/config/parameters.hpp"
#include "ropekit/c/config.h"

namespace ropekit::detail {

// Either may be absent.
struct Overrides {
  Json theta{};
  Json scaling{};
};

Overrides checked_overrides(const ropekit_config_options& options);

// `own` is the Rope that `parameters` gave. The result has its shape, axes and theta, and the new scaling.
ropekit_rope rescaled(const ropekit_rope& own, const Parameters& parameters, const Dialect& dialect,
                      const Json& scaling, int64_t seq_len);

}  // namespace ropekit::detail
