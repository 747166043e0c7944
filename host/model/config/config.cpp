#include "host/model/config/config.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "host/model/config/axial_config.hpp"
#include "host/model/config/indexer.hpp"
#include "host/model/config/layers.hpp"
#include "host/model/config/rotating_layers.hpp"
#include "host/model/config/unread_keys.hpp"
#include "host/model/serialization.hpp"
#include "host/refusal.hpp"

namespace ropekit::detail {
namespace {

int channel_count(const Json& value, int least = 2) {
  return static_cast<int>(value.integer(least, ROPEKIT_MAX_HEAD_DIM));
}

int rotary_channel_count(const Json& value) {
  const int64_t width = value.integer(2, ROPEKIT_MAX_ROTARY_DIM);
  if (width % 2 != 0) value.must_be("even");
  return static_cast<int>(width);
}

int head_width(const ModelPart& model, const LayerSettings& layer) {
  const Json& config = model.config;
  const Family& family = model.family;
  const Dialect& dialect = model.dialect;
  if (layer.head_dim) {
    config["head_dim"].mark_used();  // That is the width of the other layers.
    return channel_count(layer.head_dim);
  }
  Json head_dim = config["head_dim"] | config[dialect.head_dim_alias];
  if (!config["head_dim"].is_null() || !dialect.has(kNullHeadDimIsDerived)) {
    head_dim = head_dim.or_default(family.head_dim);
  }
  // A config object derives head_dim from its default sizes if the file has them under the family's own keys.
  const int default_width = family.heads != 0 ? family.hidden_size / family.heads : 0;
  const bool derived = config[dialect.hidden_size_alias] && head_dim.equals(default_width);
  if (derived || dialect.head == Head::merged) head_dim.mark_used();
  if (head_dim && !derived && !dialect.has(kIgnoresHeadDim)) return channel_count(head_dim);

  constexpr int64_t kLargest = std::numeric_limits<int32_t>::max();
  const Json hidden = config[dialect.hidden_size_key]
                          .or_own_key(config[dialect.hidden_size_alias], family.hidden_size)
                          .or_default(family.hidden_size);
  const Json heads = config["num_attention_heads"]
                         .or_own_key(config[dialect.heads_alias], family.heads)
                         .or_default(family.heads);
  const int64_t hidden_size = hidden.integer(1, kLargest) * (dialect.head == Head::doubled ? 2 : 1);
  const int64_t shares =
      heads.integer(1, kLargest) * config[dialect.heads_factor_key].or_default(1).integer(1, kLargest);
  const int64_t width = dialect.head == Head::merged ? hidden_size : hidden_size / shares;
  if (width < 2 || width > ROPEKIT_MAX_HEAD_DIM) {
    refuse(hidden.name(), " over ", heads.name(), " gives head_dim ", width, ", but it must be from 2 to ",
           ROPEKIT_MAX_HEAD_DIM);
  }
  return static_cast<int>(width);
}

void set_latent_head_shape(const ModelPart& model, const LayerSettings& layer, ropekit_scheme scheme,
                           ropekit_rope_options& options) {
  const Dialect& dialect = model.dialect;
  const Json& partial_factor = layer.parameters.partial_factor;
  const Json width =
      layer.parameters.rotary_dim | (model.config[dialect.rotary_dim_key] | model.config["qk_rope_head_dim"]);
  options.rotary_dim = rotary_channel_count(width.or_default(dialect.rotary_dim));
  options.rotary_offset =
      channel_count((layer.unrotated_dim ? layer.unrotated_dim : model.config["qk_nope_head_dim"])
                        .or_default(dialect.unrotated_dim),
                    0);
  options.head_dim = options.rotary_offset + options.rotary_dim;
  if (!partial_factor || scheme == ROPEKIT_SCHEME_PROPORTIONAL) return;
  if (dialect.partial == Partial::ignored && scheme == ROPEKIT_SCHEME_DEFAULT) return;
  // qk_rope_head_dim has fixed the width, so a factor must agree with it. It may be 1, or the rotated share
  // of the whole head.
  if (partial_factor.number() != 1 && partial_width(partial_factor, options.head_dim) != options.rotary_dim) {
    partial_factor.must_be("absent, since qk_rope_head_dim gives the rotary width");
  }
}

int rotary_width(const ModelPart& model, const Parameters& parameters, ropekit_scheme scheme, int head_dim) {
  const Dialect& dialect = model.dialect;
  const Json& partial_factor = parameters.partial_factor;
  if (scheme == ROPEKIT_SCHEME_PROPORTIONAL) return head_dim;
  if (parameters.rotary_dim) return rotary_channel_count(parameters.rotary_dim);
  if (dialect.partial == Partial::ignored || dialect.partial == Partial::refused) {
    const bool matters = dialect.partial == Partial::refused || scheme != ROPEKIT_SCHEME_DEFAULT;
    if (matters && partial_factor && partial_factor.number() != 1) {
      partial_factor.must_be("1, since this model_type takes no partial factor");
    }
  } else if (partial_factor) {
    return partial_width(partial_factor, head_dim);
  }
  if (dialect.partial_factor != 1 && model.config[dialect.partial_key].is_null())
    model.config[dialect.partial_key].must_be("a number, or left out to get the model's default");
  const Json width = model.config[dialect.rotary_dim_key].or_default_if_missing(dialect.rotary_dim);
  return width ? rotary_channel_count(width) : static_cast<int>(head_dim * dialect.partial_factor);
}

void set_head_shape(const ModelPart& model, const LayerSettings& layer, ropekit_scheme scheme,
                    ropekit_rope_options& options) {
  options.head_dim = head_width(model, layer);
  int width = rotary_width(model, layer.parameters, scheme, options.head_dim);

  // These models round an odd width up, but still divide their exponents by the odd width. An adjusted theta
  // gives the same frequencies, unless the scaling scheme also depends on the width.
  const bool reads_width = scheme == ROPEKIT_SCHEME_DYNAMIC_NTK || scheme == ROPEKIT_SCHEME_NTK_ALPHA ||
                           scheme == ROPEKIT_SCHEME_YARN;
  if (width % 2 != 0 && width < options.head_dim && model.dialect.partial == Partial::padded &&
      !reads_width) {
    options.theta = std::pow(options.theta, (width + 1.0) / width);
    ++width;
  }
  if (width == 0 || width % 2 != 0 || width > ROPEKIT_MAX_ROTARY_DIM) {
    refuse("head_dim ", options.head_dim, width < options.head_dim ? " with its partial_rotary_factor" : "",
           " gives rotary_dim ", width, ", which must be even, and from 2 to ", ROPEKIT_MAX_ROTARY_DIM);
  }
  options.rotary_dim = width;
  if (model.dialect.head == Head::trailing) options.rotary_offset = std::max(options.head_dim - width, 0);
}

ropekit_rope layer_rope(const ModelPart& model, const LayerSettings& layer, int64_t seq_len) {
  const Dialect& dialect = model.dialect;
  Parameters parameters = layer.parameters;
  const ropekit_scheme scheme = scheme_of(parameters);
  const bool axial = dialect.axial.split != AxisSplit::none;
  if (scheme != ROPEKIT_SCHEME_DEFAULT && (axial || dialect.has(kNeverScaled))) {
    refuse(parameters.scheme.name(), " names ", scheme_name(scheme),
           " scaling, but this model's code has none");
  }
  if (axial) {
    const bool filled = dialect.axial.split == AxisSplit::listed && model.family.head_dim == 0;
    return axial_rope(model, filled ? 0 : head_width(model, layer), parameters.theta.positive());
  }

  auto options = sized<ropekit_rope_options>();
  options.pairing = model.pairing;
  options.theta = parameters.theta.positive();
  options.attention_factor = layer.attention_factor;
  options.seq_len = seq_len;

  if (dialect.head == Head::latent || (dialect.has(kLatentIfGiven) && model.config["qk_rope_head_dim"])) {
    set_latent_head_shape(model, layer, scheme, options);
  } else {
    set_head_shape(model, layer, scheme, options);
  }
  parameters.partial_factor = parameters.partial_factor.or_default(dialect.partial_factor);
  const ropekit_rope rope = rope_with_parameters(options, parameters);
  return dialect.has(kReversed) ? reversed(rope) : rope;
}

ropekit_rope overridden_rope(const ModelPart& model, LayerSettings layer, int64_t seq_len,
                             const Overrides& overrides) {
  if (const Json& key = layer.parameters.unstated_scaling; key && !overrides.scaling) {
    refuse(
        key.name(),
        " is true, but its factors are in Meta's code and not in this file, and differ between models; give "
        "the rope_scaling of the model's config.json as the scaling");
  }
  if (overrides.theta) layer.parameters.theta = overrides.theta;
  const ropekit_rope own = layer_rope(model, layer, seq_len);
  return overrides.scaling ? rescaled(own, layer.parameters, model.dialect, overrides.scaling, seq_len) : own;
}

std::string layer_type_names(const std::vector<LayerSettings>& layers) {
  std::string names;
  for (const LayerSettings& layer : layers)
    names.append(names.empty() ? "" : ", ").append(shown(layer.layer_type));
  return names;
}

// Returns the layers whose rotation was asked for.
std::vector<LayerSettings> chosen_layers(std::vector<LayerSettings> layers, std::string_view layer_type) {
  if (layer_type.empty() || layers.front().layer_type.empty()) {
    std::erase_if(layers, [](const LayerSettings& layer) { return !layer.used; });
    return layers;
  }
  const auto layer = std::ranges::find(layers, layer_type, &LayerSettings::layer_type);
  if (layer == layers.end()) {
    refuse("layer_type is ", shown(layer_type), ", but must be one of ", layer_type_names(layers),
           "; no other has a rotation");
  }
  return {*layer};
}

}  // namespace

ropekit_rope rope_from_config(const ModelPart& model, std::string_view layer_type, int64_t seq_len,
                              const Overrides& overrides) {
  std::vector<LayerSettings> layers = layer_settings(model);
  // Every layer type is built as the file has it, so that each key that has a use counts as read.
  std::vector<BuiltRope> built;
  for (LayerSettings& layer : layers) {
    if (!layer.parameters.theta)
      layer.parameters.theta = layer.parameters.theta | overrides.theta | overrides.scaling["rope_theta"];
    built.push_back({layer.parameters, layer_rope(model, layer, seq_len)});
  }
  refuse_unread_keys(model, built);

  const bool by_type = !layers.front().layer_type.empty();
  const std::string type = rotating_layer_type(model, layer_type, by_type);
  const std::vector<LayerSettings> chosen =
      chosen_layers(layers, model.is_indexer ? indexer_layer_type(model, type) : type);
  ropekit_rope rope = overridden_rope(model, chosen.front(), seq_len, overrides);
  for (const LayerSettings& other : std::span(chosen).subspan(1)) {
    if (serialize(overridden_rope(model, other, seq_len, overrides)) != serialize(rope))
      refuse("this model's layers rotate differently; give a layer_type, one of ", layer_type_names(chosen));
  }
  return model.is_indexer ? on_indexer_heads(model, rope) : rope;
}

std::vector<std::string> own_layer_types(const ModelPart& model) {
  std::vector<std::string> types;
  for (const LayerSettings& layer : layer_settings(model)) {
    if (!layer.layer_type.empty() && !model.is_indexer) types.push_back(layer.layer_type);
  }
  return types;
}

}  // namespace ropekit::detail
