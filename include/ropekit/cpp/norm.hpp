// The norms that a call can apply to Q, K and V. ropekit/c/rotate.h describes the fields.
#pragma once

#include <optional>

#include "ropekit/c/rotate.h"
#include "ropekit/cpp/error.hpp"
#include "ropekit/cpp/tensor.hpp"

namespace ropekit {

enum class Gain : ropekit_gain {
  weight = ROPEKIT_GAIN_WEIGHT,
  one_plus_weight = ROPEKIT_GAIN_ONE_PLUS_WEIGHT,
  none = ROPEKIT_GAIN_NONE,
};

struct RmsNorm {
  Tensor weight{};
  double eps = 1e-6;
  Gain gain = Gain::weight;
  bool after_rotation = false;
  bool across_heads = false;
};

// It works on each head, before the rotation. Either tensor may be absent.
struct LayerNorm {
  Tensor weight{};
  Tensor bias{};
  double eps = 1e-6;
};

namespace detail {

// An operand's norm, as the two structs of the C API.
struct RawNorm {
  RawNorm(const std::optional<RmsNorm>& rms, const std::optional<LayerNorm>& layer) {
    if (rms && layer)
      throw Error(Status::invalid_argument, "an RMS norm and a layer norm are both given for one tensor");
    if (rms) {
      norm = {rms->weight, rms->eps, static_cast<ropekit_gain>(rms->gain), rms->after_rotation};
      options.across_heads = rms->across_heads;
    } else if (layer) {
      norm = {layer->weight, layer->eps, layer->weight.dtype != 0 ? ROPEKIT_GAIN_WEIGHT : ROPEKIT_GAIN_NONE,
              0};
      options.layer_norm = 1;
      options.bias = layer->bias;
    }
  }

  ropekit_rms_norm norm{};
  ropekit_norm_options options = sized<ropekit_norm_options>();
};

}  // namespace detail
}  // namespace ropekit
