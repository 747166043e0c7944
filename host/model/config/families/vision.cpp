// The vision towers and image models of transformers 5.27, whose rotations are axial.
#include "host/model/config/families/table.hpp"

namespace ropekit::detail {
namespace {

constexpr Dialect tower(AxisVariant variant, AxisSplit split = AxisSplit::halves) {
  return {.axial = {split, variant}, .heads_alias = "num_heads"};
}
constexpr Dialect kTower = tower(AxisVariant::plain);
constexpr Dialect kSwappedTower = tower(AxisVariant::swapped);
constexpr Dialect kPixtral = tower(AxisVariant::staggered);
constexpr Dialect kVideoTower = tower(AxisVariant::plain, AxisSplit::thirds);
constexpr Dialect kDino{.quirks = kIgnoresHeadDim, .axial = {AxisSplit::halves, AxisVariant::full_turns}};
constexpr Dialect kQwen2Tower{
    .axial = {AxisSplit::halves}, .hidden_size_key = "embed_dim", .heads_alias = "num_heads"};
constexpr Dialect kKimiTower{.axial = {AxisSplit::halves, AxisVariant::swapped_alternating},
                             .hidden_size_alias = "vt_hidden_size",
                             .heads_alias = "vt_num_attention_heads"};
constexpr Dialect kLoftr{.quirks = kIgnoresHeadDim | kIgnoresPartial,
                         .head = Head::merged,
                         .axial = {AxisSplit::halves, AxisVariant::alternating}};
constexpr Dialect kSamMemory{.axial = {AxisSplit::halves},
                             .theta_alias = "memory_attention_rope_theta",
                             .hidden_size_key = "memory_attention_hidden_size",
                             .heads_alias = "memory_attention_num_attention_heads",
                             .heads_factor_key = "memory_attention_downsample_rate"};

// The pairing is that of the stored weights, which transformers reorders as it loads Kimi's and Step's.
// pixtral_params is this library's name for a Pixtral that is stored in Mistral's own order.
constexpr Family kVisionFamilies[] = {
    {"cohere_compass_vision", kSplitHalf, 1e4, 1152, 16, 0, 0, &kTower},
    {"dinov3_vit", kSplitHalf, 100, 384, 6, 0, 0, &kDino},
    {"dots3_note_vision_encoder", kSplitHalf, 1e4, 1536, 24, 0, 0, &kTower},
    {"edgetam_video", kInterleaved, 1e4, 256, 1, 0, 0, &kSamMemory},
    {"efficientloftr", kInterleaved, 1e4, 256, 8, 0, 0, &kLoftr},
    {"eomt_dinov3", kSplitHalf, 100, 1024, 16, 0, 0, &kDino},
    {"ernie4_5_vl_moe_vision", kSplitHalf, 1e4, 1280, 16, 0, 0, &kTower},
    {"exaone4_5_vision", kSplitHalf, 1e4, 3584, 16, 0, 0, &kTower},
    {"glm4v_moe_vision", kSplitHalf, 1e4, 1536, 12, 0, 0, &kTower},
    {"glm4v_vision", kSplitHalf, 1e4, 1536, 12, 0, 0, &kTower},
    {"glm5_next_vision", kSplitHalf, 1e4, 1024, 16, 0, 0, &kTower},
    {"glm_ocr_vision", kSplitHalf, 1e4, 1024, 16, 0, 0, &kTower},
    {"inkling2_vision", kInterleaved, 1e4, 1024, 16, 0, 0, &kSwappedTower},
    {"kimi_k25_vision", kInterleaved, 1e4, 1152, 16, 0, 0, &kKimiTower},
    {"lfm3_vl_vision", kSplitHalf, 1e6, 1024, 16, 0, 0, &kTower},
    {"llama4_vision_model", kInterleaved, 1e4, 768, 16, 0, 0, &kTower},
    {"llava_onevision1_5_vision", kSplitHalf, 1e4, 1024, 16, 0, 0, &kTower},
    {"minimax_m3_vl_vision", kSplitHalf, 1e4, 1280, 16, 0, 0, &kVideoTower},
    {"mlcd", kSplitHalf, 1e4, 1664, 16, 0, 0, &kTower},
    {"mlcd_vision_model", kSplitHalf, 1e4, 1664, 16, 0, 0, &kTower},
    {"muse_glimmer_vision", kSplitHalf, 1e4, 1536, 16, 0, 0, &kTower},
    {"muse_spark_vision", kSplitHalf, 1e4, 1536, 16, 0, 0, &kTower},
    {"ovis2_5_vision", kSplitHalf, 1e4, 1152, 16, 0, 0, &kTower},
    {"paddleocr_vl_vision", kSplitHalf, 1e4, 1152, 16, 0, 0, &kTower},
    {"pixtral", kSplitHalf, 1e4, 1024, 16, 0, 0, &kPixtral},
    {"pixtral_params", kInterleaved, 1e4, 0, 0, 0, 0, &kPixtral},
    {"qwen2_5_omni_vision_encoder", kSplitHalf, 1e4, 3584, 16, 0, 0, &kTower},
    {"qwen2_5_vl_vision", kSplitHalf, 1e4, 3584, 16, 0, 0, &kTower},
    {"qwen2_vl_vision", kSplitHalf, 1e4, 1280, 16, 0, 0, &kQwen2Tower},
    {"qwen3_5_moe_vision", kSplitHalf, 1e4, 1152, 16, 0, 0, &kTower},
    {"qwen3_5_vision", kSplitHalf, 1e4, 1152, 16, 0, 0, &kTower},
    {"qwen3_omni_moe_vision_encoder", kSplitHalf, 1e4, 1152, 16, 0, 0, &kTower},
    {"qwen3_vl_moe_vision", kSplitHalf, 1e4, 1152, 16, 0, 0, &kTower},
    {"qwen3_vl_vision", kSplitHalf, 1e4, 1152, 16, 0, 0, &kTower},
    {"qwen4_exp_vision", kSplitHalf, 1e4, 1152, 16, 0, 0, &kTower},
    {"qwen4_moe_vision", kSplitHalf, 1e4, 1152, 16, 0, 0, &kTower},
    {"qwen4_vision", kSplitHalf, 1e4, 1152, 16, 0, 0, &kTower},
    {"sam2_video", kInterleaved, 1e4, 256, 1, 0, 0, &kSamMemory},
    {"sam3_tracker_video", kInterleaved, 1e4, 256, 1, 0, 0, &kSamMemory},
    {"sam3_vit_model", kInterleaved, 1e4, 1024, 16, 0, 0, &kTower},
    {"sapiens2", kSplitHalf, 100, 1024, 16, 0, 0, &kDino},
    {"step3p5_vision", kInterleaved, 1e4, 1536, 16, 0, 0, &kSwappedTower},
    {"video_llama_3_vision", kSplitHalf, 1e4, 768, 12, 0, 0, &kTower},
};
static_assert(is_sorted_once<Family>(kVisionFamilies));

}  // namespace

std::span<const Family> vision_families() { return kVisionFamilies; }

}  // namespace ropekit::detail
