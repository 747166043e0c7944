#include <ropekit/ropekit.h>
#include <stdio.h>

int main(void) {
  const ropekit_rope_options options = {
      .struct_size = sizeof options, .head_dim = 4, .pairing = ROPEKIT_SPLIT_HALF, .theta = 1e4};
  const ropekit_backend host = {.struct_size = sizeof host, .kind = ROPEKIT_BACKEND_HOST};
  float q[4] = {1, 0, 0, 0};
  const ropekit_rotate_args args = {
      .struct_size = sizeof args, .q = {q, ROPEKIT_F32, 3, {1, 1, 4}, {4, 4, 1}}, .positions.start = 1};

  ropekit_rope* rope = NULL;
  ropekit_error error;
  if (ropekit_rope_create(&options, &rope, &error) != ROPEKIT_OK ||
      ropekit_rotate(rope, &args, &host, &error) != ROPEKIT_OK) {
    fprintf(stderr, "%s\n", error.message);
  }
  ropekit_rope_destroy(rope);
  printf("%.4f %.4f\n", q[0], q[2]);
  return 0;
}
