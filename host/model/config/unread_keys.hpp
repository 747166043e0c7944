// Refuses whatever a config says about the rotation that had no effect on it.
#pragma once

#include <span>

#include "host/model/config/model_part.hpp"
#include "host/model/config/parameters.hpp"

namespace ropekit::detail {

// A Rope, with the values that it was built from.
struct BuiltRope {
  Parameters parameters;
  ropekit_rope rope;
};

// Call these last, since they go by what has been read. `built` has an entry for each layer type.
void refuse_unread_keys(const ModelPart& model, std::span<const BuiltRope> built);
void refuse_unread_parameters(const BuiltRope& built);

}  // namespace ropekit::detail
