// Works out which layers a caller asks for, and whether they rotate at all.
#pragma once

#include <string>
#include <string_view>

#include "host/model/config/model_part.hpp"

namespace ropekit::detail {

// `asked` is a layer type, or a layer's index in decimal. Returns the name that its settings stand under,
// which is empty if the file gives the layer no type. Refuses a layer that does not rotate, and a type in
// which only some layers do.
// With `settings_by_type`, the caller checks a name against the types that have settings.
std::string rotating_layer_type(const ModelPart& model, std::string_view asked, bool settings_by_type);

}  // namespace ropekit::detail
