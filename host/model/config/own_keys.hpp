// Reads the keys that only one family's code gives a meaning to.
#pragma once

#include "host/model/config/layers.hpp"

namespace ropekit::detail {

// `layer` holds what the usual keys say, and this changes it where the family's own keys say more.
void read_own_keys(const ModelPart& model, LayerSettings& layer);

}  // namespace ropekit::detail
