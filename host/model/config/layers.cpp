#include "host/model/config/layers.hpp"

#include <algorithm>
#include <charconv>
#include <set>

#include "host/model/config/own_keys.hpp"
#include "host/refusal.hpp"

namespace ropekit::detail {
namespace {

constexpr std::string_view kFullAttention = "full_attention";
// Real models have two or three. The bound keeps the work, and a message that lists them, small.
constexpr size_t kMostLayerTypes = 16;

bool is_keyed_by_layer_type(const Json& parameters) {
  return std::ranges::any_of(parameters.keys(), [&](const auto& key) { return parameters[key].is_object(); });
}

class LayerReader {
 public:
  explicit LayerReader(const ModelPart& model)
      : model_(model), config_(model.config), family_(model.family), dialect_(model.dialect) {
    const Json scaling = config_["rope_scaling"];
    const Json parameters = config_["rope_parameters"];
    Json given = scaling.keys().empty() ? parameters : scaling;
    const bool listed = dialect_.has(kListedByLayer) && config_["rope_theta"].is_list();
    if (!given && !listed && !dialect_.parameters.empty()) given = Json::parse(dialect_.parameters);
    if (is_keyed_by_layer_type(given)) {
      keyed_ = given;
    } else {
      flat_ = given;
      if (parameters.is_object() && is_keyed_by_layer_type(parameters)) keyed_ = parameters;
    }
    if (const Json types = config_["layer_types"]) {
      for (const Json& type : types.items()) layer_types_.push_back(type.string());
    }
  }

  [[nodiscard]] std::vector<LayerSettings> read() const {
    std::vector<LayerSettings> layers = by_layer_type();
    const auto listed = [&](const LayerSettings& layer) {
      return std::ranges::count(layer_types_, layer.layer_type) != 0;
    };
    const bool any_listed = std::ranges::any_of(layers, listed);
    for (LayerSettings& layer : layers) {
      layer.used = !any_listed || listed(layer);
      layer.head_dim = own_head_dim(layer.layer_type);
      Parameters& parameters = layer.parameters;
      if (dialect_.head == Head::latent) {
        layer.unrotated_dim = per_layer_value("qk_nope_head_dim", layer.layer_type) | layer.unrotated_dim;
        parameters.rotary_dim = per_layer_value("qk_rope_head_dim", layer.layer_type) | parameters.rotary_dim;
      }
      if (dialect_.has(kIgnoresPartial)) {
        parameters.partial_factor.mark_used();
        parameters.partial_factor = {};
      }
      read_own_keys(model_, layer);
    }
    return layers;
  }

 private:
  [[nodiscard]] std::vector<LayerSettings> by_layer_type() const {
    // A family with both rules and keyed parameters may key layer types that have no rule.
    const bool only_keyed = dialect_.has(kKeyedByLayer) && keyed_ && !flat_;
    if (!dialect_.layer_rules.empty() && !only_keyed) return from_layer_rules();
    if (flat_ && dialect_.has(kKeyedByLayer)) flat_.must_be("keyed by layer type for this model_type");
    if (dialect_.has(kListedByLayer) && !keyed_) return from_per_layer_lists();
    const bool literal = &family_ == &literal_family();
    if (keyed_ && (dialect_.has(kKeyedByLayer) || dialect_.has(kListedByLayer) || (literal && !flat_))) {
      return from_keyed_parameters();
    }
    if (keyed_ && !flat_) keyed_.must_be("one set of parameters, as this model_type has none by layer type");
    if (dialect_.has(kThetaByLayer) && config_["layer_rope_theta"]) return from_per_layer_thetas();
    if (dialect_.has(kScalesListedLayers) && leaves_layers_unscaled()) return scaled_and_unscaled();
    return {{.parameters = whole_model()}};
  }

  [[nodiscard]] Json max_length() const {
    if (dialect_.long_context_length != 0 && config_["use_long_context"].boolean_or(false))
      return Json().or_default(dialect_.long_context_length);
    return (config_["max_position_embeddings"] | config_[dialect_.max_length_alias])
        .or_default(family_.max_length);
  }

  // Takes each parameter from `keys`, and from the config's top level where `keys` lacks it.
  [[nodiscard]] Parameters with_top_level_fallback(const Json& keys, const Json& outer_theta) const {
    KeyMeanings meanings = dialect_.meanings;
    meanings.axial_is_unscaled = dialect_.axial.split != AxisSplit::none;
    // When transformers spreads flat scaling over layer types, it keeps `type` and adds a rope_type.
    meanings.type_beats_default = !dialect_.layer_rules.empty();
    const Json outer_partial = config_[dialect_.partial_key];
    // A saved config object may hold the family's default at the top level, beside the value in use.
    if (keys["rope_theta"] && outer_theta.equals(family_.theta)) outer_theta.mark_used();
    if (keys["partial_rotary_factor"] && outer_partial.equals(dialect_.partial_factor))
      outer_partial.mark_used();
    return {.scheme = keys,
            .meanings = meanings,
            .theta = keys["rope_theta"] ? keys["rope_theta"] | outer_theta : outer_theta,
            .partial_factor = keys["partial_rotary_factor"] | outer_partial,
            .original_length = keys["original_max_position_embeddings"].or_default(dialect_.original_length),
            .max_length = max_length(),
            .rotary_dim = keys["rope_dim"],
            .sections = config_[dialect_.sections_key],
            .axes = dialect_.axes,
            .default_sections = dialect_.sections};
  }

