#include "host/model/config/unread_keys.hpp"

#include <algorithm>
#include <cmath>
#include <initializer_list>

#include "host/model/config/key_names.hpp"
#include "host/refusal.hpp"

namespace ropekit::detail {
namespace {

using Names = std::initializer_list<std::string_view>;

constexpr std::string_view kNotRead = "this model and scheme do not read it";

bool is_one_of(std::string_view key, Names names) { return std::ranges::count(names, key) != 0; }

bool has_one_of(std::string_view key, Names parts) {
  return std::ranges::any_of(parts,
                             [&](std::string_view part) { return key.find(part) != std::string_view::npos; });
}

bool any_key(std::string_view /*key*/) { return true; }

// These keys of published models say which layers rotate, scale the scores, size a table, pick a kernel, or
// describe another rotation than the one that was asked for.
bool lies_outside_the_rotation(std::string_view key) {
  return is_one_of(key,
                   {"no_rope_layers", "no_rope_layer_interval", "llama_4_scaling_beta", "finetuned",
                    "rope_max_length", "rope_max_seq_len", "rope_full_precision", "flash_rotary",
                    "rope_temporal_scale", "rope_temporal_skip_len", "use_layer3d_rope", "text_rope_max_pos",
                    "ca_rope", "use_rope_layers", "rope_scaling_layers", "use_flash_rotary"}) ||
         std::ranges::any_of(
             Names{"index", "vision_", "audio_", "mm_", "memory_attention_rope_", "unified_3d_mrope_"},
             [&](std::string_view prefix) { return key.starts_with(prefix); });
}

bool names_head_width(std::string_view key) {
  return is_one_of(key, {"head_dim", "head_size", "d_head", "dim_head", "swa_head_dim", "kv_channels"});
}

bool names_pairing(std::string_view key) {
  return has_one_of(key, {"interleave", "traditional", "neox_style", "hf_rope"});
}

bool names_embedding(std::string_view key) {
  return is_one_of(key, {"position_embedding_type", "position_encoding_type"});
}

// A block of parameters may hold these switches where nothing reads them, if their values change nothing.
bool is_known_switch(std::string_view key) {
  return is_one_of(key, {"apply_yarn_scaling", "fope_sep_head", "interleaved", "is_neox_style",
                         "mrope_interleaved", "rope_interleave", "truncate", "use_fope", "use_mrope"});
}

bool holds_theta(std::string_view key, const Json& value) {
  if (!value.is_object())
    return has_one_of(lower_case(key), {"theta", "base"}) || misspelling_of(key) == "rope_theta";
  return value["rope_theta"] ||
         std::ranges::any_of(value.objects(), [](const Json& inner) { return holds_theta("", inner); });
}

bool is_suspect(std::string_view key) {
  return names_embedding(key) || names_rotation(key) || !misspelling_of(key).empty() ||
         names_head_width(key) || key.starts_with("axes_dim") ||
         is_one_of(key, {"theta", "yarn", "yarn_only_types", "alibi", "use_alibi", "use_fope",
                         "use_dynamic_ntk", "is_neox_style", "position_embedding_base", "freq_base",
                         "scaling", "scaling_factor", "factor", "attention_factor", "interleaved"});
}

// Judges the keys that nothing has read, by the Ropes that were built without them.
class UnreadKeys {
 public:
  // A null `model` stands for parameters that a caller wrote, in which no key can be ignored.
  UnreadKeys(std::span<const BuiltRope> built, const ModelPart* model) : built_(built), model_(model) {}

  // Most keys at the top level of a model have nothing to do with the rotation.
  void check_level(const Json& config) const {
    for (const std::string& key : config.keys_where(is_suspect)) {
      const Json value = config[key];
      const std::string_view meant = misspelling_of(key);
      if (is_one_of(key, {"rope_scaling", "rope_parameters"}) && value.is_object()) {
        const bool hidden = key == "rope_parameters" && is_in_use(config["rope_scaling"]);
        check_block(value,
                    hidden ? "rope_scaling replaces all of rope_parameters, so put both in one" : kNotRead);
      } else if (meant.empty()) {
        check_key(key, value, names_pairing(key) ? "give the pairing that these weights have" : kNotRead);
      } else if (names_rotation(meant) || !config[meant]) {
        check_key(key, value, "it may be a misspelling of " + std::string(meant),
                  /*known=*/!value.is_boolean());
      }
    }
  }

