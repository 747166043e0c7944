#include "host/model/config/indexer.hpp"

#include "host/model/config/families/table.hpp"
#include "host/model/config/key_names.hpp"
#include "host/refusal.hpp"

namespace ropekit::detail {
namespace {

struct Indexer {
  std::string_view model_type;
  ropekit_pairing pairing;
  Head head;
  std::string_view head_dim_key;
  int head_dim;                   // This is the key's default, or zero.
  std::string_view layer_type{};  // This is empty if all layers share their settings.
};

constexpr Indexer kIndexers[] = {
    {"axk2", kSplitHalf, Head::leading, "index_head_dim", 128},
    {"deepseek_v32", kSplitHalf, Head::leading, "index_head_dim", 128},
    {"deepseek_v4", kInterleaved, Head::trailing, "index_head_dim", 128, "compress"},
    {"deepseek_v41_text", kInterleaved, Head::trailing, "index_head_dim", 0, "compress"},
    {"dots3_note_text", kInterleaved, Head::leading, "index_head_dim", 128, "indexed_attention"},
    {"glm_moe_dsa", kInterleaved, Head::leading, "index_head_dim", 128},
    {"hy_v4", kInterleaved, Head::trailing, "index_head_dim", 128},
    {"hy_v4_vl_text", kInterleaved, Head::trailing, "index_head_dim", 128},
    {"minimax_m3_vl_text", kSplitHalf, Head::leading, "index_head_dim", 128},
    {"qwen4_exp_text", kSplitHalf, Head::leading, "indexer_head_dim", 0},
    {"qwen4_moe_text", kSplitHalf, Head::leading, "indexer_head_dim", 256},
    {"qwen4_text", kSplitHalf, Head::leading, "indexer_head_dim", 256},
};
static_assert(is_sorted_once<Indexer>(kIndexers));

const Indexer& indexer_of(const ModelPart& model) {
  if (const auto* indexer = find_row<Indexer>(kIndexers, model.family.model_type)) return *indexer;
  refuse("tower is 'indexer', but this model_type has no indexer that is known to rotate heads of its own");
}

bool describes_indexer_heads(std::string_view key) {
  return key.starts_with("index") && (names_rotation(key) || key.ends_with("_dim"));
}

}  // namespace

std::string indexer_layer_type(const ModelPart& model, const std::string& asked) {
  const std::string_view own = indexer_of(model).layer_type;
  if (!own.empty() && !asked.empty() && asked != own)
    refuse("this model's ", shown(asked), " layers have no indexer; leave the layer_type out");
  return std::string(own);
}

ropekit_rope on_indexer_heads(const ModelPart& model, ropekit_rope rope) {
  const Indexer& indexer = indexer_of(model);
  const Json& config = model.config;
  Spec& spec = rope.spec;
  const int rotary_dim = 2 * spec.pairs;

  // MiniMax M3's published files have the width in an object, which wins.
  const Json own_width = config[indexer.head_dim_key];
  own_width.mark_used();
  const Json width = own_width.or_default(indexer.head_dim);
  const Json nested_width = config["sparse_attention_config"]["sparse_index_dim"];
  spec.head_dim =
      static_cast<int>((nested_width ? nested_width : width).integer(rotary_dim, ROPEKIT_MAX_HEAD_DIM));
  spec.rotary_offset = indexer.head == Head::trailing ? spec.head_dim - rotary_dim : 0;

  const bool interleaved = config["indexer_rope_interleave"].boolean_or(indexer.pairing == kInterleaved);
  if (!model.pairing_is_given) spec.interleaved = interleaved;

  for (const std::string& key : config.keys_where(describes_indexer_heads)) {
    const Json value = config[key];
    if (!value || value.used() || value.equals(names_rotation(key) ? rotary_dim : spec.head_dim)) continue;
    refuse(value.name(), " is ", value.shown(),
           ", but would have no effect: this model's indexer does not read it. Correct or remove it, or "
           "ignore '",
           value.name(), "'");
  }
  return rope;
}

}  // namespace ropekit::detail