  [[nodiscard]] Parameters whole_model() const {
    const Json own_theta = config_[dialect_.theta_alias] | config_[dialect_.theta_section]["rope_theta"];
    const Json theta = config_[dialect_.theta_key] | own_theta;
    const Json inner = flat_["rope_theta"];
    if (dialect_.has(kNullThetaIsOff) && (inner.is_null() || (!inner && theta.is_null()))) {
      refuse("rope_theta is null, so this model has no rotation");
    }
    Parameters parameters = with_top_level_fallback(flat_, theta);
    parameters.theta = parameters.theta.or_default_if_missing(family_.theta);
    if (own_theta) parameters.theta = parameters.theta.or_own_key(own_theta, family_.theta);
    parameters.original_length = config_["original_max_position_embeddings"] | parameters.original_length;
    return parameters;
  }

  [[nodiscard]] bool leaves_layers_unscaled() const {
    const Json listed = config_["rope_scaling_layers"];
    if (!listed || scheme_of(whole_model()) == ROPEKIT_SCHEME_DEFAULT) return false;
    return !config_["num_hidden_layers"].equals(static_cast<double>(listed.items().size()));
  }

  [[nodiscard]] std::vector<LayerSettings> scaled_and_unscaled() const {
    Parameters unscaled = whole_model();
    unscaled.scheme = {};
    return {{"scaled", whole_model()}, {"unscaled", unscaled}};
  }

  [[nodiscard]] std::vector<LayerSettings> from_keyed_parameters() const {
    std::set<std::string> names;
    for (const std::string& key : keyed_.keys()) {
      if (keyed_[key].is_object()) names.insert(key);
    }
    check_names(names, keyed_);
    if (names.empty()) keyed_.must_be("keyed by named layer types");
    std::vector<LayerSettings> layers;
    for (const std::string& name : names) {
      const Json theta = (keyed_[name]["rope_theta"] | config_["rope_theta"]).or_default(family_.theta);
      layers.push_back({name, with_top_level_fallback(keyed_[name], theta)});
    }
    return layers;
  }

  [[nodiscard]] std::vector<LayerSettings> from_layer_rules() const {
    std::vector<LayerSettings> layers;
    for (const LayerRule& rule : dialect_.layer_rules) {
      const Json own = keyed_[rule.layer_type];
      const bool flat = rule.scaled && flat_;
      const bool shares_theta = (flat && dialect_.has(kFlatHidesLayerTheta)) ||
                                (config_[rule.theta_key].is_null() && dialect_.has(kNullThetaIsShared));
      const LayerRule& source = shares_theta ? dialect_.layer_rules[0] : rule;
      const Json theta = own["rope_theta"] ? config_[source.theta_key].or_default(source.theta)
                                           : config_[source.theta_key].or_default_if_missing(source.theta);
      LayerSettings layer{
          std::string(rule.layer_type),
          with_top_level_fallback(flat ? flat_ : own, own["rope_theta"] ? own["rope_theta"] | theta : theta)};
      if (flat && dialect_.has(kFlatScalingIsBare)) {
        layer.parameters.theta = theta;
        layer.parameters.partial_factor = config_[dialect_.partial_key];
        const bool yarn = scheme_of(layer.parameters) == ROPEKIT_SCHEME_YARN;
        if (yarn && !flat_["attention_factor"]) layer.attention_factor = 1;
      }
      if (dialect_.has(kOwnThetaKeysWin)) {
        layer.parameters.theta = layer.parameters.theta.or_own_key(config_[rule.theta_key], rule.theta);
      }
      layer.parameters.partial_factor = layer.parameters.partial_factor.or_default(rule.partial_factor);
      if (rule.unrotated_dim != 0) {
        layer.unrotated_dim = config_["swa_qk_nope_head_dim"].or_default(rule.unrotated_dim);
        layer.parameters.rotary_dim = config_["swa_qk_rope_head_dim"].or_default(dialect_.rotary_dim);
      }
      layers.push_back(layer);
    }
    return layers;
  }

  [[nodiscard]] std::vector<LayerSettings> from_per_layer_lists() const {
    const Json thetas = config_["rope_theta"].or_default(family_.theta);
    const Json factors = config_["partial_rotary_factors"];
    std::vector<LayerSettings> layers;
    for (const std::string& name : distinct_layer_types()) {
      const Json theta = thetas.is_list() ? shared_value(thetas, name) : thetas;
      LayerSettings layer{name, with_top_level_fallback(name == kFullAttention ? flat_ : Json(), theta)};
      if (factors) layer.parameters.partial_factor = shared_value(factors, name);
      layers.push_back(layer);
    }
    return layers;
  }

