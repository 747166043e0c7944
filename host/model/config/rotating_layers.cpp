#include "host/model/config/rotating_layers.hpp"

#include <algorithm>
#include <charconv>
#include <set>
#include <vector>

#include "host/refusal.hpp"

namespace ropekit::detail {
namespace {

constexpr std::string_view kSliding = "sliding_attention";
constexpr int kMostLayers = 4096;
constexpr size_t kLongestList = 400;  // This bounds the characters of a list in a message.

struct Layer {
  std::string type{};  // This is empty if the file does not say.
  bool rotates = true;
};

// Returns the list that has a zero, a false or a null for each layer that does not rotate.
Json switch_list(const Json& config) {
  for (const char* key : {"no_rope_layers", "layer_rope_theta", "use_rope_layers"}) {
    if (config[key].is_list() && !config[key].items().empty()) return config[key];
  }
  return {};
}

bool only_sliding_layers_rotate(const ModelPart& model) {
  const Rotating rotating = model.dialect.rotating;
  if (rotating == Rotating::sliding_if_windowed) return !model.config["sliding_window"].is_null();
  return rotating == Rotating::sliding || rotating == Rotating::windowed;
}

bool lacks_softmax(std::string_view type) {
  constexpr std::string_view kWithoutSoftmax[] = {"conv", "linear_attention", "mamba", "mlp",
                                                  "moe",  "recurrent"};
  return std::ranges::count(kWithoutSoftmax, type) != 0;
}

bool type_may_rotate(const ModelPart& model, std::string_view type) {
  if (lacks_softmax(type)) return false;
  return switch_list(model.config) || !only_sliding_layers_rotate(model) || type == kSliding;
}

// Returns whether each layer rotates, or nothing if neither a list nor an interval says.
std::vector<Layer> switched_layers(const ModelPart& model) {
  const Json& config = model.config;
  std::vector<Layer> layers;
  if (const Json list = switch_list(config)) {
    for (const Json& item : list.items())
      layers.push_back({.rotates = item && !item.equals(0) && item.shown() != "false"});
    return layers;
  }
  const Rotating rotating = model.dialect.rotating;
  const Json interval =
      (config["no_rope_layer_interval"] | config["nope_layer_interval"])
          .or_default(rotating == Rotating::llama4 || rotating == Rotating::smollm3 ? 4 : 0);
  if (!interval) return layers;
  const int64_t every = interval.integer(1, kMostLayers);
  const Json count = config["num_hidden_layers"] | config["n_layers"];
  const int64_t size = count ? count.integer(1, kMostLayers) : kMostLayers;
  for (int64_t i = 1; i <= size; ++i) layers.push_back({.rotates = i % every != 0});
  return layers;
}

// Two families derive a layer's type from whether it rotates.
std::string_view implied_type(const ModelPart& model, bool rotates) {
  const Json& config = model.config;
  if (model.dialect.rotating == Rotating::llama4)
    return rotates && !config["attention_chunk_size"].is_null() ? "chunked_attention" : "full_attention";
  if (model.dialect.rotating != Rotating::smollm3) return "";
  const bool windowed = config["use_sliding_window"].boolean_or(false) && config["sliding_window"];
  return windowed && !rotates ? kSliding : "full_attention";
}

// Returns what the file says of each layer, which may be nothing.
std::vector<Layer> listed_layers(const ModelPart& model) {
  const Json& config = model.config;
  std::vector<Layer> layers = switched_layers(model);
  if (!config["layer_types"]) {
    for (Layer& layer : layers) layer.type = implied_type(model, layer.rotates);
    return layers;
  }
  const std::vector<Json> types = config["layer_types"].items();
  // Cohere 2 MoE also rotates its dense layers, unless they follow a pattern of windows of their own.
  const bool dense_rotate = model.dialect.rotating == Rotating::windowed && config["mlp_layer_types"] &&
                            config["prefix_dense_sliding_window_pattern"].or_default(1).equals(1);
  const std::vector<Json> mlps = dense_rotate ? config["mlp_layer_types"].items() : std::vector<Json>();
  layers.resize(types.size());
  for (size_t i = 0; i < types.size(); ++i) {
    layers[i].type = types[i].string();
    const bool dense = i < mlps.size() && mlps[i].string() == "dense";
    layers[i].rotates &= dense || type_may_rotate(model, layers[i].type);
  }
  return layers;
}

// Hybrids have many ways to say which layers have attention, and defaults for a file that does not.
bool is_hybrid(const ModelPart& model) {
  constexpr std::string_view kKeys[] = {"attn_layer_indices",      "attn_type_list", "block_types",
                                        "full_attention_interval", "full_attn_idxs", "layers_block_type"};
  return model.dialect.rotating == Rotating::hybrid || std::ranges::any_of(kKeys, [&](std::string_view key) {
           return static_cast<bool>(model.config[key]);
         });
}

std::string type_of_layer(const ModelPart& model, const std::vector<Layer>& layers, int64_t index) {
  if (index < 0) refuse("layer ", index, " is asked for, but an index cannot be negative");
  const Json crossing = model.config["cross_attention_layers"];
  if (crossing && std::ranges::any_of(crossing.items(),
                                      [&](const Json& at) { return at.equals(static_cast<double>(index)); }))
    refuse("layer ", index, " attends to another sequence, and has no rotation");
  const bool untyped = layers.empty() || layers.front().type.empty();
  if (untyped && !type_may_rotate(model, ""))
    refuse("only sliding layers rotate, and no layer_types says which those are; give the layer's type");
  if (untyped && is_hybrid(model)) {
    refuse(
        "only this hybrid's attention layers rotate, and no layer_types says which those are; give "
        "full_attention as the layer_type for them");
  }
  const Json count = model.config["num_hidden_layers"];
  if (layers.empty() && !count) return "";
  const int64_t size = layers.empty() ? count.integer(1, kMostLayers) : std::ssize(layers);
  if (index >= size) refuse("layer ", index, " is asked for, but the model has ", size, " layers");
  if (layers.empty()) return "";
  if (!layers[index].rotates) refuse("layer ", index, " has no rotation; leave its Q and K as they are");
  return layers[index].type;
}

void check_type_exists(const std::vector<Layer>& layers, std::string_view type) {
  std::set<std::string_view> types;
  for (const Layer& layer : layers) types.insert(layer.type);
  types.erase("");
  if (types.empty()) types = {"full_attention", kSliding};
  if (types.contains(type) || lacks_softmax(type)) return;
  std::string names;
  for (const std::string_view name : types) {
    if (names.size() < kLongestList) names.append(shown(name)).append(", ");
  }
  refuse("layer_type is ", shown(type), ", but must be one of ", names, "or a layer's index");
}

void check_type_rotates(const ModelPart& model, std::vector<Layer> layers, std::string_view type) {
  std::erase_if(layers, [&](const Layer& layer) { return !layer.type.empty() && layer.type != type; });
  const auto rotating = std::ranges::count(layers, true, &Layer::rotates);
  if (layers.empty() ? !type_may_rotate(model, type) : rotating == 0)
    refuse("this model's ", shown(type),
           " layers have no rotation that a Rope describes; do not rotate them");
  if (rotating < std::ssize(layers)) {
    refuse("some of this model's ", shown(type),
           " layers have no rotation; give each layer's index as the layer_type, or give none to get the "
           "rotation of the others");
  }
}

}  // namespace

std::string rotating_layer_type(const ModelPart& model, std::string_view asked, bool settings_by_type) {
  const Json window = model.config["sliding_window"];
  if (model.dialect.rotating == Rotating::windowed && window.is_null())
    refuse(window.name(), " is null, so this model has no rotation: only its layers with a window have one");
  if (asked.empty()) return "";
  const std::vector<Layer> layers = listed_layers(model);
  std::string type(asked);
  int64_t index = 0;
  const char* end = asked.data() + asked.size();
  if (const auto [rest, error] = std::from_chars(asked.data(), end, index);
      rest == end && error == std::errc()) {
    type = type_of_layer(model, layers, index);
  } else {
    if (!settings_by_type) check_type_exists(layers, type);
    check_type_rotates(model, layers, type);
  }
  for (const LayerRule& rule : model.dialect.layer_rules) {
    if (!type.empty() && std::ranges::count(rule.serves, type) != 0) return std::string(rule.layer_type);
  }
  return type;
}

}  // namespace ropekit::detail
