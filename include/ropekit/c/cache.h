/* One call does all that comes before attention: it normalizes and rotates Q and K, and stores K and V in a
 * paged cache. */
#ifndef ROPEKIT_C_CACHE_H
#define ROPEKIT_C_CACHE_H

#include "ropekit/c/rotate.h"

/* Each cache is a [blocks, block_size, heads, dim] view with any strides, and has its own dtype: f32, f16,
 * bf16, FP8 or i8. For a cache that has its heads before its rows (HND), pass a transposed view. For latent
 * attention (MLA), pass two channel slices of the one buffer. An FP8 cache stores x / scale, and a value out
 * of range saturates. */
typedef struct ropekit_paged_cache {
  ropekit_tensor k;
  ropekit_tensor v;
  ropekit_tensor k_scale; /* f32, one value or [heads]; for FP8 alone, which needs it or token scales */
  ropekit_tensor v_scale;
} ropekit_paged_cache;

/* A cache's token scales. An i8 or e4m3 cache may have a scale for each token and head, in place of
 * `k_scale` and `v_scale`. The call writes max(largest |x| / limit, 1e-6), with a limit of 127 or 448, and
 * stores x / scale to nearest even. A head with a NaN or an infinity gets a scale of NaN, and is stored as
 * zeros. */
typedef struct ropekit_cache_options {
  size_t struct_size;
  ropekit_tensor k_token_scales; /* f32, [blocks, block_size, heads], with any strides */
  ropekit_tensor v_token_scales;
  const ropekit_pages* pages; /* `cache.k` is then their memory, and `cache.v` is absent */
} ropekit_cache_options;

typedef struct ropekit_rotate_and_cache_args {
  size_t struct_size;
  ropekit_tensor q; /* rotated in place, or into `q_out`; may be absent */
  ropekit_tensor k; /* rotated in place, and stored; just the rotary slice, if that is what its cache holds */
  ropekit_tensor v; /* only read, and of any width; absent together with its cache */
  ropekit_positions positions;
  ropekit_paged_cache cache;
  /* [count] or [batch, seq], i32 or i64: token t, counted over the whole batch, goes to block
   * slots[t] / block_size, row slots[t] % block_size. A negative slot is padding, as is every token from
   * `count` on: it is rotated and not stored. With a batch, a short list as long as one of its axes is
   * refused. The CPU back ends refuse a repeated slot. */
  ropekit_tensor slots;
  ropekit_tensor table;
  ropekit_rms_norm q_norm;
  ropekit_rms_norm k_norm;
  ropekit_tensor cos; /* this and the next five are as in ropekit_rotate_args */
  ropekit_tensor sin;
  const ropekit_norm_options* q_norm_options;
  const ropekit_norm_options* k_norm_options;
  ropekit_tensor q_out;
  ropekit_tensor q_out_scale;
  const ropekit_cache_options* cache_options;
  ropekit_rms_norm v_norm; /* of each head, on its way to the cache */
  const ropekit_norm_options* v_norm_options;
  int32_t k_to_cache_only; /* K is then only read, so it may share memory with V */
  /* f32, shaped as Q's tokens, with or without an axis for its heads. It multiplies all of Q's channels after
   * the norm and the rotation, before they are rounded. */
  ropekit_tensor q_factor;
  /* f32, shaped as Q's tokens and heads, for an e4m3 `q_out`, in place of `q_out_scale`. The call writes them
   * as it does token scales, but with the `smallest_scale` and `power_of_two` of any pages whose scales are
   * not e4m3. */
  ropekit_tensor q_token_scales;
} ropekit_rotate_and_cache_args;

ROPEKIT_API ropekit_status ropekit_rotate_and_cache(const ropekit_rope* rope,
                                                    const ropekit_rotate_and_cache_args* args,
                                                    const ropekit_backend* backend, ropekit_error* error);

#endif
