// Builds a Rope from one rope_parameters object. Nothing here knows of model types or layers.
#pragma once

#include <array>
#include <optional>

#include "host/model/config/json.hpp"
#include "host/model/mrope.hpp"
#include "host/model/rope.hpp"

namespace ropekit::detail {

// Models do not all give the keys of rope_parameters the same meaning. With nothing set, they mean what they
// do to Llama in transformers.
struct KeyMeanings {
  bool yarn_is_longrope = false;         // "yarn" is Phi-3's early name for LongRoPE.
  bool axial_is_unscaled = false;        // "axial" is a vision tower's name for no scaling.
  bool type_beats_default = false;       // `type` counts even beside a rope_type of "default".
  bool alpha_fixes_ntk = false;          // "dynamic" with an `alpha` is the fixed NTK scheme.
  bool mscale_by_length = false;         // short_mscale and long_mscale are LongRoPE's attention factors.
  bool always_attention_factor = false;  // Every scheme reads attention_factor, not just YaRN and LongRoPE.
};

// These meanings take every key at its word, for parameters that no known model stands behind.
inline constexpr KeyMeanings kLiteralMeanings{
    .alpha_fixes_ntk = true, .mscale_by_length = true, .always_attention_factor = true};

// Holds all that decides the frequencies of one type of layer. Any of the JSON values may be absent.
struct Parameters {
  Json scheme{};  // This is the rope_parameters object itself.
  KeyMeanings meanings = kLiteralMeanings;

  // Each of these comes from inside that object, from the config's top level, or from the model's defaults.
  Json theta{};
  Json partial_factor{};   // This is the share of a head that rotates.
  Json original_length{};  // This is the length that the model was trained at.
  Json max_length{};       // This is max_position_embeddings.
  Json rotary_dim{};
  Json sections{};  // This is M-RoPE's number of pairs for each axis, if it stands outside the object.

  // A model's code may fix the layout of M-RoPE, and have sections to use where the file gives none.
  AxisLayout axes = AxisLayout::none;
  std::array<int32_t, 3> default_sections{};

  // A model may describe its scaling by keys of its own, which may stand in an object of their own.
  std::optional<ropekit_scaling> own_scaling{};
  Json own_block{};
  bool length_doubles = false;  // A sequence counts as the trained length, doubled until the sequence fits.
  Json unstated_scaling{};      // This key turns on a scaling whose numbers are not in the file.
};

// Returns the scheme that the object names, under any of its names.
ropekit_scheme scheme_of(const Parameters& parameters);

// Returns the number of channels of `head_dim` that a partial_rotary_factor covers, rounded down.
int partial_width(const Json& partial_factor, int head_dim);

// `options` hold the head's shape and theta. This adds the scaling and the axes, and builds the Rope.
ropekit_rope rope_with_parameters(ropekit_rope_options options, const Parameters& parameters);

// Does the work of ropekit_rope_from_parameters, whose header describes it. `defaults` give the lengths and
// the partial factor where `json` has none.
ropekit_rope rope_from_parameters(ropekit_rope_options options, const Json& json,
                                  const Parameters& defaults = {});

}  // namespace ropekit::detail
