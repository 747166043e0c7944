#include "host/model/config/parameters.hpp"

#include <algorithm>
#include <cmath>

#include "host/model/config/unread_keys.hpp"
#include "host/refusal.hpp"
#include "ropekit/detail/spec.hpp"

namespace ropekit::detail {
namespace {

int64_t length(const Json& value) { return value.integer(2, kMaxTrainedLength); }

// The options read zero as unset, so a zero in the file must be refused here.
double positive_or_unset(const Json& value) { return value ? value.positive() : 0; }
double number_or_unset(const Json& value) { return value ? value.number() : 0; }

double share(const Json& partial_factor) {
  if (partial_factor.positive() > 1) partial_factor.must_be("above 0 and at most 1");
  return partial_factor.number();
}

std::vector<double> divisors(const Json& list) {
  std::vector<double> values;
  for (const Json& item : list.items()) values.push_back(item.positive());
  return values;
}

Json type_key(const Parameters& parameters) {
  const Json& keys = parameters.scheme;
  const bool beaten = parameters.meanings.type_beats_default && keys["rope_type"].shown() == R"("default")";
  return beaten && keys["type"] ? keys["type"] : keys["rope_type"] | keys["type"];
}

bool is_deepseek_yarn(std::string_view name) {
  return name == "deepseek_yarn" || name == "deepseek_llama_scaling";
}

// Reads a scheme's keys into a ropekit_scaling, and owns the lists that it points into.
class SchemeReader {
 public:
  SchemeReader(const Parameters& parameters, int64_t seq_len)
      : parameters_(parameters), keys_(parameters.scheme) {
    if (parameters.own_scaling) {
      scaling_ = *parameters.own_scaling;
      return;
    }
    scaling_.scheme = scheme_of(parameters);
    const Json type = type_key(parameters);
    const std::string name = type ? type.string() : "";
    if (scaling_.scheme == ROPEKIT_SCHEME_YARN || scaling_.scheme == ROPEKIT_SCHEME_LONGROPE ||
        parameters.meanings.always_attention_factor) {
      attention_factor_ = positive_or_unset(keys_["attention_factor"]);
    }
    switch (scaling_.scheme) {
      case ROPEKIT_SCHEME_LINEAR: scaling_.factor = keys_["factor"].positive(); break;
      case ROPEKIT_SCHEME_DYNAMIC_NTK: read_dynamic(); break;
      case ROPEKIT_SCHEME_NTK_ALPHA: read_ntk(name == "ntk"); break;
      case ROPEKIT_SCHEME_YARN: read_yarn(is_deepseek_yarn(name)); break;
      case ROPEKIT_SCHEME_LLAMA3: read_llama3(); break;
      case ROPEKIT_SCHEME_LONGROPE: read_longrope(); break;
      case ROPEKIT_SCHEME_PROPORTIONAL: read_proportional(); break;
      default: return;
    }
    if (parameters.meanings.mscale_by_length && (keys_["short_mscale"] || keys_["long_mscale"]))
      read_mscales(seq_len);
  }
  SchemeReader(const SchemeReader&) = delete;
  SchemeReader& operator=(const SchemeReader&) = delete;

  [[nodiscard]] const ropekit_scaling& scaling() const { return scaling_; }
  // This is zero if the scheme is left to derive it.
  [[nodiscard]] double attention_factor() const { return attention_factor_; }

  // This is zero unless the scheme is vLLM's "ntk", whose factor is then the scaling's alpha.
  [[nodiscard]] double ntk_mix() const { return ntk_mix_; }

 private:
  void read_ntk(bool mixed) {
    scaling_.alpha = keys_[mixed ? "factor" : "alpha"].positive();
    if (mixed) ntk_mix_ = keys_["mixed_b"].or_default(1).positive();
  }

  void read_original_length() {
    scaling_.original_max_position_embeddings = length(parameters_.original_length | parameters_.max_length);
  }

  [[nodiscard]] double length_ratio() const {
    return static_cast<double>(length(parameters_.max_length)) /
           static_cast<double>(scaling_.original_max_position_embeddings);
  }

  void read_dynamic() {
    scaling_.factor = keys_["factor"].positive();
    const Json trained = keys_["max_trained_positions"];
    scaling_.original_max_position_embeddings =
        length(trained ? trained : parameters_.max_length | parameters_.original_length);
  }

