/* The position kernel: how one query's score changes with distance. docs/decay.md says what it shows. */
#ifndef ROPEKIT_C_DECAY_H
#define ROPEKIT_C_DECAY_H

#include "ropekit/c/rope.h"

/* Key n scores scale * dot(rotate(q, query_position), rotate(k_n, n)), for n in [0, num_keys).
 *
 * With fixed content every key is the same: q and k are [head_dim], and an absent one is all ones.
 * With real content, q is [q_heads, head_dim] and k is [num_keys, kv_heads, head_dim], grouped as in GQA.
 * q and k share a dtype: f32, f16 or bf16. Every axis of an M-RoPE takes the same position.
 *
 * Every call in this file refuses a position or a distance that is past the Rope's valid lengths. */
typedef struct ropekit_score_options {
  size_t struct_size;
  int64_t num_keys;
  int64_t query_position;
  ropekit_tensor q;
  ropekit_tensor k;
  int32_t causal;  /* keys after the query score -inf, and belong to no bucket */
  int32_t rotated; /* real keys come from a cache, and are used as they are */
  double scale;    /* unset: 1 / sqrt(head_dim) */
} ropekit_score_options;

typedef struct ropekit_scores_args {
  size_t struct_size;
  const ropekit_score_options* options;
  ropekit_tensor scores; /* f32, [n] or [q_heads, n], with n at least num_keys */
} ropekit_scores_args;

ROPEKIT_API ropekit_status ropekit_scores(const ropekit_rope* rope, const ropekit_scores_args* args,
                                          const ropekit_backend* backend, ropekit_error* error);

/* Key n falls in bucket |n - query_position| / bucket_size. Any output may be absent, and any may be longer
 * than the number of buckets. An empty bucket has a count of 0 and NaN statistics. */
typedef struct ropekit_buckets_args {
  size_t struct_size;
  const ropekit_score_options* options;
  int64_t bucket_size;
  ropekit_tensor start; /* i64, [buckets]: the bucket's first distance */
  ropekit_tensor count; /* i64, [buckets] */
  ropekit_tensor mean;  /* f32, [buckets] or [q_heads, buckets], as are the next three */
  ropekit_tensor mean_abs;
  ropekit_tensor rms;
  ropekit_tensor max_abs;
  void* scratch; /* aligned to 8 bytes */
  size_t scratch_bytes;
} ropekit_buckets_args;

/* Gives the number of buckets, and the scratch that this back end needs. It ignores the outputs in `args`. */
ROPEKIT_API ropekit_status ropekit_buckets_size(const ropekit_rope* rope, const ropekit_buckets_args* args,
                                                const ropekit_backend* backend, int64_t* buckets,
                                                size_t* scratch_bytes, ropekit_error* error);

ROPEKIT_API ropekit_status ropekit_buckets(const ropekit_rope* rope, const ropekit_buckets_args* args,
                                           const ropekit_backend* backend, ropekit_error* error);

/* Finds the first distance below `limit` at which q and k of all ones score below zero, or gives -1. */
typedef struct ropekit_first_negative_args {
  size_t struct_size;
  int64_t limit;
  int64_t* distance; /* in the back end's memory */
} ropekit_first_negative_args;

ROPEKIT_API ropekit_status ropekit_first_negative(const ropekit_rope* rope,
                                                  const ropekit_first_negative_args* args,
                                                  const ropekit_backend* backend, ropekit_error* error);

/* Tries theta = lowest * 10^(i / steps_per_decade) for i = 0, 1, ... up to `highest`, and gives the first
 * whose all-ones score is non-negative at every distance below `context_length`, or 0 if none is. Each
 * trial decides the next, and a CUDA call never waits for a result, so this runs on the CPU back ends. */
typedef struct ropekit_smallest_theta_args {
  size_t struct_size;
  int32_t head_dim;
  int32_t rotary_dim; /* unset: head_dim */
  int64_t context_length;
  double lowest;            /* unset: 100 */
  double highest;           /* unset: 1e12 */
  int32_t steps_per_decade; /* unset: 100 */
  /* Optional, called before each trial. A non-zero result ends the search with ROPEKIT_CANCELLED. */
  int32_t (*progress)(void* progress_data, double theta, int64_t trial, int64_t trials);
  void* progress_data;
} ropekit_smallest_theta_args;

ROPEKIT_API ropekit_status ropekit_smallest_theta(const ropekit_smallest_theta_args* args,
                                                  const ropekit_backend* backend, double* theta,
                                                  ropekit_error* error);

/* RoFormer's decay bound at each distance d: the mean over j = 1 .. pairs of |sum of e^(i d f_t), t < j|.
 * Both arrays are on the host. */
ROPEKIT_API ropekit_status ropekit_decay_bound(const ropekit_rope* rope, const int64_t* distances,
                                               size_t count, double* bounds, ropekit_error* error);

#endif