  // A wrapper may repeat the keys of its model, and may hold those of its towers.
  void check_wrapper(const Json& wrapper, const Json& inner) const {
    const std::string reason = "the model's settings are under " + inner.name();
    for (const std::string& key : wrapper.keys_where(is_suspect)) {
      const Json value = wrapper[key];
      const std::string_view meant = misspelling_of(key);
      if (names_tower(key) || value.equals(inner[key]) || !(meant.empty() || names_rotation(meant))) continue;
      if (is_one_of(key, {"rope_scaling", "rope_parameters"}) && value.is_object()) {
        check_block(value, reason);
      } else {
        check_key(key, value, reason, /*known=*/meant.empty() || !value.is_boolean());
      }
    }
  }

  // Every key of a block of parameters is about the rotation. The block may be keyed by layer type.
  void check_block(const Json& block, std::string_view reason, bool may_nest = true) const {
    for (const std::string& key : block.keys_where(any_key)) {
      if (block[key].used()) continue;
      if (block[key].is_object() && may_nest) {
        check_block(block[key], reason, false);
      } else if (!repeats_a_parameter(key, block[key])) {
        check_key(key, block[key], reason, /*known=*/!block[key].is_boolean() || is_known_switch(key));
      }
    }
  }

 private:
  // No value is harmless for a key whose meaning is not `known`.
  void check_key(std::string_view key, const Json& value, std::string_view reason, bool known = true) const {
    if (!value || value.used() || lies_outside_the_rotation(key) || (known && changes_nothing(key, value)))
      return;
    const std::string winner = value.overridden_by();
    refuse(value.name(), " is ", value.shown(),
           ", but would have no effect: ", winner.empty() ? std::string(reason) : winner + " overrides it",
           ". ", remedy(key, value));
  }

  // Dropping a theta is no remedy where a default would take its place.
  [[nodiscard]] std::string remedy(std::string_view key, const Json& value) const {
    if (model_ == nullptr) return "Correct or remove it";
    if (holds_theta(key, value) && !model_->dialect.theta_key.empty()) {
      for (const BuiltRope& layer : built_) {
        const Json& theta = layer.parameters.theta;
        if (theta.name().empty() || theta.shares_text_with(value)) continue;
        return "Correct or move it, since without it " + theta.name() + " gets the default of " +
               theta.shown();
      }
    }
    return "Correct or remove it, or ignore '" + value.name() + "'";
  }

  template <class Test>
  [[nodiscard]] bool any_layer(const Test& test) const {
    return std::ranges::any_of(built_, test);
  }

  [[nodiscard]] bool is_in_use(const Json& block) const {
    return block && any_layer([&](const BuiltRope& layer) {
             return layer.parameters.scheme.name().starts_with(block.name());
           });
  }

  // Says whether a second name agrees with the scheme in use. Taking it as a string would count as a use.
  static bool names_the_scheme(const Json& value, const BuiltRope& layer) {
    const Json& keys = layer.parameters.scheme;
    const std::string rival = value.overridden_by();
    if (!rival.empty() && rival != keys["rope_type"].name()) return false;
    const auto is = [&](const std::string& name) { return value.shown() == '"' + name + '"'; };
    const ropekit_scheme scheme = layer.rope.scheme;
    if (is(scheme_name(scheme)) || value.equals(keys["rope_type"])) return true;
    // A scheme may replace an unscaled block, or be added to the block of a multi-axis model.
    if (is("default") || is("mrope")) return rival.empty() || layer.rope.spec.axes > 1;
    if (scheme == ROPEKIT_SCHEME_YARN) return is("deepseek_yarn");
    if (scheme == ROPEKIT_SCHEME_LONGROPE) return is("su") || is("yarn");
    return scheme == ROPEKIT_SCHEME_NTK_ALPHA && (is("dynamic") || is("xdrope"));
  }

  // Says whether a member of a block only repeats or describes what the block in use gives.
  [[nodiscard]] bool repeats_a_parameter(std::string_view key, const Json& value) const {
    return any_layer([&](const BuiltRope& layer) {
      const ropekit_scheme scheme = layer.rope.scheme;
      const Json twin = layer.parameters.scheme[key];
      if (twin.used() && twin.equals(value)) return true;
      if (key == "type" || key == "rope_type") return names_the_scheme(value, layer);
      // Hunyuan's files keep YaRN's keys beside the alpha that replaced them.
      if (scheme == ROPEKIT_SCHEME_NTK_ALPHA &&
          is_one_of(key, {"beta_fast", "beta_slow", "mscale", "mscale_all_dim"}))
        return true;
      if (key == "original_max_position_embeddings")
        return scheme == ROPEKIT_SCHEME_LINEAR || scheme == ROPEKIT_SCHEME_DEFAULT;
      return key == "max_position_embeddings";
    });
  }

