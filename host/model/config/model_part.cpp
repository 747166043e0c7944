#include "host/model/config/model_part.hpp"

#include <algorithm>
#include <tuple>

#include "host/model/config/key_names.hpp"
#include "host/refusal.hpp"

namespace ropekit::detail {
namespace {

// One level of a config, with the type that applies to it.
struct Level {
  Json config;
  std::string type;
};

// A few published files have no model_type, and name only their class, such as MiniCPMForCausalLM.
std::string type_from_architecture(const Json& config) {
  constexpr std::string_view kSuffix = "ForCausalLM";
  const Json classes = config["architectures"];
  if (!classes.is_list()) return "";
  const std::vector<Json> items = classes.items();
  if (items.size() != 1 || !items[0].is_string() || !items[0].string().ends_with(kSuffix)) return "";
  std::string name = items[0].string();
  name.resize(name.size() - kSuffix.size());
  for (const std::string& type : {lower_case(name), snake_case(name)}) {
    if (find_family(type) != nullptr || find_wrapper(type) != nullptr) return type;
  }
  return "";
}

std::string type_of(const Json& config) {
  const Json named = config["model_type"] | config["_class_name"];
  const std::string type = named ? named.string() : "";
  return type.empty() ? type_from_architecture(config) : type;
}

bool is_params_file(const Level& level) {
  return (level.type.empty() || level.type == "transformer") && level.config["dim"] &&
         level.config["n_heads"];
}

std::string wrapped_type(const Wrapper& wrapper, const Json& inner) {
  const Json named = inner["model_type"];
  if (wrapper.any_inner_type && named) {
    if (wrapper.inner_type != wrapper.model_type) return named.string();
    if (!rotates_like_llama(named.string())) {
      named.must_be("a family that rotates as Llama does, to take " + std::string(wrapper.model_type) +
                    "'s defaults; pass the text config alone");
    }
  }
  return std::string(wrapper.inner_type);
}

// Looks for the language model of a wrapper that has no row.
Json usual_inner_config(const Level& level) {
  const Json& config = level.config;
  if (config["text_config"] || find_family(level.type) != nullptr) return config["text_config"];
  const bool stands_alone = config["rope_theta"] || config["rope_parameters"] || has_no_rotation(level.type);
  for (const char* key : {"llm_config", "language_config", "language_model_config", "llm_cfg",
                          "thinker_config", "vlm_config", "decoder_config", "decoder"}) {
    Json inner = config[key];
    if (inner.is_object() && (inner["model_type"] || !stands_alone)) return inner;
  }
  return {};
}

// Steps from a wrapper to the model that it holds. Returns false if `level` is no wrapper.
bool unwrap(Level& level) {
  if (const Wrapper* wrapper = find_wrapper(level.type)) {
    Json inner = level.config[wrapper->key];
    // VILA may give the path of a folder in place of a config.
    if (inner.is_string()) inner.must_be("an object; pass the config of that model itself");
    if (!inner && wrapper->any_inner_type && wrapper->inner_type != level.type)
      inner = usual_inner_config(level);
    if (!inner && wrapper->inner_type == level.type) return false;
    level = {inner | level.config, wrapped_type(*wrapper, inner)};
    return true;
  }
  const Json inner = usual_inner_config(level);
  if (!inner) return false;
  const bool keeps_type = !inner["model_type"] && find_family(level.type) != nullptr;
  level = {inner, keeps_type ? level.type : type_of(inner)};
  return true;
}

// A tower stands beside the language model, so this looks at each level on the way to that.
Level find_tower(Level level, std::string_view tower) {
  const std::string name(tower);
  do {
    for (const std::string& key : {name + "_config", name + "_encoder", name + "_tower_cfg", name}) {
      const Json inner = level.config[key];
      if (!inner.is_object()) continue;
      const bool mistral = level.type == "mistral_large4" || is_params_file(level);
      if (mistral && tower == "vision") return {inner, "pixtral_params"};
      const std::string type = type_of(inner);
      const std::string usual = tower == "vision" ? vision_tower_type(level.type) : "";
      const bool known = find_family(usual) != nullptr || !reason_to_refuse(usual).empty();
      // Older files give the tower its model's type, or none.
      if (type.empty() || type == level.type) return {inner, known ? usual : ""};
      return {inner, type};
    }
  } while (unwrap(level));
  refuse("tower is ", shown(tower), ", but the config has no ", shown(name + "_config"));
}

// Some model types cover two architectures, which one key tells apart.
void pick_variant(Level& level) {
  if (level.type == "deepseek_v2" && !level.config["use_mla"].boolean_or(true)) level.type = "deepseek";
  if (level.type == "chatglm" && level.config["position_encoding_2d"]) level.type = "chatglm_2d";
}

// Code that ships with a model may add a rotation to a type that has none, and keep the type's name.
bool adds_a_rotation(const Json& config) {
  const Json kind = config["position_embedding_type"];
  const Json attention = config["attn_config"];
  return (kind.is_string() && names_rotation(kind.string())) ||
         (attention.is_object() && attention["rope"].shown() == "true");
}

void check_declares_no_other_embedding(const Json& config) {
  for (const char* key : {"alibi", "use_alibi"}) {
    if (config[key].shown() == "true")
      refuse(config[key].name(), " is true, so this model uses ALiBi and has no rotation");
  }
  for (const std::string& key : config.keys_where(switches_the_rotation)) {
    if (config[key].shown() == "false")
      refuse(config[key].name(), " is false, so this model has no rotation");
  }
  const Json kind = config["position_embedding_type"];
  if (kind.is_string() && !names_rotation(kind.string())) {
    refuse(kind.name(), " is ", kind.shown(), ", so this model has no rotation");
  }
}

// A family's default sizes stand in for keys that a file leaves out. They must not stand in for sizes that
// another tool's layout keeps under other names, as those of MLC and MLX do.
void check_layout(const Json& config, const Family& family) {
  const Dialect& dialect = *family.dialect;
  const auto check = [&](std::string_view key, std::string_view alias, int fallback,
                         std::initializer_list<std::string_view> other_keys) {
    if (fallback == 0 || config[key] || config[alias]) return;
    for (const std::string_view other_key : other_keys) {
      // The weights beside a file with n_heads are in Meta's order, so even the default size is no match.
      const Json other = config[other_key];
      if (!other || (other.equals(fallback) && other_key != "n_heads")) continue;
      refuse(other.name(), " is ", other.shown(), " and ", key,
             " is missing, so this file is in another tool's layout, whose weights may be in another order; "
             "give the model's own config.json or params.json");
    }
  };
  check(dialect.hidden_size_key, dialect.hidden_size_alias, family.hidden_size,
        {"model_config", "dim", "d_model", "model_dim", "n_embd", "n_embed"});
  check("num_attention_heads", dialect.heads_alias, family.heads, {"n_heads", "n_head", "num_heads"});

  const auto has_sizes = [&](const Json& level) {
    return level[dialect.hidden_size_key] || level[dialect.hidden_size_alias] ||
           level["num_attention_heads"] || level[dialect.heads_alias];
  };
  if (family.hidden_size == 0 || has_sizes(config)) return;
  for (const Json& inner : config.objects()) {
    if (names_tower(std::string_view(inner.name()).substr(config.name().size()))) continue;
    if (!has_sizes(inner) && !inner["dim"] && !inner["n_heads"]) continue;
    // An object with a type of its own describes another part of the model.
    if (inner["model_type"] && !inner["model_type"].equals(config["model_type"])) continue;
    refuse("the sizes are under ", inner.name(),
           " and not beside it, so this file is in another tool's layout; give the model's own config.json");
  }
}

// In an image, Hunyuan VL turns the two channels of a pair by different axes. For text the axes agree, and a
// Rope of one axis, which takes no other positions, is right.
void check_asks_for_text_alone(const Json& config, bool pairing_given) {
  const Json keys = config["rope_scaling"] | config["rope_parameters"];
  const Json sections = keys["mrope_section"] | keys["xdrope_section"];
  if (pairing_given && !sections) return;
  refuse(
      "in an image, Hunyuan VL turns the two channels of a pair by different angles, which is not a "
      "rotation; for text alone, give the split_half pairing",
      sections ? " and ignore '" + sections.name() + "'" : "");
}

const Family& family_of(const Level& level, bool pairing_given, std::string_view advice) {
  if (const Family* family = find_family(level.type)) return *family;
  if (is_params_file(level)) return params_family();
  if (level.type == "hunyuan_vl_text") {
    check_asks_for_text_alone(level.config, pairing_given);
    return literal_family();
  }
  const Json name = level.config["model_type"] | level.config["_class_name"];
  const std::string subject = name.name() + " is " + (name ? name.shown() : shown(level.type));
  if (!adds_a_rotation(level.config)) {
    const std::string_view reason = reason_to_refuse(level.type);
    if (!reason.empty()) refuse(subject, ", and this model ", reason);
    if (has_no_rotation(level.type)) refuse(subject, ", and this model has no rotation", advice);
  }
  check_declares_no_other_embedding(level.config);
  if (pairing_given) return literal_family();
  if (level.type.empty())
    refuse(name.name(),
           " is missing; give the model's own config.json, or the pairing that these weights have");
  refuse(subject, ", which is no family known to use RoPE; if the model does rotate, give its pairing");
}

void check_rotates(const Json& config, const RotationSwitch& condition) {
  if (condition.key.empty()) return;
  const Json value = config[condition.key];
  value.mark_used();
  const bool on_if_null = condition.on_if_absent && condition.value == "false";
  const bool on_without_value = value.is_null() ? on_if_null : condition.on_if_absent;
  if (value ? value.shown() != condition.value : !on_without_value) {
    refuse(value.name(), " is ", value.shown(), ", and this model has a rotation only if it is ",
           condition.value);
  }
}

ropekit_pairing pairing_of(const Json& config, const Family& family) {
  const auto& [key, values] = family.dialect->other_pairing_if;
  const Json value = config[key];
  if (!values[0].starts_with('"')) std::ignore = value.boolean_or(values[0] == "false");
  value.mark_used();
  if (std::ranges::count(values, value.shown()) == 0) return family.pairing;
  return family.pairing == ROPEKIT_INTERLEAVED ? ROPEKIT_SPLIT_HALF : ROPEKIT_INTERLEAVED;
}

}  // namespace

ModelPart find_model_part(const Json& root, ropekit_pairing pairing, std::string_view tower) {
  Level level{root, type_of(root)};
  const bool is_indexer = tower == "indexer";
  if (!tower.empty() && !is_indexer) level = find_tower(level, tower);
  std::vector<Json> wrappers;
  for (Level outer = level; unwrap(level); outer = level) {
    const bool nested = level.config.name() != outer.config.name();
    if (nested && !has_own_rope_settings(outer.type)) wrappers.push_back(outer.config);
  }
  pick_variant(level);

  const bool has_towers = tower.empty() && (root["vision_config"] || root["audio_config"]);
  const Family& family =
      family_of(level, pairing != 0, has_towers ? "; to read one of its towers, give the tower" : "");
  const Dialect& dialect = *family.dialect;
  check_layout(level.config, family);
  check_rotates(level.config, dialect.rotates_if);
  const ropekit_pairing own_pairing = pairing_of(level.config, family);
  return {level.config, family,   dialect,   pairing != 0 ? pairing : own_pairing,
          pairing != 0, wrappers, is_indexer};
}

}  // namespace ropekit::detail
