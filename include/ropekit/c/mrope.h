/* The usual layouts of multi-axis positions (M-RoPE), as a `pair_axis` for ropekit_rope_options. */
#ifndef ROPEKIT_C_MROPE_H
#define ROPEKIT_C_MROPE_H

#include "ropekit/c/types.h"

typedef int32_t ropekit_mrope_layout;
enum {
  ROPEKIT_MROPE_BLOCKS = 1,     /* ttt...hhh...www, as in Qwen2-VL */
  ROPEKIT_MROPE_INTERLEAVED = 2 /* thwthw...ttt, as in Qwen3-VL */
};

/* `sections` is a config's mrope_section, which gives the number of pairs for each axis. The call writes one
 * entry of `pair_axis` for each pair, and `*pair_axis_count` receives their number. Give it room for
 * ROPEKIT_MAX_ROTARY_DIM / 2 entries. */
ROPEKIT_API ropekit_status ropekit_mrope_pair_axis(ropekit_mrope_layout layout, const int32_t* sections,
                                                   size_t section_count, int32_t* pair_axis,
                                                   size_t* pair_axis_count, ropekit_error* error);

#endif
