// Builds a Rope from a model's config.json.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "host/model/config/model_part.hpp"
#include "host/model/config/overrides.hpp"
#include "host/model/rope.hpp"

namespace ropekit::detail {

// An empty `layer_type` asks for the rotation that all the layers which rotate share.
ropekit_rope rope_from_config(const ModelPart& model, std::string_view layer_type, int64_t seq_len,
                              const Overrides& overrides);

// Returns the sorted layer types that have settings of their own. A model's indexers all share theirs.
std::vector<std::string> own_layer_types(const ModelPart& model);

}  // namespace ropekit::detail
