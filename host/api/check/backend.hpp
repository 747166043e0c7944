#pragma once

#include "host/api/check/struct_size.hpp"
#include "host/api/check/tensor.hpp"
#include "host/api/entry.hpp"
#include "host/simd/target.hpp"
#include "kernels/target.hpp"
#include "ropekit/c/rope.h"

namespace ropekit::detail {

// Holds the fields of a ropekit_backend once they have been checked.
struct Target {
  ropekit_backend_kind kind;
  simd::Target host;  // The reference back end uses only its cancellation.
  gpu::Target cuda;
  ropekit_tensor fault;  // The overlap check sees the fault word as this tensor. It is absent on the CPU.

  // On the CPU the checks can read the call's indices. On a GPU they would have to wait for the device.
  [[nodiscard]] bool on_cpu() const { return kind != ROPEKIT_BACKEND_CUDA; }

  // The oracle also takes f64, so that it can give unrounded results.
  [[nodiscard]] DTypes with_f64(DTypes dtypes) const {
    return kind == ROPEKIT_BACKEND_REFERENCE ? dtypes | only(DType::f64) : dtypes;
  }
};

Target checked_target(const ropekit_backend* backend);

// Does the work of a C entry point: it checks the three arguments that every operation takes, runs
// `operation(rope, args, target)`, and turns a refusal into a status.
template <class Function, class Args>
ropekit_status enter(const Function& operation, const ropekit_rope* rope, const Args* args,
                     const ropekit_backend* backend, ropekit_error* error) {
  return guarded(error, [&] {
    const Args& fields = checked_struct(args, "args");
    operation(required(rope, "rope"), fields, checked_target(backend));
  });
}

}  // namespace ropekit::detail
