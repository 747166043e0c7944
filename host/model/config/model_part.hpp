// Finds the part of a config that describes the model which was asked for.
#pragma once

#include <string_view>
#include <vector>

#include "host/model/config/families.hpp"
#include "host/model/config/json.hpp"

namespace ropekit::detail {

// Describes the language model, its indexer, or one tower.
struct ModelPart {
  Json config;
  const Family& family;
  const Dialect& dialect;
  ropekit_pairing pairing;
  bool pairing_is_given;  // The caller's pairing has replaced whatever the file says of it.
  // These levels wrap the language model. Rope settings in them are likely meant for it, but have no effect.
  std::vector<Json> wrappers;
  bool is_indexer;  // The other members then describe the language model that holds it.
};

// An empty `tower` asks for the language model, or for the only model. This refuses a model that does not
// rotate, and an unknown one unless `pairing` is set.
ModelPart find_model_part(const Json& root, ropekit_pairing pairing, std::string_view tower);

}  // namespace ropekit::detail
