// The families of transformers 5.27 that have one run of frequencies, and DeepSeek V4.1, which shares a
// dialect. scripts/compare_configs.py checks the rows, and prints those that a newer version needs.
#include "host/model/config/families/table.hpp"

namespace ropekit::detail {
namespace {

// Partial rotation.
constexpr Dialect kWhole{.partial = Partial::padded};
constexpr Dialect kHalf{.partial = Partial::padded, .partial_factor = 0.5};
constexpr Dialect kQuarter{.partial = Partial::padded, .partial_factor = 0.25};
constexpr Dialect kPhi{.partial = Partial::honoured, .partial_factor = 0.5};
constexpr Dialect kStableLm{.partial = Partial::honoured, .partial_factor = 0.25};
constexpr Dialect kBamba{
    .rotating = Rotating::hybrid, .partial = Partial::padded, .partial_factor = 0.5, .partial_key = ""};
constexpr Dialect kSolar{.partial = Partial::refused};
constexpr Dialect kMiniMax{.partial = Partial::padded, .rotary_dim_key = "rotary_dim"};
constexpr Dialect kNeoX{.quirks = kIgnoresHeadDim,
                        .partial = Partial::padded,
                        .partial_factor = 0.25,
                        .theta_key = "rotary_emb_base",
                        .partial_key = "rotary_pct"};
constexpr Dialect kNeoXJapanese{
    .partial = Partial::honoured, .theta_key = "rotary_emb_base", .partial_key = "rotary_pct"};
constexpr Dialect kGptJ{.quirks = kIgnoresHeadDim,
                        .rotary_dim = 64,
                        .rotary_dim_key = "rotary_dim",
                        .theta_key = "",
                        .partial_key = "",
                        .hidden_size_alias = "n_embd",
                        .heads_alias = "n_head",
                        .max_length_alias = "n_positions"};
constexpr Dialect kMiniMaxText{.rotating = Rotating::hybrid, .rotary_dim_key = "rotary_dim"};
constexpr Dialect kTranscribe{.partial = Partial::padded,
                              .parameters = R"({"rope_theta": 1e4, "partial_rotary_factor": 0.5})"};
constexpr Dialect kClvp{.quirks = kIgnoresHeadDim,
                        .own_keys = OwnKeys::clvp,
                        .theta_key = "",
                        .rotates_if = {"use_rotary_embedding", "true", true}};
constexpr Dialect kMoonshine{
    .partial = Partial::padded, .partial_factor = 0.9, .heads_alias = "decoder_num_attention_heads"};
constexpr Dialect kMoonshineStreaming{.partial = Partial::padded,
                                      .parameters = R"({"rope_theta": 1e4, "partial_rotary_factor": 0.8})"};

// Hybrids.
constexpr Dialect hybrid(Dialect dialect) {
  dialect.rotating = Rotating::hybrid;
  return dialect;
}
constexpr Dialect kHybrid = hybrid(kLlama);
constexpr Dialect kQwen3Next = hybrid(kQuarter);
constexpr Dialect kRecurrentGemma = hybrid(kHalf);

// Scaling.
constexpr Dialect kPhi3{
    .meanings = {.yarn_is_longrope = true}, .partial = Partial::padded, .original_length = 4096};
constexpr Dialect kPhiMoe{.meanings = {.mscale_by_length = true}};
constexpr Dialect kMolmo2{.quirks = kScalesListedLayers};
constexpr Dialect kHunyuan{.meanings = {.alpha_fixes_ntk = true}};
constexpr Dialect kApertus{.parameters = R"({"rope_type": "llama3", "rope_theta": 12e6, "factor": 8,
    "original_max_position_embeddings": 8192, "low_freq_factor": 1, "high_freq_factor": 4})"};
constexpr Dialect kCwm{.parameters = R"({"rope_type": "llama3", "rope_theta": 1e6, "factor": 16,
    "original_max_position_embeddings": 8192, "low_freq_factor": 1, "high_freq_factor": 4})"};
constexpr Dialect kHiggs{.quirks = kNullHeadDimIsDerived,
                         .parameters = R"({"rope_type": "llama3", "rope_theta": 5e5, "factor": 32,
    "original_max_position_embeddings": 1024, "low_freq_factor": 0.125, "high_freq_factor": 0.5})"};
constexpr Dialect kGptOss{.parameters = R"({"rope_type": "yarn", "factor": 32,
    "original_max_position_embeddings": 4096, "truncate": false})"};
constexpr Dialect kMinistral3{.parameters = R"({"rope_type": "yarn", "rope_theta": 1e6, "factor": 16,
    "original_max_position_embeddings": 16384, "mscale": 1, "mscale_all_dim": 1})"};

// Latent attention.
constexpr PairingSwitch kReadsInterleave{"rope_interleave", {"false"}};
constexpr Dialect latent(int unrotated_dim, int rotary_dim, PairingSwitch other_pairing_if = {},
                         std::string_view parameters = {}) {
  return {.head = Head::latent,
          .unrotated_dim = unrotated_dim,
          .rotary_dim = rotary_dim,
          .other_pairing_if = other_pairing_if,
          .parameters = parameters};
}
constexpr Dialect kDeepSeekV2 = latent(128, 64);
constexpr Dialect kDeepSeekV3 = latent(128, 64, kReadsInterleave);
constexpr Dialect kGlm4Lite{.head = Head::latent,
                            .unrotated_dim = 192,
                            .rotary_dim = 64,
                            .rotary_dim_key = "head_dim",
                            .other_pairing_if = kReadsInterleave};
