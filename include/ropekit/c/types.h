/* The types that every call shares: statuses, tensor views and back ends.
 *
 * Zero means "unset" in every field, so start from a zeroed struct. If it begins with `struct_size`, set
 * that field to its `sizeof`. Any other size is refused, since it means other headers than the library's.
 *
 * Beside a field, "unset: x" says that x is used when the field is zero. */
#ifndef ROPEKIT_C_TYPES_H
#define ROPEKIT_C_TYPES_H

#include <stddef.h>
#include <stdint.h>

#define ROPEKIT_VERSION "0.3.0"

#ifdef __cplusplus
#define ROPEKIT_API extern "C" __attribute__((visibility("default")))
#else
#define ROPEKIT_API __attribute__((visibility("default")))
#endif

enum {
  ROPEKIT_MAX_ROTARY_DIM = 512,
  ROPEKIT_MAX_HEAD_DIM = 4096,
  ROPEKIT_MAX_HEADS = 65536,
  ROPEKIT_MAX_NORM_CHANNELS = 16384,
  ROPEKIT_MAX_AXES = 4,
  ROPEKIT_MAX_RANK = 4
};

typedef int32_t ropekit_status;
enum {
  ROPEKIT_OK = 0,
  ROPEKIT_INVALID_ARGUMENT = 1,
  ROPEKIT_INVALID_DTYPE = 2,
  ROPEKIT_INVALID_CONFIG = 3,
  ROPEKIT_UNAVAILABLE = 4, /* no GPU, a build without CUDA, or a SIMD target that this CPU lacks */
  ROPEKIT_CUDA_ERROR = 5,
  ROPEKIT_OUT_OF_MEMORY = 6,
  ROPEKIT_CANCELLED = 7,
  ROPEKIT_INTERNAL_ERROR = 8
};

/* Receives the reason when a call fails. Every call accepts NULL in its place. */
typedef struct ropekit_error {
  char message[512];
} ropekit_error;

typedef int32_t ropekit_dtype;
enum {
  ROPEKIT_F32 = 1,
  ROPEKIT_F16 = 2,
  ROPEKIT_BF16 = 3,
  ROPEKIT_F8_E4M3 = 4, /* the finite form, with a largest value of 448 */
  ROPEKIT_F8_E5M2 = 5,
  ROPEKIT_I32 = 6,
  ROPEKIT_I64 = 7,
  ROPEKIT_F64 = 8,      /* the reference back end takes it wherever it takes f32 activations or results */
  ROPEKIT_I8 = 9,       /* a cache with a scale for each token and head */
  ROPEKIT_U8 = 10,      /* the raw memory of pages; only their formats name the next two */
  ROPEKIT_F4_E2M1 = 11, /* two in a byte, with the even channel in its low half */
  ROPEKIT_F8_E8M0 = 12  /* a byte b that means 2^(b - 127) */
};

/* A view of the caller's memory. To leave an optional argument out, leave its tensor zeroed.
 *
 * Strides have no default, and ropekit_dense_tensor fills them in. A tensor is refused if its last strides
 * were left at zero. To repeat elements along those axes, set the unused last entry of `strides` to 1.
 */
typedef struct ropekit_tensor {
  void* data;
  ropekit_dtype dtype;
  int32_t rank;
  int64_t shape[ROPEKIT_MAX_RANK];
  int64_t strides[ROPEKIT_MAX_RANK]; /* in elements, of any sign */
} ropekit_tensor;

/* Views `data` as a row-major array with no gaps. `shape` has `rank` entries. Every call refuses the result
 * if the rank is not from 0 to ROPEKIT_MAX_RANK. */
ROPEKIT_API ropekit_tensor ropekit_dense_tensor(const void* data, ropekit_dtype dtype, int32_t rank,
                                                const int64_t* shape);

typedef int32_t ropekit_backend_kind;
enum { ROPEKIT_BACKEND_HOST = 1, ROPEKIT_BACKEND_CUDA = 2, ROPEKIT_BACKEND_REFERENCE = 3 };

