// The entry points of ropekit/c/types.h, which need no Rope.
#include "host/api/check/backend.hpp"
#include "host/api/dtypes.hpp"
#include "host/simd/target.hpp"
#include "kernels/target.hpp"
#include "ropekit/c/types.h"

using namespace ropekit::detail;

ropekit_tensor ropekit_dense_tensor(const void* data, ropekit_dtype dtype, int32_t rank,
                                    const int64_t* shape) {
  ropekit_tensor tensor{const_cast<void*>(data), dtype, rank, {}, {}};
  if (rank > 0 && shape == nullptr) tensor.rank = -1;
  if (tensor.rank < 0 || tensor.rank > ROPEKIT_MAX_RANK) return tensor;
  tensor.strides[ROPEKIT_MAX_RANK - 1] = 1;  // The caller may go on to set the strides in use to 0.
  uint64_t dense = 1;                        // This may wrap for an absurd shape, which every call refuses.
  for (int axis = rank - 1; axis >= 0; --axis) {
    tensor.shape[axis] = shape[axis];
    tensor.strides[axis] = static_cast<int64_t>(dense);
    dense *= static_cast<uint64_t>(shape[axis]);
  }
  return tensor;
}

const char* ropekit_version() { return ROPEKIT_VERSION; }

const char* ropekit_dtype_name(ropekit_dtype dtype) {
  if (dtype == 0) return "unset";
  return dtype_name(static_cast<ropekit::DType>(dtype)).value_or("unknown");
}

const char* ropekit_simd_name(ropekit_simd simd) {
  if (simd == 0) return simd::name(simd::best());
  return simd::supported(simd) ? simd::name(simd) : nullptr;
}

int32_t ropekit_cuda_device_count() { return gpu::device_count(); }

ropekit_status ropekit_warm_up(const ropekit_backend* backend, ropekit_error* error) {
  return guarded(error, [backend] {
    const Target target = checked_target(backend);
    if (!target.on_cpu()) gpu::warm_up(target.cuda);
  });
}