constexpr Dialect kBailingHybrid{.quirks = kIgnoresPartial,
                                 .rotating = Rotating::hybrid,
                                 .head = Head::latent,
                                 .unrotated_dim = 128,
                                 .rotary_dim = 64,
                                 .axes = AxisLayout::time_listed_first,
                                 .max_length_alias = "model_max_length",
                                 .rotates_if = {"use_mla_nope", "false", true}};
constexpr Dialect kGlm5 = latent(192, 64);
constexpr Dialect kMiniCpm3 = latent(64, 32);
constexpr Dialect kMistral4 = latent(64, 64, kReadsInterleave, R"({"rope_type": "yarn", "rope_theta": 1e4,
    "factor": 128, "original_max_position_embeddings": 8192, "mscale": 1, "mscale_all_dim": 1})");

// Multi-axis positions.
constexpr Dialect multi_axis(Dialect dialect, AxisLayout axes, std::array<int32_t, 3> sections) {
  dialect.axes = axes;
  dialect.sections = sections;
  return dialect;
}
constexpr Dialect kQwen2Vl = multi_axis(kLlama, AxisLayout::blocks, {16, 24, 24});
constexpr Dialect kPaddleOcr =
    multi_axis({.quirks = kNullHeadDimIsDerived}, AxisLayout::blocks, {16, 24, 24});
constexpr Dialect kQwen3Vl = multi_axis(kLlama, AxisLayout::interleaved, {24, 20, 20});
constexpr Dialect kCosmos =
    multi_axis({.parameters = R"({"rope_theta": 1e8})"}, AxisLayout::interleaved, {24, 20, 20});
constexpr Dialect kQwen35 = multi_axis(kQwen3Next, AxisLayout::interleaved, {11, 11, 10});
constexpr Dialect kQwen4 = multi_axis(hybrid(kWhole), AxisLayout::interleaved, {11, 11, 10});
constexpr Dialect kGlm4v = multi_axis(kWhole, AxisLayout::blocks, {8, 12, 12});
constexpr Dialect kGlm4vMoe = multi_axis(kHalf, AxisLayout::blocks, {8, 12, 12});
constexpr Dialect kHyV4Vl = multi_axis(kGlm5, AxisLayout::interleaved, {12, 10, 10});
constexpr Dialect kCohereCompass =
    multi_axis({.quirks = kKeyedByLayer | kIgnoresHeadDim}, AxisLayout::interleaved, {24, 20, 20});
constexpr Dialect kErnieVl = multi_axis(kLlama, AxisLayout::time_last, {22, 22, 20});

// Settings by layer type. Rules are sorted by it.
constexpr LayerRule kGemma3Rules[] = {{"full_attention", "rope_theta", 1e6, true},
                                      {"sliding_attention", "rope_local_base_freq", 1e4, false}};
constexpr LayerRule kModernBertRules[] = {{"full_attention", "global_rope_theta", 1.6e5, true},
                                          {"sliding_attention", "local_rope_theta", 1e4, true}};
constexpr LayerRule kOlmo3Rules[] = {{"full_attention", "rope_theta", 5e5, true},
                                     {"sliding_attention", "", 5e5, false}};
constexpr LayerRule kDeepSeekV4Rules[] = {
    {.layer_type = "compress",
     .theta_key = "compress_rope_theta",
     .theta = 1.6e5,
     .scaled = true,
     .serves = {"compressed_sparse_attention", "heavily_compressed_attention"}},
    {.layer_type = "main",
     .theta_key = "rope_theta",
     .theta = 1e4,
     .scaled = false,
     .serves = {"sliding_attention"}}};
constexpr LayerRule kMimoRules[] = {{"full_attention", "rope_theta", 5e6, true},
                                    {"sliding_attention", "swa_rope_theta", 1e4, false}};
constexpr LayerRule kErgoRules[] = {{"sliding_attention", "rope_theta", 1e6, true}};
constexpr LayerRule kNeoMmeRules[] = {{"full_attention", "rope_theta", 1e6, false, 0.25},
                                      {"sliding_attention", "rope_theta", 1e4, false, 1}};
constexpr LayerRule kDots3Rules[] = {{"full_attention", "rope_theta", 8e7, true},
                                     {"indexed_attention", "rope_theta", 8e7, true},
                                     {"sliding_attention", "swa_rope_theta", 5e4, true, 0, 192}};
constexpr Dialect kMimo{.quirks = kNeverScaled | kOwnThetaKeysWin,
                        .partial = Partial::padded,
                        .partial_factor = 0.334,
                        .layer_rules = kMimoRules};
constexpr Dialect kErgo{.quirks = kKeyedByLayer | kIgnoresHeadDim, .layer_rules = kErgoRules};
constexpr Dialect kNeoMme{.partial = Partial::honoured,
                          .axes = AxisLayout::alternating,
                          .partial_key = "",
                          .layer_rules = kNeoMmeRules};
constexpr Dialect kDots3{.quirks = kIgnoresPartial | kFlatHidesLayerTheta,
                         .head = Head::latent,
                         .unrotated_dim = 128,
                         .rotary_dim = 64,
                         .layer_rules = kDots3Rules};
