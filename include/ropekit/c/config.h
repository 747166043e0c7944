/* Builds a Rope from a model's config.json or params.json. docs/models.md has the rules.
 *
 * A file that is missing or cannot be read gives ROPEKIT_UNAVAILABLE, and leaves the cause in errno. Content
 * that is refused gives ROPEKIT_INVALID_CONFIG. So does any key about the rotation that would have no effect.
 */
#ifndef ROPEKIT_C_CONFIG_H
#define ROPEKIT_C_CONFIG_H

#include "ropekit/c/rope.h"
#include "ropekit/c/types.h"

enum { ROPEKIT_MAX_CONFIG_BYTES = 16 * 1024 * 1024, ROPEKIT_MAX_CONFIG_DEPTH = 64 };

typedef struct ropekit_config_options {
  size_t struct_size;
  const char* path; /* a config file, or the folder that holds one; give this or `json` */
  const char* json; /* `json_size` bytes of UTF-8 */
  size_t json_size;
  /* Such as "sliding_attention", or a layer's index in decimal. It is required where layers rotate
   * differently, and refused if it names a layer that does not rotate. */
  const char* layer_type;
  int64_t seq_len;         /* as in ropekit_rope_options */
  ropekit_pairing pairing; /* replaces the family's, and admits an unknown model_type */
  /* Such as "vision", for the model under vision_config, or "indexer", for the heads with which sparse
   * attention picks its keys. Unset, it is the language model. */
  const char* tower;
  double theta; /* replaces the config's, wherever its family keeps that; the scaling stays */
  /* Replaces the config's scaling, as the JSON of a rope_parameters object. The head's shape, the axes and
   * theta stay, and a length that this leaves out is the config's. */
  const char* scaling;
  /* Keys to read the config without, joined by commas. Each is named as a refusal names it, by its whole
   * path, as in "use_fope,text_config.rope_scaling.scale". */
  const char* ignore;
} ropekit_config_options;

ROPEKIT_API ropekit_status ropekit_rope_from_config(const ropekit_config_options* options,
                                                    ropekit_rope** rope, ropekit_error* error);

/* Lists the layer types that have rope settings of their own. The names are sorted, and each is followed by a
 * zero byte. The list is empty if all layers share their settings. `*size` receives the number of bytes; pass
 * a NULL `names` to learn only that. Only the config, `pairing`, `tower` and `ignore` are read. */
ROPEKIT_API ropekit_status ropekit_config_layer_types(const ropekit_config_options* options, char* names,
                                                      size_t capacity, size_t* size, ropekit_error* error);

/* Works like ropekit_rope_create, but takes the scaling as the JSON text of a config's rope_parameters. A
 * key that the scheme does not read is refused. Its rope_theta, partial_rotary_factor, attention_factor and
 * mrope_section fill the options that are unset, and are refused if they disagree with those that are set.
 * Every refusal is ROPEKIT_INVALID_ARGUMENT. */
ROPEKIT_API ropekit_status ropekit_rope_from_parameters(const ropekit_rope_options* options, const char* json,
                                                        size_t json_size, ropekit_rope** rope,
                                                        ropekit_error* error);

/* Gives the theta that `rope` was built from, before any scaling, or 0 if it was built from `inv_freq` or
 * from bytes. It is no part of the Rope's value and is not serialized. */
ROPEKIT_API ropekit_status ropekit_rope_theta(const ropekit_rope* rope, double* theta, ropekit_error* error);

#endif
