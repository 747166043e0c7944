#include "host/model/config/families.hpp"

#include "host/model/config/families/table.hpp"

namespace ropekit::detail {

const Family* find_family(std::string_view model_type) {
  for (const auto table :
       {transformers_families(), vision_families(), remote_code_families(), diffusers_families()}) {
    if (const Family* family = find_row(table, model_type)) return family;
  }
  return nullptr;
}

bool rotates_like_llama(std::string_view model_type) {
  const Family* family = find_family(model_type);
  return family != nullptr && family->pairing == kSplitHalf && family->dialect == &kLlama;
}

const Family& literal_family() {
  static constexpr Dialect kLiteral{.quirks = kLatentIfGiven,
                                    .meanings = kLiteralMeanings,
                                    .partial = Partial::honoured,
                                    .rotary_dim_key = "rotary_dim",
                                    .head_dim_alias = "kv_channels",
                                    .rotates_if = {"alibi", "false", true}};
  static constexpr Family kUnknown{"", 0, 0, 0, 0, 0, 0, &kLiteral};
  return kUnknown;
}

const Family& params_family() {
  static constexpr Dialect kParams{.quirks = kLatentIfGiven,
                                   .own_keys = OwnKeys::params,
                                   .partial = Partial::honoured,
                                   .rotary_dim_key = "rotary_dim",
                                   .hidden_size_alias = "dim",
                                   .heads_alias = "n_heads",
                                   .other_pairing_if = {"use_hf_rope", {"true"}}};
  static constexpr Family kUnnamed{"", kInterleaved, 0, 0, 0, 0, 0, &kParams};
  return kUnnamed;
}

}  // namespace ropekit::detail