constexpr Dialect kGemma3{.layer_rules = kGemma3Rules};
constexpr Dialect kModernBert{.quirks = kNullThetaIsShared, .layer_rules = kModernBertRules};
constexpr Dialect kOlmo3{.layer_rules = kOlmo3Rules};
constexpr Dialect kDeepSeekV4{.quirks = kFlatScalingIsBare,
                              .partial = Partial::padded,
                              .partial_factor = 0.125,
                              .head = Head::trailing,
                              .rotary_dim_key = "qk_rope_head_dim",
                              .layer_rules = kDeepSeekV4Rules};
constexpr Dialect kGraniteSwa{.quirks = kThetaByLayer};
constexpr Dialect kStep{.quirks = kListedByLayer, .partial = Partial::padded};

constexpr Dialect keyed(Partial partial, std::string_view parameters, int global_head_dim = 0) {
  return {.quirks = kKeyedByLayer,
          .partial = partial,
          .global_head_dim = global_head_dim,
          .parameters = parameters};
}
constexpr std::string_view kGemma4Parameters = R"({"sliding_attention": {"rope_theta": 1e4},
    "full_attention": {"rope_type": "proportional", "rope_theta": 1e6, "partial_rotary_factor": 0.25}})";
constexpr Dialect kGemma4 = keyed(Partial::ignored, kGemma4Parameters, 512);
constexpr Dialect kDiffusionGemma = keyed(Partial::refused, kGemma4Parameters, 512);
constexpr Dialect kMellum = keyed(Partial::refused, R"({
    "full_attention": {"rope_theta": 5e5}, "sliding_attention": {"rope_theta": 1e4}})");
constexpr Dialect kLaguna = keyed(Partial::padded, R"({
    "full_attention": {"rope_theta": 5e5, "partial_rotary_factor": 0.5},
    "sliding_attention": {"rope_theta": 1e4, "partial_rotary_factor": 1}})");
constexpr Dialect kZaya = keyed(Partial::padded, R"({
    "hybrid": {"rope_theta": 5e6, "partial_rotary_factor": 0.5},
    "hybrid_sliding": {"rope_theta": 1e4, "partial_rotary_factor": 0.5}})");
constexpr Dialect kBeam = keyed(Partial::ignored, R"({"sliding_attention": {"rope_theta": 1e4}})");
constexpr Dialect kDory = keyed(Partial::ignored, R"({
    "full_attention": {"rope_theta": 1e7}, "sliding_attention": {"rope_theta": 1e4}})");
constexpr Dialect kEmbeddingGemma = keyed(Partial::ignored, R"({
    "full_attention": {"rope_theta": 1e6}, "sliding_attention": {"rope_theta": 1e4}})",
                                          512);
constexpr Dialect kLfm3 = hybrid(keyed(Partial::ignored, R"({"sliding_attention": {"rope_theta": 1e4},
    "full_attention": {"rope_type": "proportional", "rope_theta": 1e6, "partial_rotary_factor": 0.5}})"));
constexpr Dialect kLiquidDecoder =
    hybrid(keyed(Partial::ignored, R"({"sliding_attention": {"rope_theta": 1e6}})"));
constexpr Dialect kLiquidEncoder =
    hybrid(keyed(Partial::ignored, R"({"full_attention": {"rope_theta": 1e6}})"));
constexpr Dialect kUltraBert{.quirks = kKeyedByLayer | kListedByLayer, .parameters = R"({
    "full_attention": {"rope_theta": 2.56e6}, "sliding_attention": {"rope_theta": 1e4}})"};

// Some layers do not rotate.
constexpr Dialect kSliding{.rotating = Rotating::sliding};
constexpr Dialect kCohere2{.rotating = Rotating::windowed};
constexpr Dialect kExaone4{.rotating = Rotating::sliding_if_windowed};
constexpr Dialect kLlama4{.rotating = Rotating::llama4};
constexpr Dialect kSmolLm3{.rotating = Rotating::smollm3};

// Rotation is optional.
constexpr Dialect conformer(std::string_view heads_key) {
  return {.quirks = kIgnoresHeadDim,
          .theta_key = "rotary_embedding_base",
          .heads_alias = heads_key,
          .rotates_if = {"position_embeddings_type", R"("rotary")"}};
}
constexpr Dialect kConformer = conformer("");
constexpr Dialect kSeamless = conformer("speech_encoder_attention_heads");
constexpr Dialect kEsm{.rotates_if = {"position_embedding_type", R"("rotary")"}};
constexpr Dialect kFalcon{.hidden_size_alias = "n_embed", .rotates_if = {"alibi", "false", true}};
constexpr Dialect kGraniteHybrid{.rotating = Rotating::hybrid,
                                 .rotates_if = {"position_embedding_type", R"("rope")"}};
constexpr Dialect kOlmoHybrid{.quirks = kNullThetaIsOff, .rotating = Rotating::hybrid};
constexpr Dialect kZamba2{.rotating = Rotating::hybrid,
                          .head = Head::doubled,
                          .long_context_length = 16384,
                          .rotates_if = {"use_mem_rope", "true"}};

// Other departures.
constexpr Dialect kDbrx{.theta_section = "attn_config",
                        .hidden_size_alias = "d_model",
                        .heads_alias = "n_heads",
                        .max_length_alias = "max_seq_len"};
constexpr Dialect kDeepSeekOcr{.quirks = kIgnoresHeadDim};
constexpr Dialect kEsmC{.hidden_size_alias = "d_model", .heads_alias = "n_heads"};
constexpr Dialect kDots3Audio{
    .own_keys = OwnKeys::whisper, .partial = Partial::padded, .partial_factor = 0.5};
