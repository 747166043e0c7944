/* A Rope describes one model's rotation. It is immutable, and safe to share between threads and devices. */
#ifndef ROPEKIT_C_ROPE_H
#define ROPEKIT_C_ROPE_H

#include "ropekit/c/scaling.h"
#include "ropekit/c/types.h"

typedef struct ropekit_rope ropekit_rope;

typedef int32_t ropekit_pairing;
enum {
  ROPEKIT_INTERLEAVED = 1, /* pair i is channels (2i, 2i + 1) */
  ROPEKIT_SPLIT_HALF = 2   /* pair i is channels (i, i + rotary_dim / 2) */
};

typedef struct ropekit_rope_options {
  size_t struct_size;
  int32_t head_dim;
  ropekit_pairing pairing; /* required */
  double theta;            /* give this or `inv_freq` */
  int32_t rotary_dim;      /* unset: every channel from `rotary_offset` on */
  int32_t rotary_offset;
  const double* inv_freq; /* radians per position, one for each pair */
  size_t inv_freq_count;
  double attention_factor;  /* replaces the scheme's; unset: the scheme's, or 1 */
  const int32_t* pair_axis; /* M-RoPE: the row of position ids that each pair reads */
  size_t pair_axis_count;
  const ropekit_scaling* scaling; /* needs `theta` */
  int64_t seq_len; /* the largest position plus one, for dynamic NTK and LongRoPE; unset: a short sequence */
} ropekit_rope_options;

/* An axial rotation, as image and video models use. Axis `a` reads row `a` of the position ids, and owns the
 * next dims[a] / 2 pairs. Its pair `j` turns by theta^(-2j / dims[a]) radians per position. */
typedef struct ropekit_axial_options {
  size_t struct_size;
  const int32_t* dims; /* an even number of channels for each axis */
  size_t dims_count;   /* from 1 to ROPEKIT_MAX_AXES */
  double theta;
  ropekit_pairing pairing; /* required; it maps the pairs of all axes to channels as one run */
  int32_t head_dim;        /* unset: the sum of `dims`; channels beyond that sum are not rotated */
} ropekit_axial_options;

/* Describes a Rope. The arrays hold rotary_dim / 2 entries, and live as long as the Rope. */
typedef struct ropekit_rope_info {
  size_t struct_size;
  int32_t head_dim;
  int32_t rotary_dim;
  int32_t rotary_offset;
  ropekit_pairing pairing;
  double attention_factor;
  const double* inv_freq;
  const double* wavelengths;     /* 2 pi / |inv_freq|; infinite for a pair that stands still */
  double slowest_quarter_period; /* a quarter of the longest finite wavelength, or infinity */
  const uint64_t* steps;         /* inv_freq in turns, scaled by 2^64 */
  const int32_t* pair_axis;
  int32_t axes; /* 1 without M-RoPE */
  ropekit_scheme scheme;
  /* The sequence lengths, ends included, at which this is the model's rotation. Outside them, build another
   * Rope with that `seq_len`. They are 1 and INT64_MAX where the length does not matter. */
  int64_t min_valid_length;
  int64_t max_valid_length;
} ropekit_rope_info;

ROPEKIT_API ropekit_status ropekit_rope_create(const ropekit_rope_options* options, ropekit_rope** rope,
                                               ropekit_error* error);

ROPEKIT_API ropekit_status ropekit_rope_axial(const ropekit_axial_options* options, ropekit_rope** rope,
                                              ropekit_error* error);

/* Builds the same rotation for a head that holds only the rotated channels, as in an MLA cache. */
ROPEKIT_API ropekit_status ropekit_rope_rotary_only(const ropekit_rope* rope, ropekit_rope** slice,
                                                    ropekit_error* error);

/* Frees a Rope, and accepts NULL. Launches and captured graphs hold a copy, so they may outlive it. */
ROPEKIT_API void ropekit_rope_destroy(ropekit_rope* rope);

/* Fills `info`, whose `struct_size` the caller sets first. */
ROPEKIT_API ropekit_status ropekit_rope_get_info(const ropekit_rope* rope, ropekit_rope_info* info,
                                                 ropekit_error* error);

/* Gives the scaling that `rope` was built with, which is unset for a Rope from `inv_freq` or from bytes. The
 * caller sets `struct_size` first, and the arrays live as long as the Rope. */
ROPEKIT_API ropekit_status ropekit_rope_get_scaling(const ropekit_rope* rope, ropekit_scaling* scaling,
                                                    ropekit_error* error);

/* Writes the Rope as bytes that later releases can read. Two Ropes give the same bytes exactly when they are
 * equal. `*size` receives the number of bytes; pass a NULL `bytes` to learn only that. */
ROPEKIT_API ropekit_status ropekit_rope_serialize(const ropekit_rope* rope, void* bytes, size_t capacity,
                                                  size_t* size, ropekit_error* error);

/* Reads a serialized Rope. It checks every byte, so the input need not be trusted. */
ROPEKIT_API ropekit_status ropekit_rope_deserialize(const void* bytes, size_t size, ropekit_rope** rope,
                                                    ropekit_error* error);

#endif
