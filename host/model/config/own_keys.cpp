#include "host/model/config/own_keys.hpp"

#include <algorithm>

#include "host/model/config/key_names.hpp"
#include "host/refusal.hpp"

namespace ropekit::detail {
namespace {

Json constant(double value) { return Json().or_default(value); }

Json width_of_a_head(const Json& size, const Json& heads) {
  const int64_t count = heads.integer(1, 1 << 30);
  const int64_t width = size.integer(count, 1 << 30) / count;
  return constant(static_cast<double>(width));
}

void set_scaling(Parameters& parameters, ropekit_scheme scheme, double factor,
                 const Json& trained_length = {}) {
  auto scaling = sized<ropekit_scaling>();
  scaling.scheme = scheme;
  scaling.factor = factor;
  if (scheme != ROPEKIT_SCHEME_LINEAR)
    scaling.original_max_position_embeddings = trained_length.integer(2, kMaxTrainedLength);
  parameters.own_scaling = scaling;
}

// The 7B and the 13B share a type but not their code, and only the 7B's reads max_position_embeddings.
void check_baichuan_rotates(const Json& config) {
  if (!config["max_position_embeddings"] || config["hidden_size"].equals(5120)) {
    refuse(
        "this is a Baichuan of the 13B kind, which uses ALiBi and has no rotation; the 7B kind has "
        "max_position_embeddings, and a hidden_size other than 5120");
  }
}

// ChatGLM2 divides positions by rope_ratio, while ChatGLM3 and GLM-4 multiply theta by it. The first two have
// the same keys and vocabulary, so only a name or one of ChatGLM3's published ratios tells them apart.
void read_chatglm(const Json& config, Parameters& parameters) {
  const Json ratio = config["rope_ratio"];
  if (!ratio || ratio.positive() == 1) return;
  const Json path = config["_name_or_path"];
  const std::string name = path.is_string() ? lower_case(path.string()) : "";
  if (name.find("chatglm2") != std::string::npos) {
    set_scaling(parameters, ROPEKIT_SCHEME_LINEAR, ratio.number());
    return;
  }
  const bool third = name.find("chatglm3") != std::string::npos || ratio.equals(50) || ratio.equals(500);
  if (!third && config["padded_vocab_size"].equals(65024)) {
    refuse(ratio.name(), " divides positions in ChatGLM2 but multiplies theta in ChatGLM3; set ", path.name(),
           R"( to "chatglm2" or "chatglm3")");
  }
  parameters.theta = constant(1e4 * ratio.number());
}

void read_clvp(const Json& config, Parameters& parameters) {
  const int64_t projection = config["projection_dim"].or_default(768).integer(1, 1 << 30);
  const int64_t heads = config["num_attention_heads"].or_default(12).integer(1, 1 << 30);
  parameters.rotary_dim = constant(static_cast<double>(std::max(projection / (2 * heads), int64_t{32})));
}

void read_internlm(const Json& rotary, Parameters& parameters) {
  if (!rotary) return;
  rotary.mark_used();
  parameters.own_block = rotary;
  parameters.theta = rotary["base"];
  const std::string type = rotary["type"].string();
  if (type == "origin") return;
  if (type != "dynamic") rotary["type"].must_be("origin or dynamic");
  set_scaling(parameters, ROPEKIT_SCHEME_DYNAMIC_NTK, rotary["scaling_factor"].or_default(1).positive(),
              parameters.max_length);
}

void read_nomic(const Json& config, bool scaled, Parameters& parameters) {
  const Json fraction = config["rotary_emb_fraction"];
  if (fraction.equals(0)) refuse(fraction.name(), " is 0, so this model has no rotation");
  if (fraction && !fraction.equals(1)) {
    const Json width = width_of_a_head(config["n_embd"].or_default(768), config["n_head"].or_default(12));
    parameters.rotary_dim = constant(partial_width(fraction, static_cast<int>(width.number())));
  }
  const Json factor = config["rotary_scaling_factor"];
  if (scaled || !factor || factor.number() == 0) return;
  set_scaling(parameters, ROPEKIT_SCHEME_DYNAMIC_NTK, factor.positive(),
              config["max_trained_positions"].or_default(2048));
}

void read_params(const Json& config, Parameters& parameters) {
  if (config["use_scaled_rope"].boolean_or(false)) parameters.unstated_scaling = config["use_scaled_rope"];
  if (config["inter_dim"] && config["qk_rope_head_dim"]) {
    refuse(
        "inter_dim marks a file of DeepSeek's own code, which keeps its YaRN in that code; give the model's "
        "config.json");
  }
  if (config["lerope"] && config["lerope"].shown() != "false") {
    refuse("lerope is set, so this model's frequencies are in its weights; give them as inv_freq");
  }
  // Only Meta's files have multiple_of. Mistral's code has had two defaults, so its files must give theta.
  if (config["multiple_of"]) parameters.theta = parameters.theta.or_default(1e4);
  const Json yarn = config["yarn"];
  if (yarn.keys().empty()) return;
  yarn.mark_used();
  parameters.own_block = yarn;
  set_scaling(parameters, ROPEKIT_SCHEME_YARN, yarn["factor"].positive(),
              yarn["original_max_position_embeddings"]);
  if (yarn["beta"]) parameters.own_scaling->beta_fast = yarn["beta"].positive();
  if (yarn["alpha"]) parameters.own_scaling->beta_slow = yarn["alpha"].positive();
  // Equal mscales give an attention factor of 1. A latent model puts YaRN's scale in its softmax.
  if (!yarn["apply_scale"].boolean_or(true) || config["qk_rope_head_dim"]) {
    parameters.own_scaling->mscale = parameters.own_scaling->mscale_all_dim = 1;
  }
}

void read_phi3_small(const Json& config, bool scaled, Parameters& parameters) {
  const Json scale = config["rope_position_scale"];
  if (scaled) {
    const Json mscale = parameters.scheme["short_mscale"];
    if (!mscale)
      mscale.must_be("given, as this model's LongRoPE derives no attention factor in the usual way");
  } else if (scale && scale.positive() != 1) {
    set_scaling(parameters, ROPEKIT_SCHEME_LINEAR, 1 / scale.number());
  }
}

// Qwen's alpha is 1, 3, 7 and so on, rising each time that the length doubles. That is dynamic NTK with a
// factor of 2, at the next such length.
void read_qwen(const Json& config, Parameters& parameters) {
  if (!config["use_dynamic_ntk"].boolean_or(true)) return;
  set_scaling(parameters, ROPEKIT_SCHEME_DYNAMIC_NTK, 2, config["seq_length"]);
  parameters.length_doubles = true;
}

void read_whisper(const Json& sizes, LayerSettings& layer) {
  if (sizes["d_model"]) layer.head_dim = width_of_a_head(sizes["d_model"], sizes["encoder_attention_heads"]);
}

// Yuan 2 M32 has wider heads, and still rotates only hidden size over heads of their channels.
void read_yuan(const Json& config, LayerSettings& layer) {
  const Json projection = config["attention_projection_size"];
  if (!projection) return;
  layer.head_dim = width_of_a_head(projection, config["num_attention_heads"]);
  layer.parameters.rotary_dim = width_of_a_head(config["hidden_size"], config["num_attention_heads"]);
}

}  // namespace

void read_own_keys(const ModelPart& model, LayerSettings& layer) {
  if (model.dialect.own_keys == OwnKeys::none) return;
  const Json& config = model.config;
  Parameters& parameters = layer.parameters;
  const bool scaled = scheme_of(parameters) != ROPEKIT_SCHEME_DEFAULT;
  switch (model.dialect.own_keys) {
    case OwnKeys::none: break;
    case OwnKeys::baichuan: check_baichuan_rotates(config); break;
    case OwnKeys::chatglm: read_chatglm(config, parameters); break;
    case OwnKeys::clvp: read_clvp(config, parameters); break;
    case OwnKeys::internlm: read_internlm(config["rotary"], parameters); break;
    case OwnKeys::nomic: read_nomic(config, scaled, parameters); break;
    case OwnKeys::params: read_params(config, parameters); break;
    case OwnKeys::phi3_small: read_phi3_small(config, scaled, parameters); break;
    case OwnKeys::qwen: read_qwen(config, parameters); break;
    case OwnKeys::whisper: read_whisper(config["whisper_config"], layer); break;
    case OwnKeys::yuan: read_yuan(config, layer); break;
  }
  if (scaled && parameters.own_scaling) {
    refuse(parameters.scheme.name(),
           " names a scheme, but this model's own keys already scale it; keep only one");
  }
}

}  // namespace ropekit::detail
