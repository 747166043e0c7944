// The models that ship their own code. A row follows that code. Where it has no default, the file must give
// the value.
#include "host/model/config/families/table.hpp"

namespace ropekit::detail {
namespace {

constexpr Dialect kDerivedHead{.quirks = kIgnoresHeadDim};
constexpr Dialect kBaichuan{.quirks = kIgnoresHeadDim, .own_keys = OwnKeys::baichuan, .theta_key = ""};
constexpr Dialect kBailing{.partial = Partial::honoured, .rotary_dim_key = "rotary_dim"};
constexpr Dialect kChatGlm{.own_keys = OwnKeys::chatglm,
                           .partial = Partial::honoured,
                           .partial_factor = 0.5,
                           .theta_key = "",
                           .partial_key = "",
                           .head_dim_alias = "kv_channels",
                           .other_pairing_if = {"original_rope", {"false"}}};
constexpr Dialect kGte{.quirks = kIgnoresHeadDim,
                       .rotates_if = {"position_embedding_type", R"("rope")", true}};
constexpr Dialect kInternLm{.quirks = kIgnoresHeadDim, .own_keys = OwnKeys::internlm, .theta_key = ""};
constexpr LayerRule kMimoRemoteRules[] = {{"full_attention", "rope_theta", 0, true},
                                          {"sliding_attention", "swa_rope_theta", 0, false}};
constexpr Dialect kMimo2{
    .quirks = kNeverScaled | kOwnThetaKeysWin, .partial = Partial::padded, .layer_rules = kMimoRemoteRules};
constexpr Dialect kMiniMax01{.rotating = Rotating::hybrid, .rotary_dim_key = "rotary_dim"};
constexpr Dialect kMolmo{.quirks = kIgnoresHeadDim, .other_pairing_if = {"rope_impl", {R"("interleave")"}}};
constexpr Dialect kNemotronNas{
    .other_pairing_if = {"position_embedding_type", {R"("rope_llama4")", R"("mistral_yarn")"}}};
constexpr Dialect kOpenElm{.theta_key = "rope_freq_constant"};
constexpr Dialect kPhi2{.quirks = kIgnoresHeadDim,
                        .rotary_dim = 32,
                        .rotary_dim_key = "rotary_dim",
                        .theta_key = "",
                        .partial_key = "",
                        .hidden_size_alias = "n_embd",
                        .heads_alias = "n_head",
                        .max_length_alias = "n_positions"};
// These give "yarn" a meaning that is neither YaRN nor LongRoPE, so they lack Phi-3's quirk.
constexpr Dialect kPhi3Vision{
    .quirks = kIgnoresHeadDim, .partial = Partial::honoured, .original_length = 4096};
constexpr Dialect kPhi3Small{.quirks = kIgnoresHeadDim,
                             .meanings = {.mscale_by_length = true},
                             .own_keys = OwnKeys::phi3_small,
                             .theta_key = "rope_embedding_base"};
constexpr Dialect kQwen1{.own_keys = OwnKeys::qwen,
                         .partial = Partial::honoured,
                         .theta_key = "rotary_emb_base",
                         .partial_key = "rotary_pct",
                         .head_dim_alias = "kv_channels"};
constexpr Dialect kRefinedWeb{.quirks = kIgnoresHeadDim,
                              .theta_key = "",
                              .hidden_size_alias = "n_embed",
                              .heads_alias = "n_head",
                              .rotates_if = {"alibi", "false", true}};
constexpr Dialect kStableLmEpoch{.quirks = kIgnoresHeadDim,
                                 .partial = Partial::honoured,
                                 .partial_factor = 0.25,
                                 .partial_key = "rope_pct"};
constexpr Dialect kYuan{.quirks = kIgnoresHeadDim, .own_keys = OwnKeys::yuan, .theta_key = ""};

constexpr Family kRemoteCodeFamilies[] = {
    {"RefinedWeb", kSplitHalf, 1e4, 0, 0, 0, 0, &kRefinedWeb},
    {"RefinedWebModel", kSplitHalf, 1e4, 0, 0, 0, 0, &kRefinedWeb},
    {"baichuan", kSplitHalf, 1e4, 0, 0, 0, 0, &kBaichuan},
    {"bailing_moe", kSplitHalf, 0, 0, 0, 0, 0, &kBailing},
    {"chatglm", kInterleaved, 1e4, 0, 0, 0, 0, &kChatGlm},
    {"deepseek", kSplitHalf, 1e4, 0, 0, 0, 0, &kDerivedHead},
    {"internlm", kSplitHalf, 1e4, 0, 0, 0, 2048, &kInternLm},
    {"internlm2", kSplitHalf, 1e4, 0, 0, 0, 0, &kDerivedHead},
    {"mimo", kSplitHalf, 1e4, 0, 0, 0, 0, &kLlama},
    {"mimo_v2", kSplitHalf, 0, 0, 0, 0, 0, &kMimo2},
    {"minicpm", kSplitHalf, 1e4, 0, 0, 0, 0, &kDerivedHead},
    {"minicpmo", kSplitHalf, 1e4, 0, 0, 0, 0, &kLlama},
    {"minicpmv", kSplitHalf, 1e4, 0, 0, 0, 0, &kLlama},
    {"minimax_m1", kSplitHalf, 0, 0, 0, 0, 0, &kMiniMax01},
    {"minimax_text_01", kSplitHalf, 0, 0, 0, 0, 0, &kMiniMax01},
    {"mixformer-sequential", kSplitHalf, 1e4, 0, 0, 0, 0, &kPhi2},
    {"molmo", kSplitHalf, 0, 0, 0, 0, 0, &kMolmo},
    {"nemotron-nas", kSplitHalf, 0, 0, 0, 0, 0, &kNemotronNas},
    {"new", kSplitHalf, 1e4, 0, 0, 0, 0, &kGte},
    {"openelm", kSplitHalf, 1e4, 0, 0, 0, 0, &kOpenElm},
    {"orion", kSplitHalf, 0, 0, 0, 0, 0, &kDerivedHead},
    {"ouro", kSplitHalf, 0, 0, 0, 0, 0, &kLlama},
    {"phi-msft", kSplitHalf, 1e4, 0, 0, 0, 0, &kPhi2},
    {"phi3_v", kSplitHalf, 1e4, 0, 0, 0, 0, &kPhi3Vision},
    {"phi3small", kSplitHalf, 1e6, 0, 0, 0, 0, &kPhi3Small},
    {"phi4mm", kSplitHalf, 1e4, 0, 0, 0, 0, &kPhi3Vision},
    {"qwen", kSplitHalf, 1e4, 0, 0, 0, 0, &kQwen1},
    {"solar", kSplitHalf, 0, 0, 0, 0, 0, &kLlama},
    {"stablelm_epoch", kSplitHalf, 1e4, 0, 0, 0, 0, &kStableLmEpoch},
    {"step3_text", kSplitHalf, 0, 0, 0, 256, 0, &kLlama},
    {"yuan", kSplitHalf, 1e4, 0, 0, 0, 0, &kYuan},
};
static_assert(is_sorted_once<Family>(kRemoteCodeFamilies));

}  // namespace

std::span<const Family> remote_code_families() { return kRemoteCodeFamilies; }

}  // namespace ropekit::detail
