// The models that hold other models.
#include "host/model/config/families/table.hpp"

namespace ropekit::detail {
namespace {

constexpr bool kAnyInnerType = true;

// A wrapper needs no row if its inner config names its own type, under one of the usual keys. A row whose two
// types are the same applies that family's defaults to the inner config.
constexpr Wrapper kWrappers[] = {
    {"EvollaModel", "evolla"},
    {"aria", "aria_text"},
    {"blt", "blt_global_transformer", "global_config"},
    {"chmv2", "dinov3_vit", "backbone_config", kAnyInnerType},
    {"cohere_compass", "cohere_compass_text"},
    {"colmodernvbert", "modernbert", "vlm_config"},
    {"colqwen2", "qwen2_vl", "vlm_config", kAnyInnerType},
    {"cosmos3_edge", "cosmos3_edge_text"},
    {"deepseek_ocr2", "deepseek_ocr2_text"},
    {"deepseek_ocr2_vision", "deepseek_ocr2_encoder", "encoder_config"},
    {"deepseek_vl_v2", "deepseek_v2", "language_config"},
    {"dia", "dia_decoder", "decoder_config"},
    {"diffusion_gemma", "diffusion_gemma_text"},
    {"dots3_note", "dots3_note_text"},
    {"emu3", "emu3_text_model"},
    {"ernie4_5_vl_moe", "ernie4_5_vl_moe_text"},
    {"esmfold2", "esmc", "esmc_config"},
    {"exaone4_5_text", "exaone4"},
    {"fuyu", "persimmon", "text_config", kAnyInnerType},
    {"gemma3", "gemma3_text"},
    {"gemma3n", "gemma3n_text"},
    {"gemma4", "gemma4_text"},
    {"gemma4_unified", "gemma4_unified_text"},
    {"glm4v", "glm4v_text"},
    {"glm4v_moe", "glm4v_moe_text"},
    {"glm_image", "glm_image_text"},
    {"glm_ocr", "glm_ocr_text"},
    {"glmasr", "glmasr", "text_config", kAnyInnerType},
    {"hunyuan_vl", "hunyuan_vl_text"},
    {"hy_v4_vl", "hy_v4_vl_text"},
    {"kimi_k2", "deepseek_v3"},
    {"kimi_vl", "deepseek_v3", "text_config", kAnyInnerType},
    {"lasr_ctc", "lasr_encoder", "encoder_config"},
    {"llama4", "llama4_text"},
    {"llava", "llama", "text_config", kAnyInnerType},
    {"llava_llama", "llama", "llm_cfg", kAnyInnerType},
    {"llava_mistral", "mistral", "text_config", kAnyInnerType},
    {"llava_qwen", "qwen2", "text_config", kAnyInnerType},
    {"llava_qwen2", "qwen2", "text_config", kAnyInnerType},
    {"longcat_flash_ngram", "longcat_flash"},
    {"minimax_m3_vl", "minimax_m3_vl_text"},
    {"mistral_large4", "mistral_large4_text"},
    {"mllama", "mllama_text_model"},
    {"molmo2", "molmo2_text"},
    {"molmo3", "molmo3_text"},
    {"muse_glimmer", "muse_glimmer_text"},
    {"muse_spark", "muse_spark_text"},
    {"nemotron3_5_transcribe_audio", "nemotron3_5_transcribe_asr_audio", "asr_config"},
    {"nemotron3_diarization", "nemotron3_diarization_audio", "audio_config"},
    {"paddleocr_vl", "paddleocr_vl_text"},
    {"qwen2_5_omni", "qwen2_5_omni_thinker", "thinker_config"},
    {"qwen2_5_omni_thinker", "qwen2_5_omni_text"},
    {"qwen2_5_omni_token2wav", "qwen2_5_omni_dit", "dit_config"},
    {"qwen2_5_vl", "qwen2_5_vl_text"},
    {"qwen2_vl", "qwen2_vl_text"},
    {"qwen3_5", "qwen3_5_text"},
    {"qwen3_5_moe", "qwen3_5_moe_text"},
    {"qwen3_omni_moe", "qwen3_omni_moe_thinker", "thinker_config"},
    {"qwen3_omni_moe_thinker", "qwen3_omni_moe_text"},
    {"qwen3_vl", "qwen3_vl_text"},
    {"qwen3_vl_moe", "qwen3_vl_moe_text"},
    {"qwen4", "qwen4_text"},
    {"qwen4_exp", "qwen4_exp_text"},
    {"qwen4_moe", "qwen4_moe_text"},
    {"sam3_video", "sam3", "detector_config"},
    {"sam3_vision_model", "sam3_vit_model", "backbone_config", kAnyInnerType},
    {"step3p7", "step3p5"},
    {"t5gemma", "t5_gemma_module", "decoder"},
    {"t5gemma2", "t5gemma2_decoder", "decoder"},
    {"t5gemma2_encoder", "t5gemma2_text"},
    {"unlimited_ocr", "unlimited_ocr_text"},
    {"voxtral", "voxtral", "text_config", kAnyInnerType},
    {"voxtral_realtime", "voxtral_realtime", "text_config", kAnyInnerType},
};

// A vision tower's type is its model's with "_vision" added, unless it has a row here.
constexpr Wrapper kVisionTowers[] = {
    {"dots3_note", "dots3_note_vision_encoder"},
    {"glm46v", "glm4v_vision"},
    {"glmga", "glm4v_vision"},
    {"inkling2_loop", "inkling2_vision"},
    {"llama4", "llama4_vision_model"},
    {"mistral3", "pixtral"},
    {"qwen2_5_omni_thinker", "qwen2_5_omni_vision_encoder"},
    {"qwen3_omni_moe_thinker", "qwen3_omni_moe_vision_encoder"},
    {"step3p7", "step3p5_vision"},
};
static_assert(is_sorted_once<Wrapper>(kWrappers) && is_sorted_once<Wrapper>(kVisionTowers));

}  // namespace

const Wrapper* find_wrapper(std::string_view model_type) { return find_row<Wrapper>(kWrappers, model_type); }

bool has_own_rope_settings(std::string_view wrapper_type) {
  return wrapper_type == "fuyu" || wrapper_type == "molmo3" || wrapper_type == "musicflamingo";
}

std::string vision_tower_type(std::string_view model_type) {
  const auto* row = find_row<Wrapper>(kVisionTowers, model_type);
  return row != nullptr ? std::string(row->inner_type) : std::string(model_type) + "_vision";
}

}  // namespace ropekit::detail
