#include "bench/meter/calls.hpp"

#include <cmath>
#include <stdexcept>

#include "bench/peers/peers.hpp"

namespace ropekit::meter {
namespace {

constexpr int kBlockSize = 16;
constexpr int kMlaLatent = 512;
constexpr int kMlaUnrotated = 128;  // The channels of a head of Q that come before its rotary part.

Rope rope_of(const Keys& keys, double theta = bench::kPeerTheta) {
  RopeOptions options{keys.number("head_dim"),
                      keys.is_set("interleaved") ? Pairing::interleaved : Pairing::split_half, theta,
                      keys.number("rotary_dim"), keys.number("rotary_offset")};
  const int pairs = (options.rotary_dim != 0 ? options.rotary_dim : options.head_dim) / 2;
  // Qwen2-VL's sections are a quarter of the pairs, and then three eighths twice.
  for (int pair = 0; keys.is_set("mrope") && pair < pairs; ++pair)
    options.pair_axis.push_back((64 * pair / pairs + 8) / 24);
  return Rope(options);
}

class Call {
 public:
  Call(const Keys& keys, const Backend& backend) : keys_(keys), backend_(backend) {}

  Tensors run() {
    if (kind_ == "table") {
      write_table(rope_, {tensors_.values(dtype_, {tokens_, rope_.rotary_dim()})}, backend_);
    } else if (kind_ == "buckets") {
      run_buckets();
    } else if (keys_.is_set("converts")) {
      const ShiftArgs keys = shift_args();
      convert(rope_, rope_of(keys_, 3e6),
              {keys.k, keys.delta, keys.deltas, keys.slots, keys.token_scales, keys.pages}, backend_);
    } else if (kind_.starts_with("shift")) {
      shift(rope_, shift_args(), backend_);
    } else {
      run_step(step_args());
    }
    return tensors_;
  }

 private:
  struct Cache {
    Tensor rows;
    Tensor token_scales;
  };

  [[nodiscard]] bool on_gpu() const { return backend_.get()->kind == ROPEKIT_BACKEND_CUDA; }

  Tensor like(const Tensor& heads, DType dtype) {
    return tensors_.values(dtype, {heads.shape[0], heads.shape[1], heads.shape[2]});
  }

  Tensor ids() {
    const int limit = keys_.number("positions");
    if (keys_.is_set("mrope")) return tensors_.indices(keys_.dtype("ids"), {3, tokens_}, limit);
    return tensors_.indices(keys_.dtype("ids"), {tokens_}, limit);
  }

  Positions positions() {
    const int sequences = keys_.number("sequences");
    if (sequences == 0) return ids();
    const Tensor boundaries = tensors_.indices(DType::i32, {sequences + 1}, 1);
    for (int i = 0; i <= sequences; ++i) {
      const int64_t boundary = tokens_ * i / sequences;
      set_element(boundaries, i, static_cast<double>(boundary));
    }
    return Positions::ragged(boundaries,
                             tensors_.indices(DType::i32, {sequences}, keys_.number("positions")));
  }

  Tensor slots() {
    const int64_t capacity = blocks_ * kBlockSize;
    const Tensor slots = tensors_.indices(DType::i64, {tokens_}, capacity);
    if (keys_.is_set("bad_slot") && on_gpu()) set_element(slots, 0, static_cast<double>(capacity));
    return slots;
  }

  Cache cache(int heads, int width) {
    const bool packed = keys_.text("scales") == "packed";
    const Tensor rows =
        tensors_.values(keys_.dtype("cache"), {blocks_, kBlockSize, heads, width + (packed ? 4 : 0)});
    if (!packed) return {rows, token_scales(heads)};
    const Tensor scales(static_cast<char*>(rows.data) + width, DType::f32, {blocks_, kBlockSize, heads},
                        {rows.strides[0] / 4, rows.strides[1] / 4, rows.strides[2] / 4});
    return {rows.slice(3, 0, width), made_positive(scales)};
  }

  Tensor token_scales(int heads) {
    if (keys_.text("scales") == "given") return {};
    return made_positive(tensors_.values(DType::f32, {blocks_, kBlockSize, heads}));
  }

  // A shift reads the token scales, so they must be such as a cache write leaves.
  static Tensor made_positive(const Tensor& scales) {
    for (int64_t i = 0; i < scales.shape[0] * scales.shape[1] * scales.shape[2]; ++i)
      set_element(scales, i * scales.strides[2], 0.01 * static_cast<double>(1 + i % 7));
    return scales;
  }