constexpr Dialect kVoxtralEncoder{.hidden_size_alias = "d_model", .heads_alias = "encoder_attention_heads"};
constexpr Dialect kGlmAsr{.parameters = R"({"rope_theta": 1e4})"};
constexpr Dialect kErnie{.quirks = kNullHeadDimIsDerived};
constexpr Dialect kJetMoe{.head_dim_alias = "kv_channels"};
constexpr Dialect kNanochat{.quirks = kReversed};
constexpr Dialect kNomic{.own_keys = OwnKeys::nomic,
                         .theta_alias = "rotary_emb_base",
                         .hidden_size_alias = "n_embd",
                         .heads_alias = "n_head",
                         .other_pairing_if = {"rotary_emb_interleaved", {"true"}}};
constexpr Dialect kMuseSpark{.rotating = Rotating::sliding, .parameters = R"({"rope_theta": 5e5})"};
constexpr Dialect kRoFormer{.quirks = kIgnoresHeadDim, .theta_key = ""};

// The rows are sorted by model_type. Each gives the model_type, the pairing, the defaults for theta, hidden
// size, heads, head_dim and max_position_embeddings, and the dialect. The pairing is that of the stored
// weights.
constexpr Family kFamilies[] = {
    {"afmoe", kSplitHalf, 1e4, 2048, 16, 128, 16384, &kSliding},
    {"apertus", kSplitHalf, 1.2e7, 4096, 32, 0, 65536, &kApertus},
    {"apertus1p5_text", kSplitHalf, 1.2e7, 4096, 32, 0, 65536, &kApertus},
    {"arcee", kSplitHalf, 1e4, 2560, 32, 0, 4096, &kLlama},
    {"aria_text", kSplitHalf, 1e4, 4096, 32, 0, 2048, &kLlama},
    {"axk1", kInterleaved, 1e4, 7168, 64, 0, 32768, &kDeepSeekV3},
    {"axk2", kInterleaved, 1e4, 2048, 32, 0, 131072, &kMiniCpm3},
    {"bailing_hybrid", kInterleaved, 6e6, 2560, 32, 0, 262144, &kBailingHybrid},
    {"bamba", kSplitHalf, 1e4, 4096, 32, 0, 262144, &kBamba},
    {"beam", kSplitHalf, 1e4, 5120, 48, 128, 8192, &kBeam},
    {"bitnet", kSplitHalf, 5e5, 2560, 20, 0, 2048, &kLlama},
    {"blt_global_transformer", kInterleaved, 5e5, 2048, 16, 0, 4096, &kLlama},
    {"blt_local_decoder", kInterleaved, 5e5, 1024, 16, 0, 24576, &kLlama},
    {"blt_local_encoder", kInterleaved, 5e5, 1024, 16, 0, 24576, &kLlama},
    {"blt_patcher", kInterleaved, 1e4, 768, 12, 0, 8192, &kLlama},
    {"chameleon", kSplitHalf, 1e4, 4096, 32, 0, 4096, &kLlama},
    {"clvp_encoder", kSplitHalf, 1e4, 768, 12, 0, 0, &kClvp},
    {"codegen", kInterleaved, 1e4, 4096, 16, 0, 2048, &kGptJ},
    {"cohere", kInterleaved, 5e5, 8192, 64, 0, 8192, &kLlama},
    {"cohere2", kInterleaved, 1e4, 8192, 64, 0, 8192, &kCohere2},
    {"cohere2_moe", kInterleaved, 1e4, 8192, 64, 128, 8192, &kCohere2},
    {"cohere_asr_v2_decoder", kSplitHalf, 1e4, 1024, 8, 128, 4096, &kWhole},
    {"cohere_asr_v2_encoder", kSplitHalf, 1e4, 1280, 8, 0, 5000, &kWhole},
    {"cohere_compass_text", kSplitHalf, 0, 8192, 64, 0, 8192, &kCohereCompass},
    {"cosmos3_edge_text", kSplitHalf, 1e8, 2048, 16, 128, 131072, &kCosmos},
    {"csm", kSplitHalf, 5e5, 2048, 32, 0, 2048, &kLlama},
    {"csm_depth_decoder_model", kSplitHalf, 5e5, 1024, 8, 0, 33, &kLlama},
    {"cwm", kSplitHalf, 1e6, 6144, 48, 128, 131072, &kCwm},
    {"dbrx", kSplitHalf, 1e4, 2048, 16, 0, 2048, &kDbrx},
    {"deepseek_ocr2_encoder", kSplitHalf, 1e4, 4096, 32, 0, 32768, &kLlama},
    {"deepseek_ocr2_text", kSplitHalf, 1e4, 4096, 32, 0, 2048, &kDeepSeekOcr},
    {"deepseek_v2", kInterleaved, 1e4, 4096, 32, 0, 2048, &kDeepSeekV2},
    {"deepseek_v3", kInterleaved, 1e4, 7168, 128, 0, 4096, &kDeepSeekV3},
    {"deepseek_v32", kInterleaved, 1e4, 7168, 128, 0, 163840, &kDeepSeekV2},
    {"deepseek_v4", kInterleaved, 0, 4096, 64, 512, 1048576, &kDeepSeekV4},
    {"deepseek_v41_text", kInterleaved, 0, 0, 0, 0, 0, &kDeepSeekV4},
    {"dia_decoder", kSplitHalf, 1e4, 2048, 16, 128, 3072, &kLlama},
    {"dia_encoder", kSplitHalf, 1e4, 1024, 16, 128, 1024, &kLlama},
    {"diffllama", kSplitHalf, 1e4, 2048, 32, 0, 2048, &kLlama},
    {"diffusion_gemma_text", kSplitHalf, 0, 2304, 8, 256, 131072, &kDiffusionGemma},
    {"doge", kSplitHalf, 1e4, 1024, 8, 0, 2048, &kLlama},
    {"dory", kSplitHalf, 1e4, 2560, 16, 256, 8192, &kDory},
    {"dots1", kSplitHalf, 1e4, 4608, 32, 0, 2048, &kLlama},
    {"dots3_note_audio_encoder", kSplitHalf, 1e4, 1280, 20, 0, 6000, &kDots3Audio},
    {"dots3_note_text", kInterleaved, 0, 5120, 128, 0, 524288, &kDots3},
    {"embedding_gemma2_text", kSplitHalf, 1e4, 512, 4, 256, 262144, &kEmbeddingGemma},
    {"emu3_text_model", kSplitHalf, 1e6, 4096, 32, 0, 9216, &kLlama},
    {"ergo", kInterleaved, 1e6, 8192, 64, 0, 524288, &kErgo},
    {"ernie4_5", kInterleaved, 5e5, 1024, 16, 128, 131072, &kErnie},
    {"ernie4_5_moe", kInterleaved, 5e5, 2560, 20, 0, 131072, &kLlama},
    {"ernie4_5_vl_moe_text", kInterleaved, 5e5, 2560, 20, 0, 131072, &kErnieVl},
    {"esm", kSplitHalf, 1e4, 768, 12, 0, 1026, &kEsm},
    {"esmc", kSplitHalf, 1e4, 2560, 40, 0, 2048, &kEsmC},
    {"eurobert", kSplitHalf, 1e4, 768, 12, 0, 8192, &kLlama},
    {"evolla", kSplitHalf, 5e5, 4096, 32, 0, 8192, &kLlama},
    {"exaone", kSplitHalf, 5e5, 4096, 32, 0, 4096, &kLlama},
    {"exaone4", kSplitHalf, 1e4, 4096, 32, 0, 2048, &kExaone4},
    {"exaone_moe", kSplitHalf, 1e4, 4096, 32, 0, 2048, &kExaone4},
    {"falcon", kSplitHalf, 1e4, 4544, 71, 0, 2048, &kFalcon},
    {"falcon_h1", kSplitHalf, 1e4, 4096, 32, 0, 8192, &kLlama},
    {"flex_olmo", kSplitHalf, 5e5, 4096, 32, 0, 4096, &kLlama},
    {"flint", kSplitHalf, 1e4, 2048, 32, 128, 262144, &kSliding},
    {"gemma", kSplitHalf, 1e4, 3072, 16, 256, 8192, &kLlama},
    {"gemma2", kSplitHalf, 1e4, 2304, 8, 256, 8192, &kLlama},
    {"gemma3_text", kSplitHalf, 0, 2304, 8, 256, 131072, &kGemma3},
    {"gemma3n_text", kSplitHalf, 0, 2048, 8, 256, 32768, &kGemma3},
    {"gemma4_text", kSplitHalf, 0, 2304, 8, 256, 131072, &kGemma4},
    {"gemma4_unified_text", kSplitHalf, 0, 2304, 8, 256, 262144, &kGemma4},
    {"glm", kInterleaved, 1e4, 4096, 32, 128, 131072, &kHalf},
    {"glm4", kInterleaved, 1e4, 4096, 32, 128, 131072, &kHalf},
    {"glm4_moe", kSplitHalf, 1e4, 4096, 96, 0, 131072, &kHalf},
    {"glm4_moe_lite", kInterleaved, 1e4, 2048, 20, 0, 202752, &kGlm4Lite},
    {"glm4v_moe_text", kSplitHalf, 1e4, 4096, 96, 0, 65536, &kGlm4vMoe},
    {"glm4v_text", kInterleaved, 1e4, 4096, 32, 0, 32768, &kGlm4v},
    {"glm_image_text", kSplitHalf, 1e4, 4096, 32, 0, 131072, &kGlm4v},
    {"glm_moe_dsa", kInterleaved, 1e4, 6144, 64, 0, 202752, &kGlm5},
    {"glm_ocr_text", kInterleaved, 1e4, 1024, 16, 0, 131072, &kGlm4v},
    {"glmasr", kSplitHalf, 1e4, 2048, 16, 0, 8192, &kGlmAsr},
    {"glmasr_encoder", kSplitHalf, 1e4, 1280, 20, 0, 1500, &kHalf},
    {"gpt_neox", kSplitHalf, 1e4, 6144, 64, 0, 2048, &kNeoX},
    {"gpt_neox_japanese", kSplitHalf, 1e4, 2560, 32, 0, 2048, &kNeoXJapanese},
    {"gpt_oss", kSplitHalf, 1.5e5, 2880, 64, 64, 131072, &kGptOss},
    {"gptj", kInterleaved, 1e4, 4096, 16, 0, 2048, &kGptJ},
    {"gradium_phonon_tts", kInterleaved, 1e4, 768, 12, 0, 8192, &kLlama},
    {"granite", kSplitHalf, 1e4, 4096, 32, 0, 2048, &kLlama},
    {"granite4_vision_text", kSplitHalf, 1e4, 4096, 32, 0, 2048, &kLlama},
    {"granite_docling_text", kSplitHalf, 1e4, 1024, 16, 0, 32768, &kLlama},
    {"granite_swa", kSplitHalf, 1e4, 2560, 20, 0, 8192, &kGraniteSwa},
    {"granitemoe", kSplitHalf, 1e4, 4096, 32, 0, 2048, &kLlama},
    {"granitemoe_swa", kSplitHalf, 1e4, 4096, 32, 0, 2048, &kGraniteSwa},
    {"granitemoehybrid", kSplitHalf, 1e4, 4096, 32, 0, 2048, &kGraniteHybrid},
    {"granitemoeshared", kSplitHalf, 1e4, 4096, 32, 0, 2048, &kLlama},
    {"gte", kSplitHalf, 1.6e5, 768, 12, 0, 8192, &kLlama},
    {"helium", kInterleaved, 1e5, 2560, 20, 128, 4096, &kLlama},
    {"higgs_audio_v2", kSplitHalf, 1e4, 3072, 24, 128, 2048, &kHiggs},
    {"hrm_text", kSplitHalf, 1e4, 1536, 12, 128, 2048, &kLlama},
    {"hunyuan_v1_dense", kSplitHalf, 1e4, 4096, 32, 0, 2048, &kHunyuan},
    {"hunyuan_v1_moe", kSplitHalf, 1e4, 4096, 32, 0, 2048, &kHunyuan},
    {"hy_v3", kSplitHalf, 11158840, 4096, 64, 128, 131072, &kLlama},
    {"hy_v4", kInterleaved, 1e4, 2816, 32, 0, 262144, &kGlm5},
    {"hy_v4_vl_text", kInterleaved, 1e4, 6144, 64, 0, 262144, &kHyV4Vl},
    {"hyperclovax", kSplitHalf, 1e4, 4096, 32, 0, 2048, &kLlama},
    {"idefics", kSplitHalf, 1e4, 4096, 32, 0, 2048, &kLlama},
    {"internlm3", kSplitHalf, 1e4, 4096, 32, 128, 32768, &kErnie},
    {"iquestcoder", kSplitHalf, 1e4, 5120, 40, 128, 131072, &kErnie},
    {"jais2", kSplitHalf, 1e4, 3328, 26, 0, 8192, &kLlama},
    {"jetmoe", kSplitHalf, 1e4, 2048, 0, 128, 4096, &kJetMoe},
    {"jina_embeddings_v3", kSplitHalf, 2e4, 1024, 16, 0, 8194, &kLlama},
    {"kolibri1", kSplitHalf, 1e4, 2560, 48, 128, 262144, &kExaone4},
    {"kolibri1_1", kSplitHalf, 1e4, 2560, 48, 128, 262144, &kSliding},
    {"kyutai_speech_to_text", kSplitHalf, 1e4, 2048, 32, 0, 750, &kLlama},
    {"laguna", kSplitHalf, 0, 2048, 48, 128, 131072, &kLaguna},
    {"lara_mini", kSplitHalf, 1e4, 1024, 16, 128, 131072, &kSliding},
    {"lasr_encoder", kSplitHalf, 1e4, 512, 8, 0, 10000, &kLlama},
    {"lfm2", kSplitHalf, 1e6, 2560, 32, 0, 128000, &kHybrid},
    {"lfm2_moe", kSplitHalf, 1e6, 2048, 32, 0, 128000, &kHybrid},
    {"lfm3", kSplitHalf, 1e6, 2048, 16, 128, 128000, &kLfm3},
    {"liquid_codec_decoder", kSplitHalf, 1e6, 512, 8, 64, 131072, &kLiquidDecoder},
    {"liquid_codec_encoder", kSplitHalf, 1e6, 512, 8, 64, 131072, &kLiquidEncoder},
    {"llama", kSplitHalf, 1e4, 4096, 32, 0, 2048, &kLlama},
    {"llama4_text", kInterleaved, 5e5, 5120, 40, 128, 131072, &kLlama4},
    {"longcat_flash", kInterleaved, 1e7, 6144, 64, 0, 131072, &kDeepSeekV2},
    {"mellum", kSplitHalf, 0, 2304, 32, 128, 131072, &kMellum},
    {"mimi", kSplitHalf, 1e4, 512, 8, 0, 8000, &kLlama},
    {"mimi_decoder", kSplitHalf, 1e4, 512, 8, 0, 8000, &kLlama},
    {"mimi_encoder", kSplitHalf, 1e4, 512, 8, 0, 8000, &kLlama},
    {"mimo_v2_flash", kSplitHalf, 0, 4096, 64, 192, 131072, &kMimo},
    {"minicpm3", kSplitHalf, 1e4, 2560, 40, 0, 32768, &kMiniCpm3},
    {"minicpm5_moe", kSplitHalf, 5e6, 2048, 32, 128, 524288, &kErnie},
    {"minimax", kSplitHalf, 1e6, 4096, 32, 0, 131072, &kMiniMaxText},
    {"minimax_m2", kSplitHalf, 5e6, 3072, 48, 128, 196608, &kMiniMax},
    {"minimax_m3_vl_text", kSplitHalf, 5e6, 6144, 64, 128, 524288, &kWhole},
    {"ministral", kSplitHalf, 1e4, 4096, 32, 0, 131072, &kLlama},
    {"ministral3", kSplitHalf, 1e4, 4096, 32, 128, 262144, &kMinistral3},
    {"mistral", kSplitHalf, 1e4, 4096, 32, 0, 131072, &kLlama},
    {"mistral4", kInterleaved, 1e4, 4096, 32, 0, 1048576, &kMistral4},
    {"mixtral", kSplitHalf, 1e6, 4096, 32, 0, 131072, &kLlama},
    {"mllama_text_model", kSplitHalf, 5e5, 4096, 32, 0, 131072, &kLlama},
    {"modernbert", kSplitHalf, 0, 768, 12, 0, 8192, &kModernBert},
    {"modernbert-decoder", kSplitHalf, 0, 768, 12, 0, 8192, &kModernBert},
    {"molmo2_text", kSplitHalf, 1e4, 4096, 32, 128, 36864, &kMolmo2},
    {"molmo3_text", kSplitHalf, 5e6, 2560, 32, 128, 16384, &kLlama},
    {"moonshine", kInterleaved, 1e4, 288, 8, 0, 512, &kMoonshine},
    {"moonshine_streaming", kInterleaved, 1e4, 320, 8, 0, 4096, &kMoonshineStreaming},
    {"moshi", kSplitHalf, 1e4, 4096, 32, 0, 3000, &kLlama},
    {"muse_glimmer_assistant", kSplitHalf, 5e5, 6656, 32, 128, 131072, &kLlama},
    {"muse_glimmer_text", kSplitHalf, 1e4, 6656, 32, 128, 131072, &kSliding},
    {"muse_spark_text", kSplitHalf, 1e4, 8192, 128, 64, 1048576, &kMuseSpark},
    {"nanochat", kSplitHalf, 1e4, 768, 6, 0, 2048, &kNanochat},
    {"nemotron", kSplitHalf, 1e4, 6144, 48, 0, 4096, &kHalf},
    {"nemotron3_5_transcribe_asr_audio", kSplitHalf, 1e4, 1280, 10, 0, 5000, &kTranscribe},
    {"nemotron3_5_transcribe_word_timestamp", kSplitHalf, 1e4, 1280, 16, 0, 5000, &kTranscribe},
    {"nemotron3_diarization_audio", kSplitHalf, 1e4, 512, 8, 0, 5000, &kWhole},
    {"neomme", kSplitHalf, 0, 1024, 16, 64, 16384, &kNeoMme},
    {"neucodec", kSplitHalf, 1e4, 1024, 16, 64, 4096, &kErnie},
    {"nomic_bert", kSplitHalf, 1e3, 768, 12, 0, 2048, &kNomic},
    {"olmo", kSplitHalf, 1e4, 4096, 32, 0, 2048, &kLlama},
    {"olmo2", kSplitHalf, 1e4, 4096, 32, 0, 2048, &kLlama},
    {"olmo3", kSplitHalf, 0, 4096, 32, 0, 2048, &kOlmo3},
    {"olmo_hybrid", kSplitHalf, 1e4, 3840, 30, 0, 65536, &kOlmoHybrid},
    {"olmoe", kSplitHalf, 1e4, 2048, 16, 0, 4096, &kLlama},
    {"openai_privacy_filter", kInterleaved, 1.5e5, 640, 14, 64, 131072, &kGptOss},
    {"paddleocr_vl_text", kSplitHalf, 5e5, 1024, 16, 128, 131072, &kPaddleOcr},
    {"param2moe", kSplitHalf, 5e5, 2048, 32, 64, 32768, &kWhole},
    {"pe_audio_encoder", kInterleaved, 2e4, 1792, 14, 128, 10000, &kLlama},
    {"pe_audio_video_encoder", kInterleaved, 2e4, 1792, 14, 128, 10000, &kLlama},
    {"pe_video_encoder", kInterleaved, 2e4, 1792, 14, 128, 10000, &kLlama},
    {"persimmon", kSplitHalf, 1e4, 4096, 64, 0, 16384, &kPhi},
    {"phi", kSplitHalf, 1e4, 2048, 32, 0, 2048, &kPhi},
    {"phi3", kSplitHalf, 1e4, 3072, 32, 0, 4096, &kPhi3},
    {"phi4_multimodal", kSplitHalf, 1e4, 3072, 32, 0, 131072, &kPhi3},
    {"phimoe", kSplitHalf, 1e6, 4096, 32, 0, 131072, &kPhiMoe},
    {"pocket_tts", kSplitHalf, 1e4, 1024, 16, 0, 8192, &kLlama},
    {"pocket_tts_audio_tokenizer", kSplitHalf, 1e4, 512, 8, 0, 8000, &kLlama},
    {"pocket_tts_audio_tokenizer_decoder", kSplitHalf, 1e4, 512, 8, 0, 8000, &kLlama},
    {"pocket_tts_audio_tokenizer_encoder", kSplitHalf, 1e4, 512, 8, 0, 8000, &kLlama},
    {"qwen2", kSplitHalf, 1e4, 4096, 32, 0, 32768, &kLlama},
    {"qwen2_5_omni_dit", kInterleaved, 1e4, 1024, 16, 64, 32768, &kLlama},
    {"qwen2_5_omni_talker", kSplitHalf, 1e6, 3584, 28, 128, 32768, &kQwen2Vl},
    {"qwen2_5_omni_text", kSplitHalf, 1e6, 3584, 28, 0, 32768, &kQwen2Vl},
    {"qwen2_5_vl_text", kSplitHalf, 1e6, 8192, 64, 0, 32768, &kQwen2Vl},
    {"qwen2_moe", kSplitHalf, 1e4, 2048, 16, 0, 32768, &kLlama},
    {"qwen2_vl_text", kSplitHalf, 1e6, 8192, 64, 0, 32768, &kQwen2Vl},
    {"qwen3", kSplitHalf, 1e4, 4096, 32, 128, 32768, &kLlama},
    {"qwen3_5_moe_text", kSplitHalf, 1e4, 2048, 16, 256, 32768, &kQwen35},
    {"qwen3_5_text", kSplitHalf, 1e4, 4096, 16, 256, 32768, &kQwen35},
    {"qwen3_moe", kSplitHalf, 1e4, 2048, 32, 0, 32768, &kLlama},
    {"qwen3_next", kSplitHalf, 1e4, 2048, 16, 256, 32768, &kQwen3Next},
    {"qwen3_omni_moe_talker_code_predictor", kSplitHalf, 1e4, 1024, 16, 128, 32768, &kLlama},
    {"qwen3_omni_moe_talker_text", kSplitHalf, 1e4, 1024, 16, 0, 32768, &kQwen3Vl},
    {"qwen3_omni_moe_text", kSplitHalf, 1e6, 2048, 28, 0, 32768, &kQwen3Vl},
    {"qwen3_vl_moe_text", kSplitHalf, 5e5, 2048, 16, 0, 128000, &kQwen3Vl},
    {"qwen3_vl_text", kSplitHalf, 5e5, 4096, 32, 128, 128000, &kQwen3Vl},
    {"qwen4_exp_text", kSplitHalf, 1e4, 2048, 16, 256, 32768, &kQwen4},
    {"qwen4_moe_text", kSplitHalf, 1e4, 2048, 16, 256, 32768, &kQwen4},
    {"qwen4_text", kSplitHalf, 1e4, 2048, 16, 256, 32768, &kQwen4},
    {"recurrent_gemma", kSplitHalf, 1e4, 2560, 10, 0, 0, &kRecurrentGemma},
    {"roformer", kInterleaved, 1e4, 768, 12, 0, 1536, &kRoFormer},
    {"sarvam_mla", kInterleaved, 1e4, 4096, 64, 0, 4096, &kDeepSeekV3},
    {"sarvam_moe", kSplitHalf, 8e6, 4096, 64, 64, 131072, &kWhole},
    {"seamless_m4t", kSplitHalf, 1e4, 1024, 16, 0, 1024, &kSeamless},
    {"seed_oss", kSplitHalf, 1e4, 4096, 80, 128, 524288, &kErnie},
    {"smollm3", kSplitHalf, 2e6, 2048, 16, 0, 32768, &kSmolLm3},
    {"solar_open", kSplitHalf, 1e6, 4096, 64, 128, 131072, &kSolar},
    {"stablelm", kSplitHalf, 1e4, 2560, 32, 0, 4096, &kStableLm},
    {"starcoder2", kSplitHalf, 1e4, 3072, 24, 0, 4096, &kLlama},
    {"step3p5", kSplitHalf, 1e4, 4096, 64, 128, 128000, &kStep},
    {"t5_gemma_module", kSplitHalf, 1e4, 2304, 8, 256, 8192, &kLlama},
    {"t5gemma2_decoder", kSplitHalf, 0, 2304, 8, 256, 131072, &kGemma3},
    {"t5gemma2_text", kSplitHalf, 0, 2304, 8, 256, 131072, &kGemma3},
    {"timesfm2_5", kSplitHalf, 1e4, 1280, 16, 80, 16384, &kLlama},
    {"ultrabert", kSplitHalf, 1e4, 4096, 32, 0, 32768, &kUltraBert},
    {"unlimited_ocr_text", kSplitHalf, 1e4, 1280, 10, 0, 32768, &kDeepSeekOcr},
    {"vaultgemma", kSplitHalf, 1e4, 2304, 8, 256, 8192, &kLlama},
    {"voxtral", kSplitHalf, 1e8, 3072, 32, 128, 131072, &kLlama},
    {"voxtral_realtime", kSplitHalf, 1e6, 3072, 32, 128, 131072, &kLlama},
    {"voxtral_realtime_encoder", kSplitHalf, 1e4, 1280, 32, 64, 1500, &kVoxtralEncoder},
    {"voxtral_realtime_text", kSplitHalf, 1e4, 4096, 32, 0, 131072, &kLlama},
    {"wav2vec2-bert", kSplitHalf, 1e4, 1024, 16, 0, 0, &kConformer},
    {"wav2vec2-conformer", kSplitHalf, 1e4, 768, 12, 0, 0, &kConformer},
    {"xcodec2", kSplitHalf, 1e4, 1024, 16, 64, 4096, &kErnie},
    {"youtu", kInterleaved, 1e4, 2048, 16, 0, 131072, &kDeepSeekV3},
    {"zamba2", kSplitHalf, 1e4, 2560, 32, 0, 4096, &kZamba2},
    {"zaya", kSplitHalf, 0, 2048, 8, 128, 131072, &kZaya},
};

static_assert(is_sorted_once<Family>(kFamilies));

}  // namespace

std::span<const Family> transformers_families() { return kFamilies; }

}  // namespace ropekit::detail
