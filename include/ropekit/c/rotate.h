/* Rotating Q and K, and the operations around it.
 *
 * Activations are [batch, seq, heads, head_dim], or flat: [tokens, heads, head_dim] or
 * [tokens, heads * head_dim]. The last stride is 1 and the others are free. A tensor that is written is
 * refused unless it is exactly the same view as its input, or shares no byte with any other argument. */
#ifndef ROPEKIT_C_ROTATE_H
#define ROPEKIT_C_ROTATE_H

#include "ropekit/c/pages.h"
#include "ropekit/c/rope.h"

/* With `ids`, a token's position is `start` plus its id. Without them, it is `start` plus its sequence's
 * offset plus its index in that sequence. The tensors are i32 or i64, with any strides. Without a table,
 * `ids` may also be f32 or f64, up to 2^31 in magnitude, and a position past the Rope's valid lengths is
 * refused. */
typedef struct ropekit_positions {
  int64_t start;
  /* Flat input takes [tokens] or [axes, tokens]. Batched input takes [seq], [batch, seq] or
   * [axes, batch, seq], where a batch of 1 broadcasts. If there is only one row, every axis reads it. With a
   * batch as large as an M-RoPE's axes, [batch, seq] could be [axes, seq], and is refused. */
  ropekit_tensor ids;
  ropekit_tensor offsets;    /* [sequences] */
  ropekit_tensor cu_seqlens; /* [sequences + 1], rising from 0 to the number of flat tokens */
} ropekit_positions;

typedef int32_t ropekit_gain;
enum { ROPEKIT_GAIN_WEIGHT = 1, ROPEKIT_GAIN_ONE_PLUS_WEIGHT = 2, ROPEKIT_GAIN_NONE = 3 };

/* Computes x * gain / sqrt(mean(x^2) + eps) over each head. Leave the struct zeroed for no norm. */
typedef struct ropekit_rms_norm {
  ropekit_tensor weight; /* [head_dim], f32 or the input's dtype; absent with ROPEKIT_GAIN_NONE */
  double eps;
  ropekit_gain gain;
  int32_t after_rotation;
} ropekit_rms_norm;

/* The norms that most language models lack. With any of these, the norm must come before the rotation. */
typedef struct ropekit_norm_options {
  size_t struct_size;
  int32_t across_heads; /* one RMS for all of a token's heads; the weight is then [heads * head_dim] */
  int32_t layer_norm;   /* subtracts each head's mean first, and adds `bias` last */
  ropekit_tensor bias;  /* [head_dim], f32 or the input's dtype; optional */
} ropekit_norm_options;

typedef struct ropekit_rotate_args {
  size_t struct_size;
  ropekit_tensor q; /* f32, f16 or bf16; either of q and k may be absent */
  ropekit_tensor k;
  ropekit_positions positions;
  ropekit_tensor q_out; /* in the input's dtype or FP8; absent: in place */
  ropekit_tensor k_out;
  ropekit_tensor table; /* [rows, rotary_dim], cosines then sines, used as they are; absent: exact angles */
  ropekit_rms_norm q_norm;
  ropekit_rms_norm k_norm;
  int32_t inverse; /* negates the sines and keeps the attention factor, which gives the gradient */
  /* A table as two arrays, in place of `table`. Each is [rows, pairs] or [rows, heads, pairs], with any
   * strides. One that could as well be [batch, seq, pairs] is refused unless `ids` or `offsets` pick its
   * rows. */
  ropekit_tensor cos;
  ropekit_tensor sin;
  const ropekit_norm_options* q_norm_options;
  const ropekit_norm_options* k_norm_options;
  /* An FP8 output stores x / scale, and saturates. A scale is f32, one value or [heads]; absent: 1. */
  ropekit_tensor q_out_scale;
  ropekit_tensor k_out_scale;
} ropekit_rotate_args;

ROPEKIT_API ropekit_status ropekit_rotate(const ropekit_rope* rope, const ropekit_rotate_args* args,
                                          const ropekit_backend* backend, ropekit_error* error);

/* Moves rotated keys in place by `delta` plus their entry of `deltas`, without the attention factor.
 * A key that does not move keeps its bits. FP8 with a fixed scale needs none here, since the rotation is
 * linear. */
typedef struct ropekit_shift_args {
  size_t struct_size;
  /* Activations, or a paged cache with any strides: f32, f16, bf16, FP8, or i8 with `token_scales`. Its heads
   * may be just the rotary slice. With `pages`, it is their memory. */
  ropekit_tensor k;
  int64_t delta;
  ropekit_tensor deltas; /* shaped as position ids, of the tokens of `slots` if it is given */
  /* [count] or [batch, seq]: only these slots of the cache move, and negative ones are padding. The CPU back
   * ends refuse a repeated slot. */
  ropekit_tensor slots;
  /* f32, shaped as `k` without its last axis. A head's codes are rotated and rounded again. Its new scale
   * keeps its length. */
  ropekit_tensor token_scales;
  const ropekit_pages* pages; /* the groups that hold rotary channels are encoded afresh */
} ropekit_shift_args;

ROPEKIT_API ropekit_status ropekit_shift(const ropekit_rope* rope, const ropekit_shift_args* args,
                                         const ropekit_backend* backend, ropekit_error* error);

/* Turns keys that `rope` rotated into those of `to`, in place, with its attention factor. The two must have
 * the same channels, pairing and axes. */
typedef struct ropekit_convert_args {
  size_t struct_size;
  const ropekit_rope* to;
  ropekit_tensor k; /* this and the last three are as in ropekit_shift_args */
  int64_t start;    /* a key's position is this plus its id, or without ids its index in its sequence */
  ropekit_tensor positions; /* i32 or i64 ids, shaped as a shift's `deltas`; a cache needs these or slots */
  ropekit_tensor slots;
  ropekit_tensor token_scales;
  const ropekit_pages* pages;
} ropekit_convert_args;

ROPEKIT_API ropekit_status ropekit_convert(const ropekit_rope* rope, const ropekit_convert_args* args,
                                           const ropekit_backend* backend, ropekit_error* error);

/* Fills row r with the cosines and then the sines of position `start + r`, times the attention factor.
 * Rows past the Rope's valid lengths are refused. */
typedef struct ropekit_write_table_args {
  size_t struct_size;
  ropekit_tensor table; /* [rows, rotary_dim]; f32, f16 or bf16 */
  int64_t start;
} ropekit_write_table_args;

ROPEKIT_API ropekit_status ropekit_write_table(const ropekit_rope* rope, const ropekit_write_table_args* args,
                                               const ropekit_backend* backend, ropekit_error* error);

/* Reorders each head's rotary slice from one pairing to the other. Only the Rope's sizes are used. */
typedef struct ropekit_permute_args {
  size_t struct_size;
  ropekit_tensor
      input; /* any strides; only the dtype's size matters, so one stands for any type of that size */
  ropekit_pairing to;
  int32_t axis;          /* holds whole heads: 0 for a weight's rows, -1 for channels */
  ropekit_tensor output; /* absent: in place */
} ropekit_permute_args;

ROPEKIT_API ropekit_status ropekit_permute(const ropekit_rope* rope, const ropekit_permute_args* args,
                                           const ropekit_backend* backend, ropekit_error* error);

#endif
