#include "host/api/check/cache.hpp"

#include "host/api/check/output.hpp"
#include "host/api/check/slots.hpp"
#include "host/refusal.hpp"

namespace ropekit::detail {
namespace {

constexpr const char* kLayout = "[blocks, block_size, heads, dim]";

DTypes cache_dtypes(const Activation& k) {
  k.require();
  return only(k.dtype()) | kFp8 | only(DType::i8);
}

// V's width comes from its cache, since a flat V does not show it.
int64_t v_dim(const Argument& v_rows, const ropekit_tensor& v) {
  if (!v_rows) {
    if (v.dtype != 0) refuse("v is given without cache.v");
    return 1;
  }
  v_rows.require_rank(4, 4, kLayout);
  if (v_rows.shape(3) < 1 || v_rows.shape(3) > ROPEKIT_MAX_HEAD_DIM) {
    refuse(v_rows, ", but its last axis must be from 1 to ", ROPEKIT_MAX_HEAD_DIM);
  }
  return v_rows.shape(3);
}

// Points the operand at its cache, whose shape has been checked.
void store_in(const Argument& rows, const Argument& scale, const Argument& token_scales, Operand& operand) {
  rows.require_contiguous_last_axis();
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
  check_scale_shape(scale, rows.shape(2));
  operand.cache = {{rows.data(), rows.stride(0), rows.stride(1), rows.stride(2)},
                   rows.dtype(),
                   scale.data(),
                   scale.stride(0)};
}

}  // namespace

CheckedCache::CheckedCache(const ropekit_rotate_and_cache_args& args, const Activation& k,
                           RotateProblem& problem)
    : options(checked_struct_or_unset(args.cache_options, "cache_options")),
      k_rows(args.cache.k, "cache.k", cache_dtypes(k)),
      v_rows(args.cache.v, "cache.v", k_rows ? only(k_rows.dtype()) : kAnyDType),
      k_scale(args.cache.k_scale, "k_scale", only(DType::f32)),
      v_scale(args.cache.v_scale, "v_scale", only(DType::f32)),
      k_token_scales(options.k_token_scales, "k_token_scales", only(DType::f32)),
      v_token_scales(options.v_token_scales, "v_token_scales", only(DType::f32)),
      slots(args.slots, "slots", kIntegers),
      v(args.v, "v", kAnyDType, v_dim(v_rows, args.v), "cache.v holds heads of") {
  problem.paging = checked_paging(slots, k_rows);
  check_slots_cover(slots, k.tokens);
  k_rows.require_shape({k_rows.shape(0), k_rows.shape(1), k.heads, k.dim}, kLayout,
                       advice_if_heads_first(k_rows.shape(1) == k.heads && k_rows.shape(3) == k.dim));
  store_in(k_rows, k_scale, k_token_scales, problem.k);
  if (!v_rows) {
    if (v_scale || v_token_scales)
      refuse((v_scale ? v_scale : v_token_scales).name(), " is given without cache.v");
    return;
  }
  if (!v) refuse("cache.v is given without v");
  v.require_dtype_of(k);
  v.require_tokens_of(k);
  if ((k_scale && v_token_scales) || (v_scale && k_token_scales))
    refuse("give a cache fixed scales or token scales, but not both");
  v_rows.require_shape({k_rows.shape(0), k_rows.shape(1), v.heads, v_rows.shape(3)}, kLayout);
  problem.v = {v.view, v.heads, v.dim, {}, {}, {}};
  store_in(v_rows, v_scale, v_token_scales, problem.v);
}

}  // namespace ropekit::detail