  [[nodiscard]] std::vector<LayerSettings> from_per_layer_thetas() const {
    const Json list = config_["layer_rope_theta"];
    std::set<double> thetas;
    Parameters parameters = whole_model();
    for (const Json& theta : list.items()) {
      if (!theta || theta.number() == 0) continue;
      thetas.insert(theta.positive());
      parameters.theta = theta;
    }
    if (thetas.empty()) refuse(list.name(), " is 0 for every layer, so this model has no rotation");
    if (thetas.size() == 1) return {{.parameters = parameters}};
    std::vector<LayerSettings> layers;
    for (const std::string& name : distinct_layer_types()) {
      parameters.theta = shared_value(list, name);
      if (parameters.theta) layers.push_back({name, parameters});
    }
    if (layers.empty()) list.must_be("as long as layer_types");
    return layers;
  }

  // The C API returns these names as zero-terminated strings, so none may be empty or hold a zero byte.
  static void check_names(const std::set<std::string>& names, const Json& source) {
    if (names.size() > kMostLayerTypes) refuse(source.name(), " has over ", kMostLayerTypes, " layer types");
    for (const std::string& name : names) {
      if (name.empty() || name.find('\0') != std::string::npos) {
        refuse(source.name(), " has the layer type ", shown(name), ", which is no name");
      }
    }
  }

  [[nodiscard]] std::set<std::string> distinct_layer_types() const {
    std::set<std::string> names(layer_types_.begin(), layer_types_.end());
    if (names.empty()) names.emplace(kFullAttention);
    check_names(names, config_["layer_types"]);
    return names;
  }

  // Returns the value that a per-layer list gives the layers of one type, skipping zeros. The layers share
  // one Rope, so their values must agree.
  [[nodiscard]] Json shared_value(const Json& list, const std::string& layer_type) const {
    const std::vector<Json> items = list.items();
    if (items.size() < layer_types_.size()) list.must_be("as long as layer_types");
    Json shared;
    for (size_t i = 0; i < (layer_types_.empty() ? items.size() : layer_types_.size()); ++i) {
      if (!layer_types_.empty() && layer_types_[i] != layer_type) continue;
      if (dialect_.has(kThetaByLayer) && (!items[i] || items[i].number() == 0)) continue;
      if (!shared) shared = items[i];
      if (shared.positive() != items[i].positive()) {
        refuse(shared.name(), " and ", items[i].name(),
               " differ, but layer_types gives their layers one type");
      }
    }
    if (!shared && !dialect_.has(kThetaByLayer)) list.must_be("as long as layer_types");
    return shared;
  }

  [[nodiscard]] Json own_head_dim(const std::string& layer_type) const {
    if (config_["per_layer_config"]) return per_layer_value("head_dim", layer_type);
    const bool global = dialect_.global_head_dim != 0 && layer_type == kFullAttention;
    return global ? config_["global_head_dim"].or_default(dialect_.global_head_dim) : Json();
  }

  // Returns what per_layer_config gives all the layers of one type under `name`.
  [[nodiscard]] Json per_layer_value(std::string_view name, const std::string& layer_type) const {
    const Json overrides = config_["per_layer_config"];
    Json shared;
    std::set<size_t> covered;
    for (const std::string& key : overrides.keys()) {
      const Json layer = overrides[key];
      for (const char* unread : {"rope_parameters", "rope_scaling", "rope_theta", "partial_rotary_factor"}) {
        if (layer[unread])
          refuse(layer[unread].name(), " is set, but settings can differ only by layer type");
      }
      const Json value = layer[name];
      if (!value) continue;
      size_t index = layer_types_.size();
      std::from_chars(key.data(), key.data() + key.size(), index);
      if (index >= layer_types_.size()) refuse(layer.name(), " is not the index of an entry of layer_types");
      if (!layer_type.empty() && layer_types_[index] != layer_type) continue;
      shared = shared | value;
      if (shared.number() == value.number()) covered.insert(index);
    }
    const size_t layers =
        layer_type.empty() ? layer_types_.size() : std::ranges::count(layer_types_, layer_type);
    if (shared && covered.size() != layers) refuse(shared.name(), " must hold for every layer of its type");
    return shared;
  }

  const ModelPart& model_;
  const Json& config_;
  const Family& family_;
  const Dialect& dialect_;
  Json flat_;   // These parameters are not tied to a layer type.
  Json keyed_;  // This holds parameters for each layer type.
  std::vector<std::string> layer_types_;
};

}  // namespace

std::vector<LayerSettings> layer_settings(const ModelPart& model) { return LayerReader(model).read(); }

}  // namespace ropekit::detail