  void read_yarn(bool deepseek) {
    read_original_length();
    scaling_.factor = keys_["factor"].is_null() ? length_ratio() : keys_["factor"].positive();
    scaling_.beta_fast = number_or_unset(keys_["beta_fast"]);
    scaling_.beta_slow = number_or_unset(keys_["beta_slow"]);
    scaling_.mscale = number_or_unset(keys_["mscale"]);
    scaling_.mscale_all_dim = number_or_unset(keys_["mscale_all_dim"]);
    scaling_.no_truncate = keys_["truncate"].boolean_or(true) ? 0 : 1;
    // DeepSeek's own form takes the ratio even if one of its terms is missing or zero.
    if (deepseek && attention_factor_ == 0) {
      attention_factor_ = yarn_gain(scaling_.factor, keys_["mscale"].or_default(1).number()) /
                          yarn_gain(scaling_.factor, scaling_.mscale_all_dim);
    }
  }

  void read_llama3() {
    read_original_length();
    scaling_.factor = keys_["factor"].positive();
    scaling_.low_freq_factor = keys_["low_freq_factor"].positive();
    scaling_.high_freq_factor = keys_["high_freq_factor"].positive();
  }

  void read_longrope() {
    read_original_length();
    short_factor_ = divisors(keys_["short_factor"]);
    long_factor_ = divisors(keys_["long_factor"]);
    scaling_.short_factor = short_factor_.data();
    scaling_.short_factor_count = short_factor_.size();
    scaling_.long_factor = long_factor_.data();
    scaling_.long_factor_count = long_factor_.size();
    scaling_.factor = positive_or_unset(keys_["factor"]);
    if (scaling_.factor == 0 && parameters_.max_length) scaling_.factor = length_ratio();
  }

  void read_proportional() {
    scaling_.factor = positive_or_unset(keys_["factor"]);
    if (parameters_.partial_factor) scaling_.partial_rotary_factor = share(parameters_.partial_factor);
  }

  void read_mscales(int64_t seq_len) {
    if (scaling_.scheme != ROPEKIT_SCHEME_LONGROPE)
      refuse("short_mscale and long_mscale need longrope scaling");
    const double within = keys_["short_mscale"].positive();
    const double beyond = keys_["long_mscale"].positive();
    attention_factor_ = seq_len > scaling_.original_max_position_embeddings ? beyond : within;
  }

