/* Caches in an engine's raw memory, whose heads have a scale for each group of channels. A format is data:
 * it says how a head of K and of V is encoded, and where each part lies in a page. */
#ifndef ROPEKIT_C_PAGES_H
#define ROPEKIT_C_PAGES_H

#include "ropekit/c/types.h"

enum { ROPEKIT_MAX_GROUPED_DIM = 1024, ROPEKIT_MAX_PAGE_FIELDS = 4 };

/* A group's scale is max(largest |x| / limit / given, smallest_scale), rounded to `scales`. The limit is the
 * largest code: 448, 127 or 6. `given` is the cache's k_scale or v_scale, which e4m3 scales need and others
 * refuse. A code is x / (scale * given), to nearest even. A group with a NaN or an infinity is stored as
 * zeros with a scale of NaN, and one whose scale rounds to zero as zeros. */
typedef struct ropekit_head_format {
  int32_t channels;     /* unset: the Rope's head_dim */
  ropekit_dtype values; /* with groups: e4m3, i8 or e2m1; without: a float, or unset for the pages' `dtype` */
  int32_t group;        /* the channels that share a scale, which are a multiple of 2; unset: no scales */
  ropekit_dtype scales; /* f32, e4m3, or e8m0 */
  float smallest_scale; /* from 1e-30 to 1, or with e4m3 scales also 0 */
  int32_t power_of_two; /* raises the scale to the next power of two, as e8m0 needs */
  int32_t tail;         /* the last channels, which are in no group, and follow the codes as bf16 */
  /* For V's one-byte scales, of which a head has S: that of row t and group c lies in row
   * 4 * (t / 4) + c / (S / 4), at 4 * (c % (S / 4)) + t % 4. */
  int32_t swizzled;
} ropekit_head_format;

typedef int32_t ropekit_page_field;
enum { ROPEKIT_K_VALUES = 1, ROPEKIT_K_SCALES = 2, ROPEKIT_V_VALUES = 3, ROPEKIT_V_SCALES = 4 };

/* A page is up to four planes, one after another. A plane is [heads, block_size] rows, and a row is the
 * fields that its entry of `planes` lists. A format has V if it lists V's values. */
typedef struct ropekit_page_format {
  size_t struct_size;
  ropekit_head_format k;
  ropekit_head_format v;
  ropekit_page_field planes[ROPEKIT_MAX_PAGE_FIELDS][ROPEKIT_MAX_PAGE_FIELDS];
  int32_t row_multiple; /* a row is padded to a multiple of this many bytes, which are never written */
  int32_t heads_last;   /* a plane is [block_size, heads] rows */
} ropekit_page_format;

/* Says how to read a [blocks, bytes] tensor of any one-byte dtype. A page may end in padding. */
typedef struct ropekit_pages {
  size_t struct_size;
  const ropekit_page_format* format;
  int32_t block_size;
  int32_t heads;    /* unset: 1 */
  int32_t head_dim; /* replaces the `channels` of each head that has groups */
  /* f16 or bf16, for a head whose `values` are unset. A write takes the input's if this is unset too. */
  ropekit_dtype dtype;
} ropekit_pages;

/* Finds a preset, such as "ds_mla", "ds_v4", "ds_v41", "indexer_fp8" or "nvfp4". It is never freed. */
ROPEKIT_API ropekit_status ropekit_find_page_format(const char* name, const ropekit_page_format** format,
                                                    ropekit_error* error);

/* The bytes that one page needs. If the format has no `channels`, the pages need a `head_dim`. */
ROPEKIT_API ropekit_status ropekit_page_bytes(const ropekit_pages* pages, int64_t* bytes,
                                              ropekit_error* error);

#endif