  // Their bytes are compared as e4m3, so that a code may be off by the case's ulps.
  PagedCache pages() {
    Pages layout{&page_format(keys_.text("format").c_str()), kBlockSize, k_heads_};
    layout.dtype = dtype_;
    if (layout.format->k.channels == 0) layout.head_dim = head_dim_;
    return PagedCache::from_pages(tensors_.values(DType::f8_e4m3, {blocks_, page_bytes(layout)}), layout);
  }

  ShiftArgs shift_args() {
    ShiftArgs args{.delta = keys_.number("delta")};
    if (kind_ == "shift") {
      args.k = packed_qkv().k;
    } else if (keys_.is_set("format")) {
      const PagedCache cache = pages();
      args.k = cache.k;
      args.pages = cache.pages;
    } else {
      const Cache keys = cache(k_heads_, head_dim_);
      args.k = keys.rows;
      args.token_scales = keys.token_scales;
    }
    if (kind_ == "shift_slots") args.slots = slots();
    if (args.delta != 0) return args;
    args.deltas = kind_ == "shift_cache"
                      ? tensors_.indices(keys_.dtype("ids"), {blocks_, kBlockSize}, keys_.number("positions"))
                      : ids();
    return args;
  }

  RotateAndCacheArgs packed_qkv() {
    const Tensor qkv = tensors_.values(dtype_, {tokens_, q_heads_ + 2 * k_heads_, head_dim_});
    return {qkv.slice(1, 0, q_heads_), qkv.slice(1, q_heads_, k_heads_),
            qkv.slice(1, q_heads_ + k_heads_, k_heads_)};
  }

  RotateAndCacheArgs qkv_and_caches() {
    RotateAndCacheArgs args = packed_qkv();
    args.write_k = keys_.text("v") == "own";
    if (!args.write_k) args.v = keys_.text("v") == "k" ? args.k : Tensor();
    if (keys_.is_set("format")) return args;
    const Cache k = cache(k_heads_, head_dim_), v = cache(k_heads_, head_dim_);
    args.cache = {
        .k = k.rows, .v = v.rows, .k_token_scales = k.token_scales, .v_token_scales = v.token_scales};
    return args;
  }

  // K is the rotary part that follows the latent, and V is the latent. Both go to one row of one cache.
  RotateAndCacheArgs latent_attention(const Tensor& q, int latent) {
    const int rotary = rope_.rotary_dim();
    const Tensor kv = tensors_.values(dtype_, {tokens_, 1, latent + rotary});
    RotateAndCacheArgs args{.q = q, .k = kv.slice(2, latent, rotary), .v = kv.slice(2, 0, latent)};
    if (keys_.is_set("format")) return args;
    const Cache both = cache(1, latent + rotary);
    args.cache = {.k = both.rows.slice(3, latent, rotary),
                  .v = both.rows.slice(3, 0, latent),
                  .k_token_scales = both.token_scales,
                  .v_token_scales = token_scales(1)};
    return args;
  }

  // A rotation without a cache is described in the same way, and leaves the cache out.
  RotateAndCacheArgs operands_and_caches() {
    const auto q = [this](int dim) { return tensors_.values(dtype_, {tokens_, q_heads_, dim}); };
    if (kind_ == "mla")
      return latent_attention(q(kMlaUnrotated + head_dim_).slice(2, kMlaUnrotated, head_dim_), kMlaLatent);
    if (kind_ != "cache") return packed_qkv();
    RotateAndCacheArgs args =
        keys_.is_set("latent") ? latent_attention(q(head_dim_), keys_.number("latent")) : qkv_and_caches();
    if (keys_.is_set("format")) args.cache = pages();
    return args;
  }

  void add_norm(char operand, const Tensor& input, std::optional<RmsNorm>& rms,
                std::optional<LayerNorm>& layer) {
    if (!keys_.is_set("norm") || keys_.text("norm_on").find(operand) == std::string::npos) return;
    const bool across = keys_.text("norm") == "across";
    const Tensor weight = tensors_.constants(dtype_, {(across ? input.shape[1] : 1) * input.shape[2]});
    if (keys_.text("norm") == "layer") {
      layer = {weight, tensors_.constants(dtype_, {input.shape[2]})};
    } else {
      rms = {.weight = weight, .after_rotation = keys_.text("norm") == "after", .across_heads = across};
    }
  }

