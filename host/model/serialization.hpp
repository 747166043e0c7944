// A Rope as bytes. docs/models.md describes the format.
#pragma once

#include <string>
#include <string_view>

#include "host/model/rope.hpp"

namespace ropekit::detail {

std::string serialize(const ropekit_rope& rope);

// Refuses all bytes but those that serialize() can return.
ropekit_rope deserialize(std::string_view bytes);

}  // namespace ropekit::detail