typedef int32_t ropekit_simd;
enum { ROPEKIT_SIMD_PORTABLE = 1, ROPEKIT_SIMD_AVX2 = 2, ROPEKIT_SIMD_AVX512 = 3, ROPEKIT_SIMD_NEON = 4 };

/* A CUDA kernel that meets a value which the host would refuse sets one of these bits in the fault word, and
 * skips the access. If the call has no fault word, the kernel traps. */
enum {
  /* A position is outside the table. That token's Q and K are skipped. */
  ROPEKIT_FAULT_TABLE_ROW = 1,
  /* A slot is past the cache. Its store or shift is skipped. */
  ROPEKIT_FAULT_SLOT = 2,
  /* A token is in no sequence, or in one that reaches outside the tokens. Its Q and K are skipped. */
  ROPEKIT_FAULT_CU_SEQLENS = 4,
  /* A position is past the Rope's valid lengths, or is a float that is not finite or is beyond 2^31. That
   * token's Q and K are skipped. Or a query of ropekit_attention_mass is no token, and all results are NaN.
   */
  ROPEKIT_FAULT_POSITION = 8,
  /* The edges of ropekit_attention_mass do not rise from 0. All results are NaN. */
  ROPEKIT_FAULT_EDGES = 16,
  /* A given scale is not from 1e-18 to 1e18. The stores that it scales are skipped, and perhaps those of up
   * to three neighbouring heads. */
  ROPEKIT_FAULT_SCALE = 32
};

/* Lends the caller's thread pool to ropekit. It must run `task(task_data, i)` for each i in [0, count), and
 * return once all of them have finished. */
typedef void (*ropekit_parallel_for)(void* pool, int32_t count, void (*task)(void* task_data, int32_t i),
                                     void* task_data);

/* Says where a call runs. Every tensor of the call must be in memory that this back end can address. */
typedef struct ropekit_backend {
  size_t struct_size;
  ropekit_backend_kind kind;

  /* These fields are for the host back end. */
  int32_t threads;                   /* an upper bound; unset: 1, or 64 tasks with `parallel_for` */
  ropekit_parallel_for parallel_for; /* unset: ropekit starts its own threads for each call */
  void* pool;
  ropekit_simd simd; /* unset: the best that this CPU has */

  /* These fields are for the CUDA back end. */
  int32_t has_device; /* unset: the current device */
  int32_t device;
  int32_t dependent_launch; /* programmatic dependent launch; ignored before sm_90 */
  void* stream;             /* a cudaStream_t */
  uint32_t* fault;          /* in device memory; kernels only ever set bits in it; unset: they trap */

  /* These fields are for the host and reference back ends. A long call asks `cancelled(cancel_data)` often,
   * on any of its threads, and its calling thread goes on asking while it waits for those that ropekit
   * started. A non-zero answer ends the call with ROPEKIT_CANCELLED, and leaves its outputs partly written.
   */
  int32_t (*cancelled)(void* cancel_data);
  void* cancel_data;
} ropekit_backend;

/* The version of the loaded library, whose last number may differ from that of ROPEKIT_VERSION. */
ROPEKIT_API const char* ropekit_version(void);

/* The name of a dtype, such as "bf16". */
ROPEKIT_API const char* ropekit_dtype_name(ropekit_dtype dtype);

/* The name of a SIMD target, or NULL if this CPU cannot run it. Zero asks for the best one. */
ROPEKIT_API const char* ropekit_simd_name(ropekit_simd simd);

/* The number of usable GPUs: zero with no driver, or in a build without CUDA. This initialises CUDA. */
ROPEKIT_API int32_t ropekit_cuda_device_count(void);

/* Does now what a first call would have to. CUDA loads a kernel when it is first launched, and may wait for
 * the device while it does. On that back end this loads every kernel onto the back end's device, so that no
 * later call waits. On the others it only checks the back end. */
ROPEKIT_API ropekit_status ropekit_warm_up(const ropekit_backend* backend, ropekit_error* error);

#endif
