/* Where softmax attention goes, by distance. docs/attention.md describes it. */
#ifndef ROPEKIT_C_ATTENTION_H
#define ROPEKIT_C_ATTENTION_H

#include "ropekit/c/rope.h"

/* Token t is at position t. Each query m takes the softmax of scale * dot(rotate(q_m, m), rotate(k_n, n))
 * over the keys n with 0 <= m - n < window. The weight of a key n < sinks goes to `sink`. That of any other
 * goes to the bucket b with edges[b] <= m - n < edges[b + 1], where the last bucket has no end. The results
 * are means over the queries, so a head's `mass` and `sink` sum to 1.
 *
 * q and k are unrotated, and share a dtype: f32, f16 or bf16. Heads are grouped as in GQA. More tokens than
 * the Rope's longest valid length are refused.
 *
 * The CPU back ends refuse edges that do not rise from 0, and a query that is no token. A CUDA kernel reports
 * them as ROPEKIT_FAULT_EDGES and ROPEKIT_FAULT_POSITION, and its results are then NaN. */
typedef struct ropekit_attention_mass_args {
  size_t struct_size;
  ropekit_tensor q;       /* [tokens, q_heads, head_dim] */
  ropekit_tensor k;       /* [tokens, k_heads, head_dim] */
  ropekit_tensor edges;   /* i32 or i64, [buckets], rising from 0 */
  ropekit_tensor queries; /* i32 or i64, [count], in any order; unset: every token */
  int64_t sinks;
  int64_t window;      /* unset: no limit */
  double scale;        /* unset: 1 / sqrt(head_dim) */
  ropekit_tensor mass; /* f32, [q_heads, n], with n at least the number of buckets */
  ropekit_tensor sink; /* optional: f32, [q_heads] */
  void* scratch;       /* aligned to 8 bytes */
  size_t scratch_bytes;
} ropekit_attention_mass_args;

/* Gives the scratch that this back end needs. It ignores the outputs and the scratch in `args`. */
ROPEKIT_API ropekit_status ropekit_attention_mass_size(const ropekit_rope* rope,
                                                       const ropekit_attention_mass_args* args,
                                                       const ropekit_backend* backend, size_t* scratch_bytes,
                                                       ropekit_error* error);

ROPEKIT_API ropekit_status ropekit_attention_mass(const ropekit_rope* rope,
                                                  const ropekit_attention_mass_args* args,
                                                  const ropekit_backend* backend, ropekit_error* error);

#endif