  // Says whether a key that was not read is switched off, neutral, or true of the result anyway.
  [[nodiscard]] bool changes_nothing(std::string_view key, const Json& value) const {
    if (value.is_boolean()) return switch_changes_nothing(key, value.shown() == "true");
    if (names_embedding(key)) return embedding_agrees(value);
    if (value.is_list()) return list_changes_nothing(key, value);
    if (has_one_of(key, {"theta", "base"}))
      return any_layer([&](const BuiltRope& layer) { return layer.parameters.theta.equals(value); });
    if (key == "yarn_only_types") return value.shown() == R"("full_attention")";
    if (value.is_string()) return key == "rope_type" && is_one_of(value.string(), {"default", "rope"});
    if (value.is_object()) return value.keys_where(any_key).empty();
    const double number = value.number();
    return any_layer([&](const BuiltRope& layer) {
      const Spec& spec = layer.rope.spec;
      if (has_one_of(key, {"partial", "pct", "percent", "fraction"})) {
        return std::floor(spec.head_dim * number) == 2 * spec.pairs ||
               (number == 1 && spec.rotary_offset != 0);
      }
      // Zamba 2's kv_channels is the width of a head before it is doubled.
      if (key == "kv_channels" && model_ != nullptr && model_->dialect.head == Head::doubled)
        return 2 * number == spec.head_dim;
      // The head_dim of a latent model has no fixed meaning, and its other keys give every width.
      if (names_head_width(key)) return number == 0 || number == spec.head_dim || spec.rotary_offset != 0;
      if (key.ends_with("dim")) return number == 0 || number == 2 * spec.pairs;
      return number == 1 && has_one_of(key, {"factor", "scal", "ratio"});
    });
  }

  [[nodiscard]] bool embedding_agrees(const Json& value) const {
    if (!value.is_string() || model_ == nullptr) return false;
    const std::string kind = value.string();
    // Encoders that descend from BERT keep its default, which their code never reads.
    if (kind == "absolute") return has_one_of(model_->family.model_type, {"bert", "roformer"});
    if (model_->pairing_is_given) return names_rotation(kind);
    return is_one_of(
        kind, {"rope", "rotary", built_.front().rope.spec.interleaved ? "rope_gptj" : "rope_gpt_neox"});
  }

  // A switch changes nothing if it is on for something that the Rope does, or off for something that it
  // lacks.
  [[nodiscard]] bool switch_changes_nothing(std::string_view key, bool on) const {
    const ropekit_rope& rope = built_.front().rope;
    if (key == "mrope_interleaved" || (key == "interleaved" && rope.spec.axes > 1))
      return on != std::ranges::is_sorted(rope.pair_axis);
    if (names_pairing(key)) {
      const bool interleaved = on != has_one_of(key, {"neox_style", "hf_rope"});
      return interleaved == rope.spec.interleaved || (model_ != nullptr && model_->pairing_is_given);
    }
    if (key == "use_mrope") return !on || rope.spec.axes > 1;
    if (switches_the_rotation(key)) return on;
    if (on) return false;
    return !any_layer([&](const BuiltRope& layer) {
      const ropekit_scheme scheme = layer.rope.scheme;
      if (key == "truncate") return scheme == ROPEKIT_SCHEME_YARN;
      if (has_one_of(key, {"ntk", "dynamic"})) return scheme == ROPEKIT_SCHEME_DYNAMIC_NTK;
      return scheme != ROPEKIT_SCHEME_DEFAULT && has_one_of(key, {"scal", "factor", scheme_name(scheme)});
    });
  }

  // A list has a value for each layer, and a theta of zero stands for a layer that does not rotate.
  [[nodiscard]] bool list_changes_nothing(std::string_view key, const Json& list) const {
    if (!has_one_of(key, {"theta", "partial", "yarn_only_types"})) return false;
    return std::ranges::all_of(list.items(), [&](const Json& item) {
      return !item || item.equals(0) || (!item.is_list() && changes_nothing(key, item));
    });
  }

  std::span<const BuiltRope> built_;
  const ModelPart* model_;
};

}  // namespace

void refuse_unread_keys(const ModelPart& model, std::span<const BuiltRope> built) {
  const UnreadKeys unread(built, &model);
  unread.check_level(model.config);
  unread.check_block(built.front().parameters.own_block, kNotRead);
  for (const Json& wrapper : model.wrappers) unread.check_wrapper(wrapper, model.config);
}

void refuse_unread_parameters(const BuiltRope& built) {
  UnreadKeys({&built, 1}, nullptr).check_block(built.parameters.scheme, "this scheme does not read it");
}

}  // namespace ropekit::detail