  RotateAndCacheArgs step_args() {
    RotateAndCacheArgs args = operands_and_caches();
    args.positions = positions();
    if (args.cache.k.data != nullptr) {
      args.slots = slots();
      if (keys_.text("format").starts_with("nvfp4") ||
          (size_of(keys_.dtype("cache")) == 1 && keys_.text("scales") == "given")) {
        args.cache.k_scale = tensors_.scale(0.3F);
        args.cache.v_scale = tensors_.scale(0.7F);
      }
    }
    add_norm('q', args.q, args.q_norm, args.q_layer_norm);
    add_norm('k', args.k, args.k_norm, args.k_layer_norm);
    add_norm('v', args.v, args.v_norm, args.v_layer_norm);
    if (keys_.is_set("factor")) args.q_factor = tensors_.constants(DType::f32, {tokens_});
    if (keys_.is_set("table"))
      args.table = tensors_.constants(keys_.dtype("table"), {keys_.number("positions"), rope_.rotary_dim()});
    if (keys_.is_set("out")) {
      args.q_out = like(args.q, keys_.dtype("out"));
      if (keys_.is_set("q_scales")) {
        args.q_token_scales = tensors_.values(DType::f32, {tokens_, q_heads_});
      } else if (size_of(keys_.dtype("out")) == 1) {
        args.q_out_scale = tensors_.scale(0.02F);
      }
    }
    if (keys_.is_set("nan")) set_element(args.v, 0, NAN);
    return args;
  }

  void run_step(const RotateAndCacheArgs& step) {
    if (keys_.is_set("peer") && on_gpu()) return bench::launch_peer(keys_.text("peer"), step, nullptr);
    if (step.cache.k.data != nullptr) return rotate_and_cache(rope_, step, backend_);
    const RotateArgs args{.q = step.q,
                          .k = step.k,
                          .positions = step.positions,
                          .q_out = step.q_out,
                          .k_out = keys_.is_set("out") ? like(step.k, keys_.dtype("out")) : Tensor(),
                          .table = step.table,
                          .q_norm = step.q_norm,
                          .k_norm = step.k_norm,
                          .q_layer_norm = step.q_layer_norm,
                          .k_layer_norm = step.k_layer_norm,
                          .q_out_scale = step.q_out_scale,
                          .k_out_scale = step.q_out_scale};
    return kind_ == "backward" ? run_backward(args) : rotate(rope_, args, backend_);
  }

  // Sampled blocks give only a part of the sum that is a weight's gradient, so it is not compared.
  Gradients gradients(const Tensor& input, const std::optional<RmsNorm>& norm) {
    Gradients all{like(input, dtype_), like(input, dtype_)};
    if (!norm) return all;
    const int64_t count = norm->weight.shape[0];
    all.of_weight = {allocate(count * sizeof(float), Traffic::counted), DType::f32, {count}};
    return all;
  }

  void run_backward(const RotateArgs& forward) {
    BackwardArgs args{.forward = forward,
                      .q = gradients(forward.q, forward.q_norm),
                      .k = gradients(forward.k, forward.k_norm)};
    args.scratch_bytes = rotate_backward_size(rope_, args, backend_);
    args.scratch = allocate(args.scratch_bytes, Traffic::set_aside);
    rotate_backward(rope_, args, backend_);
  }

  void run_buckets() {
    BucketsArgs args{.options = {tokens_, tokens_ - 1, tensors_.constants(dtype_, {q_heads_, head_dim_}),
                                 tensors_.values(dtype_, {tokens_, k_heads_, head_dim_})},
                     .bucket_size = 128};
    const BucketsSize size = buckets_size(rope_, args, backend_);
    for (Tensor* statistic : {&args.mean, &args.mean_abs, &args.rms, &args.max_abs})
      *statistic = tensors_.values(DType::f32, {q_heads_, size.buckets});
    args.scratch_bytes = size.scratch_bytes;
    args.scratch = allocate(size.scratch_bytes, Traffic::counted);
    buckets(rope_, args, backend_);
  }

  const Keys& keys_;
  const Backend& backend_;
  const std::string kind_ = keys_.text("call");
  const Rope rope_ = rope_of(keys_);
  const DType dtype_ = keys_.dtype("dtype");
  const int64_t tokens_ = keys_.number("tokens");
  const int64_t blocks_ = tokens_ / kBlockSize + (kind_ == "shift_cache" ? 0 : 2);
  const int q_heads_ = keys_.number("q_heads");
  const int k_heads_ = keys_.number("k_heads");
  const int head_dim_ = keys_.number("head_dim");
  Tensors tensors_{keys_.number("misalign")};
};

}  // namespace

Tensors run_call(const Keys& keys, const Backend& backend) { return Call(keys, backend).run(); }

}  // namespace ropekit::meter
