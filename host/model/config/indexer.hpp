// In sparse attention, an indexer picks the keys that a query reads. It turns heads of its own by the
// attention's angles.
#pragma once

#include <string>

#include "host/model/config/model_part.hpp"
#include "host/model/rope.hpp"

namespace ropekit::detail {

// Returns the layer type whose angles the indexer takes. This refuses an `asked` type that has other angles.
std::string indexer_layer_type(const ModelPart& model, const std::string& asked);

// Returns the attention's rotation, moved to the indexer's heads.
ropekit_rope on_indexer_heads(const ModelPart& model, ropekit_rope rope);

}  // namespace ropekit::detail