  const Parameters& parameters_;
  const Json& keys_;
  ropekit_scaling scaling_ = sized<ropekit_scaling>();
  std::vector<double> short_factor_;
  std::vector<double> long_factor_;
  double attention_factor_ = 0;
  double ntk_mix_ = 0;
};

// Returns the axis of each pair, or nothing for a model with one axis.
std::vector<int32_t> read_axes(const Parameters& parameters, int pairs) {
  if (parameters.axes == AxisLayout::alternating) return lay_out_axes(parameters.axes, {}, pairs);
  const Json& keys = parameters.scheme;
  const Json given = parameters.sections | keys["mrope_section"];
  if (!given && parameters.default_sections[0] == 0) return {};
  if (!given) return lay_out_axes(parameters.axes, parameters.default_sections, pairs);

  std::vector<int32_t> sections;
  for (const Json& item : given.items()) sections.push_back(static_cast<int32_t>(item.integer(0, kMaxPairs)));
  if (parameters.axes != AxisLayout::none) {
    if (sections.size() != parameters.default_sections.size())
      given.must_be("a list of 3, for time, height and width");
    return lay_out_axes(parameters.axes, sections, pairs);
  }
  const bool interleaved = keys["mrope_interleaved"].boolean_or(false);
  return lay_out_axes(interleaved ? AxisLayout::interleaved : AxisLayout::blocks, sections, pairs);
}

int64_t doubled_until_it_holds(int64_t trained, int64_t seq_len) {
  while (trained < seq_len && trained < int64_t{1} << 62) trained *= 2;
  return trained;
}

// Builds the two variants that no ropekit_scaling describes, as well as all others.
ropekit_rope make_scaled_rope(ropekit_rope_options options, const SchemeReader& scheme, bool length_doubles) {
  const ropekit_scaling& scaling = scheme.scaling();
  const int64_t seq_len = options.seq_len;
  if (length_doubles && seq_len > scaling.original_max_position_embeddings) {
    options.seq_len = doubled_until_it_holds(scaling.original_max_position_embeddings, seq_len);
    ropekit_rope rope = make_rope(options);
    rope.min_valid_length = rope.max_valid_length = seq_len;
    return rope;
  }
  ropekit_rope rope = make_rope(options);
  if (scheme.ntk_mix() == 0) return rope;
  const double theta = options.theta;
  const std::vector<double> inv_freq = mixed_ntk(theta, rope.spec.pairs, scaling.alpha, scheme.ntk_mix());
  options.theta = 0;
  options.scaling = nullptr;
  options.inv_freq = inv_freq.data();
  options.inv_freq_count = inv_freq.size();
  rope = make_rope(options);
  rope.scheme = ROPEKIT_SCHEME_NTK_ALPHA;
  rope.theta = theta;
  return rope;
}

}  // namespace

ropekit_scheme scheme_of(const Parameters& parameters) {
  const Json& keys = parameters.scheme;
  const Json type = type_key(parameters);
  if (!type && (keys["factor"] || keys["alpha"] || keys["long_factor"])) {
    type.must_be("given, to say which scheme the factor belongs to");
  }
  const std::string name = type ? type.string() : "default";
  if (name == "axial" && parameters.meanings.axial_is_unscaled) return ROPEKIT_SCHEME_DEFAULT;
  if (is_deepseek_yarn(name)) return ROPEKIT_SCHEME_YARN;
  if (name == "ntk") return ROPEKIT_SCHEME_NTK_ALPHA;
  if (name == "mrope") {
    const Json sections = keys["mrope_section"];
    if (!sections && parameters.default_sections[0] == 0) sections.must_be("given, since the type is mrope");
    return ROPEKIT_SCHEME_DEFAULT;
  }
  if (name == "su" || (name == "yarn" && parameters.meanings.yarn_is_longrope))
    return ROPEKIT_SCHEME_LONGROPE;
  if (name == "dynamic" && parameters.meanings.alpha_fixes_ntk && number_or_unset(keys["alpha"]) != 0) {
    return ROPEKIT_SCHEME_NTK_ALPHA;
  }
  std::string known = "one of";
  for (ropekit_scheme scheme = 0; scheme_name(scheme) != nullptr; ++scheme) {
    if (name == scheme_name(scheme)) return scheme;
    known.append(scheme == 0 ? " " : ", ").append(scheme_name(scheme));
  }
  type.must_be(known);
}

int partial_width(const Json& partial_factor, int head_dim) {
  const auto width = static_cast<int>(head_dim * share(partial_factor));
  if (width < 2)
    partial_factor.must_be("large enough to cover a pair of head_dim " + std::to_string(head_dim));
  return width;
}

ropekit_rope rope_with_parameters(ropekit_rope_options options, const Parameters& parameters) {
  const SchemeReader scheme(parameters, options.seq_len);
  options.scaling = &scheme.scaling();
  if (const double factor = scheme.attention_factor(); factor != 0) {
    if (options.attention_factor != 0 && options.attention_factor != factor) {
      refuse("attention_factor is ", options.attention_factor, ", but the scaling gives ", factor);
    }
    options.attention_factor = factor;
  }

  const std::vector<int32_t> axes = read_axes(parameters, checked_rotary_dim(options) / 2);
  if (options.pair_axis_count == 0) {
    options.pair_axis = axes.data();
    options.pair_axis_count = axes.size();
  }
  ropekit_rope rope = make_scaled_rope(options, scheme, parameters.length_doubles);
  if (!axes.empty() && rope.pair_axis != axes) refuse("pair_axis differs from mrope_section; give only one");
  return rope;
}

ropekit_rope rope_from_parameters(ropekit_rope_options options, const Json& json,
                                  const Parameters& defaults) {
  if (options.scaling != nullptr && options.scaling->scheme != ROPEKIT_SCHEME_DEFAULT) {
    refuse("give the scaling as options or as JSON, not both");
  }
  for (const std::string& key : json.keys()) {
    if (json[key].is_object())
      refuse("the parameters are keyed by layer type; pass one, such as ", shown(key));
  }
  const Parameters parameters{
      .scheme = json,
      .theta = json["rope_theta"].or_default(options.theta),
      .partial_factor = json["partial_rotary_factor"] | defaults.partial_factor,
      .original_length = json["original_max_position_embeddings"] | defaults.original_length,
      .max_length = json["max_position_embeddings"] | defaults.max_length};
  if (json["rope_theta"]) {
    const double theta = parameters.theta.positive();
    if (options.theta != 0 && options.theta != theta)
      refuse("theta is ", options.theta, ", but the scaling's rope_theta is ", theta, "; give only one");
    options.theta = theta;
  }
  const Json rope_dim = json["rope_dim"];
  if (rope_dim || (parameters.partial_factor && scheme_of(parameters) != ROPEKIT_SCHEME_PROPORTIONAL)) {
    const int width = rope_dim ? static_cast<int>(rope_dim.integer(2, ROPEKIT_MAX_ROTARY_DIM))
                               : partial_width(parameters.partial_factor, options.head_dim);
    if (options.rotary_dim != 0 && options.rotary_dim != width) {
      refuse("rotary_dim is ", options.rotary_dim, ", but ", (rope_dim | parameters.partial_factor).name(),
             " gives ", width);
    }
    options.rotary_dim = width;
  }
  const BuiltRope built{parameters, rope_with_parameters(options, parameters)};
  refuse_unread_parameters(built);
  return built.rope;
}

}  // namespace ropekit::detail
