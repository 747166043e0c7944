// The transformers of diffusers 0.43, by class name.
#include "host/model/config/families/table.hpp"

namespace ropekit::detail {
namespace {

// Most of these models fix theta in their code, and so have no `theta_key`.
constexpr Dialect diffusion(Axial axial, std::string_view theta_key = "", RotationSwitch rotates_if = {}) {
  return {.axial = axial,
          .theta_key = theta_key,
          .head_dim_alias = "attention_head_dim",
          .rotates_if = rotates_if};
}
constexpr Dialect listed(std::string_view dims_key, std::array<int32_t, ROPEKIT_MAX_AXES> dims,
                         std::string_view theta_key = "") {
  return diffusion({AxisSplit::listed, AxisVariant::plain, dims_key, dims}, theta_key);
}
constexpr Dialect kFlux = listed("axes_dims_rope", {16, 56, 56});
constexpr Dialect kBria = listed("axes_dims_rope", {16, 56, 56}, "rope_theta");
constexpr Dialect kFlux2 = listed("axes_dims_rope", {32, 32, 32, 32}, "rope_theta");
constexpr Dialect kKrea = listed("axes_dims_rope", {32, 48, 48}, "rope_theta");
constexpr Dialect kHiDream = listed("axes_dims_rope", {32, 32});
constexpr Dialect kHunyuanVideo = listed("rope_axes_dim", {16, 56, 56}, "rope_theta");
constexpr Dialect kHunyuanImage = listed("rope_axes_dim", {64, 64}, "rope_theta");
constexpr Dialect kHelios = listed("rope_dim", {44, 42, 42}, "rope_theta");
constexpr Dialect kZImage = listed("axes_dims", {32, 48, 48}, "rope_theta");
constexpr Dialect kLumina2 = listed("axes_dim_rope", {32, 32, 32});
constexpr Dialect kKandinsky = listed("axes_dims", {16, 24, 24});
constexpr Dialect kKandinsky6 = listed("axes_dims", {32, 48, 48});
constexpr Dialect kPrx = listed("axes_dim", {32, 32}, "theta");
constexpr Dialect kJoyImage = listed("rope_dim_list", {16, 56, 56}, "theta");
constexpr Dialect kImage = diffusion({AxisSplit::halves});
constexpr Dialect kHunyuanDit = diffusion({AxisSplit::halves, AxisVariant::swapped});
// CogView4's key gives the size of its table, not the channels of its axes.
constexpr Dialect kCogView = diffusion({AxisSplit::halves, AxisVariant::plain, "rope_axes_dim"});
constexpr Dialect kWan = diffusion({AxisSplit::rest_to_time});
constexpr Dialect kWanAnimate2{.axial = {AxisSplit::rest_to_time},
                               .theta_key = "",
                               .hidden_size_key = "dim",
                               .heads_alias = "num_heads"};
constexpr Dialect kCosmosVideo = diffusion({AxisSplit::rest_to_time, AxisVariant::stretched});
constexpr Dialect kEasyAnimate = diffusion({AxisSplit::quarter_to_time});
constexpr Dialect kCogVideo =
    diffusion({AxisSplit::quarter_to_time}, "", {"use_rotary_positional_embeddings", "true"});
constexpr Dialect kMiniMaxH3 =
    diffusion({AxisSplit::equal_pairs, AxisVariant::plain, "rope_freq_dim", {16}}, "rope_theta");

// These have one run of frequencies, as a language model does.
constexpr Dialect kIdeogram{.axes = AxisLayout::interleaved,
                            .sections = {24, 20, 20},
                            .sections_key = "mrope_section",
                            .head_dim_alias = "attention_head_dim"};
constexpr Dialect kCosmosOmni{.quirks = kNeverScaled,
                              .axes = AxisLayout::interleaved,
                              .sections = {24, 20, 20},
                              .sections_key = "rope_axes_dim"};
constexpr Dialect kStableAudio{.partial = Partial::honoured,
                               .partial_factor = 0.5,
                               .theta_key = "",
                               .partial_key = "",
                               .head_dim_alias = "attention_head_dim"};
constexpr Dialect kMiniMaxMusic{.rotary_dim = 32,
                                .rotary_dim_key = "rotary_dim",
                                .theta_key = "",
                                .head_dim_alias = "attention_head_dim"};
constexpr Dialect kStableAudio3{.partial = Partial::honoured,
                                .partial_factor = 0.5,
                                .theta_key = "",
                                .partial_key = "",
                                .hidden_size_key = "embed_dim",
                                .heads_alias = "num_heads"};
constexpr Dialect kLongCatAudio{.theta_key = "", .hidden_size_key = "dit_dim", .heads_alias = "dit_heads"};
constexpr Dialect kOmniGen{.original_length = 4096, .theta_key = "rope_base"};

constexpr Family kDiffusersFamilies[] = {
    {"AceStepTransformer1DModel", kSplitHalf, 1e6, 0, 0, 128, 0, &kLlama},
    {"AnyFlowFARTransformer3DModel", kInterleaved, 1e4, 0, 0, 128, 0, &kWan},
    {"AnyFlowTransformer3DModel", kInterleaved, 1e4, 0, 0, 128, 0, &kWan},
    {"BriaFibo2Transformer2DModel", kInterleaved, 256, 0, 0, 0, 0, &kZImage},
    {"BriaFiboTransformer2DModel", kInterleaved, 1e4, 0, 0, 128, 0, &kBria},
    {"BriaTransformer2DModel", kInterleaved, 1e4, 0, 0, 128, 0, &kBria},
    {"ChromaTransformer2DModel", kInterleaved, 1e4, 0, 0, 128, 0, &kFlux},
    {"ChronoEditTransformer3DModel", kInterleaved, 1e4, 0, 0, 128, 0, &kWan},
    {"CogVideoXTransformer3DModel", kInterleaved, 1e4, 0, 0, 64, 0, &kCogVideo},
    {"CogView4Transformer2DModel", kSplitHalf, 1e4, 0, 0, 40, 0, &kCogView},
    {"ConsisIDTransformer3DModel", kInterleaved, 1e4, 0, 0, 64, 0, &kCogVideo},
    {"Cosmos3OmniTransformer", kSplitHalf, 5e6, 0, 0, 128, 0, &kCosmosOmni},
    {"CosmosTransformer3DModel", kSplitHalf, 1e4, 0, 0, 128, 0, &kCosmosVideo},
    {"EasyAnimateTransformer3DModel", kInterleaved, 1e4, 0, 0, 64, 0, &kEasyAnimate},
    {"Flux2Transformer2DModel", kInterleaved, 2e3, 0, 0, 128, 0, &kFlux2},
    {"Flux3Transformer2DModel", kInterleaved, 1e4, 0, 0, 128, 0, &kFlux2},
    {"FluxControlNetModel", kInterleaved, 1e4, 0, 0, 128, 0, &kFlux},
    {"FluxTransformer2DModel", kInterleaved, 1e4, 0, 0, 128, 0, &kFlux},
    {"GlmImageTransformer2DModel", kSplitHalf, 1e4, 0, 0, 40, 0, &kImage},
    {"HeliosTransformer3DModel", kInterleaved, 1e4, 0, 0, 128, 0, &kHelios},
    {"HiDreamImageTransformer2DModel", kInterleaved, 1e4, 0, 0, 128, 0, &kHiDream},
    {"HunyuanDiT2DModel", kInterleaved, 1e4, 0, 0, 88, 0, &kHunyuanDit},
    {"HunyuanImageTransformer2DModel", kInterleaved, 256, 0, 0, 128, 0, &kHunyuanImage},
    {"HunyuanVideo15Transformer3DModel", kInterleaved, 256, 0, 0, 128, 0, &kHunyuanVideo},
    {"HunyuanVideoFramepackTransformer3DModel", kInterleaved, 256, 0, 0, 128, 0, &kHunyuanVideo},
    {"HunyuanVideoTransformer3DModel", kInterleaved, 256, 0, 0, 128, 0, &kHunyuanVideo},
    {"Ideogram4Transformer2DModel", kSplitHalf, 5e6, 0, 0, 256, 0, &kIdeogram},
    {"JoyImageEditPlusTransformer3DModel", kInterleaved, 256, 0, 0, 0, 0, &kJoyImage},
    {"JoyImageEditTransformer3DModel", kInterleaved, 256, 0, 0, 0, 0, &kJoyImage},
    {"Kandinsky5Transformer3DModel", kInterleaved, 1e4, 0, 0, 0, 0, &kKandinsky},
    {"Kandinsky6SRTransformer3DModel", kInterleaved, 1e4, 0, 0, 0, 0, &kKandinsky},
    {"Kandinsky6Transformer3DModel", kInterleaved, 1e4, 0, 0, 0, 0, &kKandinsky6},
    {"KandinskyS2VTransformer3DModel", kInterleaved, 1e4, 0, 0, 0, 0, &kKandinsky},
    {"Krea2Transformer2DModel", kInterleaved, 1e3, 0, 0, 128, 0, &kKrea},
    {"LongCatAudioDiTTransformer", kSplitHalf, 1e5, 1536, 24, 0, 0, &kLongCatAudio},
    {"LongCatImageTransformer2DModel", kInterleaved, 1e4, 0, 0, 128, 0, &kFlux},
    {"Lumina2Transformer2DModel", kInterleaved, 1e4, 0, 0, 0, 0, &kLumina2},
    {"MiniMaxH3ImageTransformer2DModel", kSplitHalf, 1e4, 0, 0, 128, 0, &kMiniMaxH3},
    {"MiniMaxH3Transformer3DModel", kSplitHalf, 1e4, 0, 0, 128, 0, &kMiniMaxH3},
    {"MiniMaxMusic3Transformer1DModel", kSplitHalf, 1e4, 0, 0, 64, 0, &kMiniMaxMusic},
    {"MotifVideoTransformer3DModel", kInterleaved, 256, 0, 0, 128, 0, &kHunyuanVideo},
    {"NucleusMoEImageTransformer2DModel", kInterleaved, 1e4, 0, 0, 128, 0, &kFlux},
    {"OmniGenTransformer2DModel", kSplitHalf, 1e4, 3072, 32, 0, 131072, &kOmniGen},
    {"OvisImageTransformer2DModel", kInterleaved, 1e4, 0, 0, 128, 0, &kFlux},
    {"PAN2Transformer3DModel", kInterleaved, 256, 0, 0, 128, 0, &kHunyuanVideo},
    {"PRXTransformer2DModel", kInterleaved, 1e4, 0, 0, 0, 0, &kPrx},
    {"QwenImage21Transformer2DModel", kInterleaved, 1e4, 0, 0, 128, 0, &kFlux},
    {"QwenImageControlNetModel", kInterleaved, 1e4, 0, 0, 128, 0, &kFlux},
    {"QwenImageTransformer2DModel", kInterleaved, 1e4, 0, 0, 128, 0, &kFlux},
    {"SanaVideoTransformer3DModel", kInterleaved, 1e4, 0, 0, 112, 0, &kWan},
    {"SkyReelsV2Transformer3DModel", kInterleaved, 1e4, 0, 0, 128, 0, &kWan},
    {"StableAudio3DiTModel", kSplitHalf, 1e4, 1536, 24, 0, 0, &kStableAudio3},
    {"StableAudioDiTModel", kSplitHalf, 1e4, 0, 0, 64, 0, &kStableAudio},
    {"WanAnimate2Transformer3DModel", kInterleaved, 1e4, 5120, 40, 0, 0, &kWanAnimate2},
    {"WanAnimateTransformer3DModel", kInterleaved, 1e4, 0, 0, 128, 0, &kWan},
    {"WanTransformer3DModel", kInterleaved, 1e4, 0, 0, 128, 0, &kWan},
    {"WanVACETransformer3DModel", kInterleaved, 1e4, 0, 0, 128, 0, &kWan},
    {"ZImageTransformer2DModel", kInterleaved, 256, 0, 0, 0, 0, &kZImage},
};
static_assert(is_sorted_once<Family>(kDiffusersFamilies));

}  // namespace

std::span<const Family> diffusers_families() { return kDiffusersFamilies; }

}  // namespace ropekit::detail
