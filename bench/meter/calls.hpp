#pragma once

#include "bench/meter/keys.hpp"
#include "bench/meter/tensors.hpp"

namespace ropekit::meter {

// Makes the call that the keys describe, on new tensors, and returns those.
Tensors run_call(const Keys& keys, const Backend& backend);

}  // namespace ropekit::meter
