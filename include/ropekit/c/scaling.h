/* Schemes that stretch a rotation past the length it was trained at. docs/models.md has the formulas. */
#ifndef ROPEKIT_C_SCALING_H
#define ROPEKIT_C_SCALING_H

#include "ropekit/c/types.h"

typedef int32_t ropekit_scheme;
enum {
  ROPEKIT_SCHEME_DEFAULT = 0, /* unscaled */
  ROPEKIT_SCHEME_LINEAR = 1,
  ROPEKIT_SCHEME_DYNAMIC_NTK = 2,
  ROPEKIT_SCHEME_NTK_ALPHA = 3,
  ROPEKIT_SCHEME_YARN = 4,
  ROPEKIT_SCHEME_LLAMA3 = 5,
  ROPEKIT_SCHEME_LONGROPE = 6,
  ROPEKIT_SCHEME_PROPORTIONAL = 7
};

/* Fields are named as in a config's rope_parameters. Setting one that the scheme does not read is refused. */
typedef struct ropekit_scaling {
  size_t struct_size;
  ropekit_scheme scheme;
  int32_t no_truncate; /* YaRN: the ramp's ends stay fractional, as with "truncate": false */

  /* Linear, dynamic NTK, YaRN and Llama 3 require it. Proportional: unset is 1. LongRoPE: it gives the
   * attention factor, and is required unless the Rope's options set that. */
  double factor;
  int64_t original_max_position_embeddings; /* dynamic NTK, YaRN, Llama 3, LongRoPE: the trained length */

  double alpha; /* NTK alpha */

  /* YaRN. */
  double beta_fast; /* unset: 32 */
  double beta_slow; /* unset: 1 */
  double mscale;    /* set both of these or neither; an mscale of 1 may stand alone */
  double mscale_all_dim;

  /* Llama 3. */
  double low_freq_factor;
  double high_freq_factor;

  /* LongRoPE: one divisor for each pair, up to the trained length and beyond it. */
  const double* short_factor;
  size_t short_factor_count;
  const double* long_factor;
  size_t long_factor_count;

  double partial_rotary_factor; /* proportional: the share of pairs that turn; unset is 1 */
} ropekit_scaling;

/* "default", "linear", "dynamic", "ntk_alpha", "yarn", "llama3", "longrope" or "proportional"; else NULL. */
ROPEKIT_API const char* ropekit_scheme_name(ropekit_scheme scheme);

#endif
