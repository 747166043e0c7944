/* A C program that follows the manual, on the host and reference back ends.
 *
 * Each struct ends where an inaccessible page begins, so a library that reads or writes past it crashes. */
#include <math.h>
#include <ropekit/ropekit.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static ropekit_error error;

static void check(int holds, const char* condition, int line) {
  if (holds) return;
  fprintf(stderr, "line %d: %s is false. The last error was: %s\n", line, condition, error.message);
  exit(1);
}

#define CHECK(condition) check(condition, #condition, __LINE__)
#define CALL(function, ...) CHECK(function(__VA_ARGS__, &error) == ROPEKIT_OK)

static void* at_page_end(const void* value, size_t size) {
  const size_t page = (size_t)sysconf(_SC_PAGESIZE);
  char* pages = mmap(NULL, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  CHECK(pages != MAP_FAILED && mprotect(pages + page, page, PROT_NONE) == 0);
  return memcpy(pages + page - size, value, size);
}

/* Makes a struct with its size and the given fields, at the end of a page. */
#define FENCED(type, ...) \
  ((type*)at_page_end(&(type){.struct_size = sizeof(type), __VA_ARGS__}, sizeof(type)))

static int near(double value, double expected) { return fabs(value - expected) < 2e-6; }

static ropekit_tensor one_head(float* channels) {
  return (ropekit_tensor){channels, ROPEKIT_F32, 3, {1, 1, 4}, {4, 4, 1}};
}

/* The two pairs of this Rope turn by 1/2 and 1/4 of a radian for each position. */
static ropekit_rope* create_rope(void) {
  const ropekit_rope_options* options =
      FENCED(ropekit_rope_options, .head_dim = 4, .pairing = ROPEKIT_SPLIT_HALF, .theta = 4,
             .scaling = FENCED(ropekit_scaling, .scheme = ROPEKIT_SCHEME_LINEAR, .factor = 2));
  ropekit_rope* rope = NULL;
  CALL(ropekit_rope_create, options, &rope);
  return rope;
}

static ropekit_rope_info describe_and_destroy(ropekit_rope* rope, double first_frequency) {
  ropekit_rope_info* info = FENCED(ropekit_rope_info, .head_dim = 0);
  CALL(ropekit_rope_get_info, rope, info);
  CHECK(info->struct_size == sizeof *info && info->inv_freq[0] == first_frequency);
  ropekit_rope_destroy(rope);
  return *info;
}

static void read_configs(void) {
  static const char config[] = "{\"model_type\": \"llama\", \"head_dim\": 6}";
  const ropekit_config_options* options =
      FENCED(ropekit_config_options, .json = config, .json_size = strlen(config));
  ropekit_rope* rope = NULL;
  CALL(ropekit_rope_from_config, options, &rope);
  CHECK(describe_and_destroy(rope, 1).head_dim == 6);
  size_t size = 1;
  CALL(ropekit_config_layer_types, options, NULL, 0, &size);
  CHECK(size == 0);

  static const char parameters[] = "{\"rope_type\": \"linear\", \"factor\": 4}";
  CALL(ropekit_rope_from_parameters,
       FENCED(ropekit_rope_options, .head_dim = 4, .pairing = ROPEKIT_INTERLEAVED, .theta = 4), parameters,
       strlen(parameters), &rope);
  CHECK(describe_and_destroy(rope, 0.25).scheme == ROPEKIT_SCHEME_LINEAR);
}

static void load_a_stored_rope(void) {
  /* These bytes are a LongRoPE with three axes, in format 1. Never regenerate them. */
  static const char stored[] =
      "ROPE\x01\0\x02\x06\x08\0\x04\0\x02\0\0\0\0\0\0\0\xf8\x3f\x11\0\0\0\0\0\0\0"
      "\xff\xff\xff\xff\xff\xff\xff\x7f\0\0\0\0\0\0\xe0\x3f\0\0\0\0\0\0\xc0\x3f\0\x02";
  ropekit_rope* rope = NULL;
  CALL(ropekit_rope_deserialize, stored, sizeof stored - 1, &rope);
  char written[sizeof stored];
  size_t size = 0;
  CALL(ropekit_rope_serialize, rope, written, sizeof written, &size);
  CHECK(size == sizeof stored - 1 && memcmp(written, stored, size) == 0);

  ropekit_rope* slice = NULL;
  CALL(ropekit_rope_rotary_only, rope, &slice);
  CHECK(describe_and_destroy(slice, 0.5).head_dim == 4);
  const ropekit_rope_info info = describe_and_destroy(rope, 0.5);
  CHECK(info.head_dim == 8 && info.rotary_dim == 4 && info.rotary_offset == 2 && info.axes == 3);
  CHECK(info.attention_factor == 1.5 && info.scheme == ROPEKIT_SCHEME_LONGROPE);
  CHECK(info.min_valid_length == 17 && info.max_valid_length == INT64_MAX);
}

static void rotate(const ropekit_rope* rope, const ropekit_backend* backend) {
  float k[4] = {1, 0, 0, 0};
  CALL(ropekit_rotate, rope, FENCED(ropekit_rotate_args, .k = one_head(k), .positions.start = 2), backend);
  CHECK(near(k[0], cos(1)) && near(k[2], sin(1)));
  CALL(ropekit_shift, rope, FENCED(ropekit_shift_args, .k = one_head(k), .delta = 2), backend);
  CHECK(near(k[0], cos(2)) && near(k[2], sin(2)));
  CALL(ropekit_permute, rope,
       FENCED(ropekit_permute_args, .input = one_head(k), .to = ROPEKIT_INTERLEAVED, .axis = -1), backend);
  CHECK(near(k[1], sin(2)) && k[2] == 0);

  float row[4];
  CALL(ropekit_write_table, rope,
       FENCED(ropekit_write_table_args, .table = {row, ROPEKIT_F32, 2, {1, 4}, {4, 1}}, .start = 4), backend);
  CHECK(near(row[0], cos(2)) && near(row[3], sin(1)));

  float unnormed[4] = {6, 0, 0, 0};
  float cache[2][4] = {{0}};
  int32_t slot = 1;
  CALL(ropekit_rotate_and_cache, rope,
       FENCED(ropekit_rotate_and_cache_args, .k = one_head(unnormed), .positions.start = 2,
              .cache.k = {cache, ROPEKIT_F32, 4, {1, 2, 1, 4}, {8, 4, 4, 1}},
              .slots = {&slot, ROPEKIT_I32, 1, {1}, {1}}, .k_norm = {.eps = 1e-9, .gain = ROPEKIT_GAIN_NONE}),
       backend);
  CHECK(cache[0][0] == 0 && near(cache[1][0], 2 * cos(1)) && near(cache[1][2], 2 * sin(1)));
}

static void measure_decay(const ropekit_rope* rope, const ropekit_backend* backend) {
  const ropekit_score_options* options = FENCED(ropekit_score_options, .num_keys = 2, .scale = 0.5);
  float scores[2];
  CALL(ropekit_scores, rope,
       FENCED(ropekit_scores_args, .options = options, .scores = {scores, ROPEKIT_F32, 1, {2}, {1}}),
       backend);
  CHECK(near(scores[0], 2) && near(scores[1], cos(0.5) + cos(0.25)));

  float mean = 0;
  int64_t buckets = 0;
  const ropekit_buckets_args* args = FENCED(ropekit_buckets_args, .options = options, .bucket_size = 2,
                                            .mean = {&mean, ROPEKIT_F32, 1, {1}, {1}});
  CALL(ropekit_buckets_size, rope, args, backend, &buckets, NULL);
  CALL(ropekit_buckets, rope, args, backend);
  CHECK(buckets == 1 && near(mean, (scores[0] + scores[1]) / 2));

  int64_t distance = 0;
  CALL(ropekit_first_negative, rope, FENCED(ropekit_first_negative_args, .limit = 99, .distance = &distance),
       backend);
  CHECK(distance == 5); /* cos(d / 2) + cos(d / 4) crosses zero at d = 4 pi / 3. */

  double theta = 0;
  CALL(ropekit_smallest_theta, FENCED(ropekit_smallest_theta_args, .head_dim = 4, .context_length = 2),
       backend, &theta);
  CHECK(theta == 100);
}

static void stay_within_limits(void) {
  enum { kRoom = ROPEKIT_MAX_ROTARY_DIM / 2 };
  static const int32_t zeros[kRoom];
  int32_t* pair_axis = at_page_end(zeros, sizeof zeros);
  size_t count = 0;
  const int32_t fitting[] = {kRoom - 1, 1};
  CALL(ropekit_mrope_pair_axis, ROPEKIT_MROPE_BLOCKS, fitting, 2, pair_axis, &count);
  CHECK(count == kRoom && pair_axis[kRoom - 1] == 1);
  const int32_t too_many[] = {kRoom, 1};
  CHECK(ropekit_mrope_pair_axis(ROPEKIT_MROPE_BLOCKS, too_many, 2, pair_axis, &count, &error) ==
        ROPEKIT_INVALID_ARGUMENT);
}

int main(void) {
  ropekit_rope* rope = create_rope();
  const ropekit_backend_kind kinds[] = {ROPEKIT_BACKEND_HOST, ROPEKIT_BACKEND_REFERENCE};
  for (int i = 0; i < 2; ++i) {
    const ropekit_backend* backend = FENCED(ropekit_backend, .kind = kinds[i]);
    rotate(rope, backend);
    measure_decay(rope, backend);
  }
  CHECK(describe_and_destroy(rope, 0.5).rotary_dim == 4);
  read_configs();
  load_a_stored_rope();
  stay_within_limits();
  return 0;
}
