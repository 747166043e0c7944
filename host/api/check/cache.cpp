#include "host/api/check/cache.hpp"

#include "host/api/check/output.hpp"
#include "host/api/check/slots.hpp"
#include "host/refusal.hpp"

namespace ropekit::detail {
namespace {

constexpr const char* kLayout = "[blocks, block_size, heads, dim]";

DTypes row_dtypes(const ropekit_cache_options& options, const Target& target) {
  return options.pages != nullptr ? kPageDTypes : target.with_f64(kFloats | kFp8 | only(DType::i8));
}

void set_given_scale(const Argument& scale, Operand& operand) {
  check_scale_shape(scale, operand.heads);
  operand.cache.scale = scale.data();
  operand.cache.scale_stride = scale.stride(0);
}

// Points the operand at a cache that is a view, whose shape has been checked.
void store_in_view(const CacheArguments& cache, Operand& operand) {
  const auto& [rows, scale, token_scales] = cache;
  if (scale && token_scales) refuse("give ", scale.name(), " or ", token_scales.name(), ", but not both");
  if (token_scales) {
    operand.token_scales =
        checked_token_scales(token_scales, rows, {rows.shape(0), rows.shape(1), false}, operand.heads);
  } else if (rows.dtype() == DType::i8) {
    refuse(token_scales.name(), " is required, since ", rows.name(), " is i8");
  } else if (is_fp8(rows.dtype()) && !scale) {
    refuse(scale.name(), " is required, since ", rows.name(), " is FP8 and has no ", token_scales.name());
  }
  if (!is_fp8(rows.dtype()) && scale) refuse(scale.name(), " is given, but only an FP8 cache is scaled");
  operand.cache = {{rows.data(), rows.stride(0), rows.stride(1), rows.stride(2)}, rows.dtype(), nullptr, 0};
  operand.channel_stride = channel_stride_of(rows);
  set_given_scale(scale, operand);
}

// `stored` is the operand as the pages hold it.
void store_in_pages(const CacheArguments& cache, const Operand& stored, const Activation& input,
                    Operand& operand) {
  if (input.heads != stored.heads) refuse(input, ", but the pages were given heads=", stored.heads);
  if (cache.token_scales) refuse(cache.token_scales.name(), " is given, but the pages hold their own scales");
  const bool needs_scale = stored.groups.size != 0 && stored.groups.scale_dtype == DType::f8_e4m3;
  if (needs_scale && !cache.scale)
    refuse(cache.scale.name(), " is required, since this format's scales are relative to it");
  if (!needs_scale && cache.scale)
    refuse(cache.scale.name(), " is given, but this format takes none for ", input.name());
  operand.cache = stored.cache;
  operand.token_scales = stored.token_scales;
  operand.groups = stored.groups;
  set_given_scale(cache.scale, operand);
}

}  // namespace

int checked_k_dim(int channels, const Spec& spec) {
  if (channels != spec.head_dim && channels != 2 * spec.pairs) {
    refuse("the pages hold keys of ", channels, " channels, but this Rope has heads of ", spec.head_dim,
           " with ", 2 * spec.pairs, " that rotate");
  }
  return channels;
}

int k_dim_of(const ropekit_tensor& keys, const Spec& spec) {
  const bool shows_heads = keys.rank == 3 || keys.rank == 4;
  return shows_heads && keys.shape[keys.rank - 1] == 2 * spec.pairs ? 2 * spec.pairs : spec.head_dim;
}

CheckedCache::CheckedCache(const ropekit_rotate_and_cache_args& args, const Spec& spec, const Target& target)
    : options(checked_struct_or_unset(args.cache_options, "cache_options")),
      k{{args.cache.k, "cache.k", row_dtypes(options, target)},
        {args.cache.k_scale, "k_scale", only(DType::f32)},
        {options.k_token_scales, "k_token_scales", only(DType::f32)}},
      v{{args.cache.v, "cache.v", row_dtypes(options, target)},
        {args.cache.v_scale, "v_scale", only(DType::f32)},
        {options.v_token_scales, "v_token_scales", only(DType::f32)}},
      slots(args.slots, "slots", kIntegers),
      k_dim_(k_dim_of(args.cache.k, spec)) {
  if (options.pages == nullptr) return;
  if (v.rows) refuse("cache.v is given, but the pages in cache.k hold V too");
  k_dim_ = checked_k_dim(pages_.emplace(options.pages, spec.head_dim, DType{args.k.dtype}).k_dim(), spec);
}

int CheckedCache::v_dim() const {
  if (pages_ && pages_->has_v()) return pages_->v_dim();
  if (!v.rows) return 0;
  v.rows.require_rank(4, 4, kLayout);
  if (v.rows.shape(3) < 1 || v.rows.shape(3) > ROPEKIT_MAX_HEAD_DIM)
    refuse(v.rows, ", but its last axis must be from 1 to ", ROPEKIT_MAX_HEAD_DIM);
  return static_cast<int>(v.rows.shape(3));
}

void CheckedCache::store(const Activation& k_input, const Activation& v_input, RotateProblem& problem) const {
  const Argument& rows = k.rows;
  if (pages_) {
    store_in_pages(k, pages_->k_in(rows), k_input, problem.k);
  } else {
    rows.require_rank(4, 4, kLayout);
    rows.require_shape({rows.shape(0), rows.shape(1), k_input.heads, k_input.dim}, kLayout,
                       advice_if_heads_first(rows.shape(1) == k_input.heads && rows.shape(3) == k_input.dim));
    store_in_view(k, problem.k);
  }
  problem.paging = checked_paging(slots, rows.shape(0), pages_ ? pages_->block_size() : rows.shape(1));
  check_slots_cover(slots, k_input.tokens);
  if (!v_input) {
    if (v.rows) refuse("cache.v is given without v");
    if (pages_ && pages_->has_v()) refuse("v is required, since this format holds it");
    if (v.scale || v.token_scales)
      refuse((v.scale ? v.scale : v.token_scales).name(),
             pages_ ? " is given, but this format holds no V" : " is given without cache.v");
    return;
  }
  v_input.require_dtype_of(k_input);
  v_input.require_tokens_of(k_input);
  if (pages_) return store_in_pages(v, pages_->v_in(rows), v_input, problem.v);
  v.rows.require_shape({rows.shape(0), rows.shape(1), v_input.heads, v_input.dim}, kLayout);
  store_in_view(v, problem.v);
}

}  // namespace ropekit::detail
