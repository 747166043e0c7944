/* The step before attention, in C: one call normalizes and rotates Q and K, and stores K and V in a paged
 * cache. */
#include <ropekit/ropekit.h>
#include <stdio.h>

enum { TOKENS = 3, Q_HEADS = 4, KV_HEADS = 2, HEAD_DIM = 8, BLOCKS = 2, BLOCK_SIZE = 4 };

static float q[TOKENS][Q_HEADS][HEAD_DIM], k[TOKENS][KV_HEADS][HEAD_DIM], v[TOKENS][KV_HEADS][HEAD_DIM];
static float k_cache[BLOCKS][BLOCK_SIZE][KV_HEADS][HEAD_DIM], v_cache[BLOCKS][BLOCK_SIZE][KV_HEADS][HEAD_DIM];

int main(void) {
  /* Two sequences each decode one token. The third token pads the batch, and is not stored. */
  const int32_t positions[TOKENS] = {2, 1, 0};
  const int32_t slots[TOKENS] = {2, 5, -1};
  float weight[HEAD_DIM];
  for (int i = 0; i < HEAD_DIM; ++i) weight[i] = 1;
  for (int token = 0; token < TOKENS; ++token) q[token][0][0] = k[token][0][0] = v[token][0][0] = 7;

  const int64_t q_shape[] = {TOKENS, Q_HEADS, HEAD_DIM}, kv_shape[] = {TOKENS, KV_HEADS, HEAD_DIM};
  const int64_t cache_shape[] = {BLOCKS, BLOCK_SIZE, KV_HEADS, HEAD_DIM};
  const int64_t tokens = TOKENS, head_dim = HEAD_DIM;
  const ropekit_rms_norm norm = {.weight = ropekit_dense_tensor(weight, ROPEKIT_F32, 1, &head_dim),
                                 .eps = 1e-6,
                                 .gain = ROPEKIT_GAIN_WEIGHT};
  const ropekit_rotate_and_cache_args args = {
      .struct_size = sizeof args,
      .q = ropekit_dense_tensor(q, ROPEKIT_F32, 3, q_shape),
      .k = ropekit_dense_tensor(k, ROPEKIT_F32, 3, kv_shape),
      .v = ropekit_dense_tensor(v, ROPEKIT_F32, 3, kv_shape),
      .positions.ids = ropekit_dense_tensor(positions, ROPEKIT_I32, 1, &tokens),
      .cache.k = ropekit_dense_tensor(k_cache, ROPEKIT_F32, 4, cache_shape),
      .cache.v = ropekit_dense_tensor(v_cache, ROPEKIT_F32, 4, cache_shape),
      .slots = ropekit_dense_tensor(slots, ROPEKIT_I32, 1, &tokens),
      .q_norm = norm,
      .k_norm = norm};
  const ropekit_rope_options options = {
      .struct_size = sizeof options, .head_dim = HEAD_DIM, .pairing = ROPEKIT_SPLIT_HALF, .theta = 1e4};
  const ropekit_backend host = {.struct_size = sizeof host, .kind = ROPEKIT_BACKEND_HOST};

  ropekit_rope* rope = NULL;
  ropekit_error error;
  ropekit_status status = ropekit_rope_create(&options, &rope, &error);
  if (status == ROPEKIT_OK) status = ropekit_rotate_and_cache(rope, &args, &host, &error);
  ropekit_rope_destroy(rope);
  if (status != ROPEKIT_OK) {
    fprintf(stderr, "%s\n", error.message);
    return 1;
  }
  /* The norm makes the key's one channel sqrt(8), and position 1 turns it by one radian. */
  const float* key = k_cache[1][1][0];
  printf("Slot 5 holds the key (%.4f, %.4f) and the value %.0f.\n", key[0], key[HEAD_DIM / 2],
         v_cache[1][1][0][0]);
  return 0;
}
