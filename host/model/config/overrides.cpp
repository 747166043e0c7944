#include "host/model/config/overrides.hpp"

#include <cmath>

#include "host/refusal.hpp"

namespace ropekit::detail {
namespace {

// Returns what the config says that the new scaling may leave out.
Parameters inherited(const Parameters& own, const Json& scaling, ropekit_scheme scheme) {
  Parameters defaults{.original_length = own.original_length, .max_length = own.max_length};
  if (own.own_scaling) {
    const auto trained = static_cast<double>(own.own_scaling->original_max_position_embeddings);
    defaults.original_length = Json().or_default(trained) | own.original_length;
  }
  // Dynamic NTK prefers max_position_embeddings, so the config's would hide the caller's length.
  if (scheme == ROPEKIT_SCHEME_DYNAMIC_NTK && scaling["original_max_position_embeddings"]) {
    defaults.max_length = {};
  }
  return defaults;
}

ropekit_rope_options unscaled_options(const ropekit_rope& rope, int64_t seq_len) {
  auto options = sized<ropekit_rope_options>();
  options.head_dim = rope.spec.head_dim;
  options.rotary_dim = 2 * rope.spec.pairs;
  options.rotary_offset = rope.spec.rotary_offset;
  options.pairing = rope.spec.interleaved ? ROPEKIT_INTERLEAVED : ROPEKIT_SPLIT_HALF;
  options.pair_axis = rope.pair_axis.data();
  options.pair_axis_count = rope.pair_axis.size();
  options.seq_len = seq_len;
  return options;
}

}  // namespace

Overrides checked_overrides(const ropekit_config_options& options) {
  if (!std::isfinite(options.theta) || options.theta < 0) {
    refuse("theta is ", options.theta, ", but must be finite and positive");
  }
  Overrides overrides{.theta = Json().or_default(options.theta)};
  if (options.scaling == nullptr) return overrides;
  try {
    overrides.scaling = Json::parse(options.scaling);
  } catch (const Error& refusal) {
    refuse("scaling: ", refusal.what());
  }
  if (overrides.theta && overrides.scaling["rope_theta"]) {
    refuse("theta is given, and so is a rope_theta in scaling; give only one");
  }
  return overrides;
}

ropekit_rope rescaled(const ropekit_rope& own, const Parameters& parameters, const Dialect& dialect,
                      const Json& scaling, int64_t seq_len) {
  if (dialect.axial.split != AxisSplit::none) refuse("this model's rotation is axial, and takes no scaling");
  try {
    const ropekit_scheme scheme = scheme_of({.scheme = scaling});
    Parameters defaults = inherited(parameters, scaling, scheme);
    if (own.scheme == ROPEKIT_SCHEME_PROPORTIONAL) {
      if (scheme != own.scheme) {
        refuse(
            "rope_type must be proportional, since any other would turn pairs that this model keeps still");
      }
      defaults.partial_factor = parameters.partial_factor.or_default(dialect.partial_factor);
    }
    ropekit_rope_options options = unscaled_options(own, seq_len);
    if (!scaling["rope_theta"]) options.theta = own.theta;
    const ropekit_rope rope = rope_from_parameters(options, scaling, defaults);
    return dialect.has(kReversed) ? reversed(rope) : rope;
  } catch (const Error& refusal) {
    // A message about the caller's scaling must not read as one about the config's.
    refuse("in the new scaling, ", refusal.what());
  }
}

}  // namespace ropekit::detail
