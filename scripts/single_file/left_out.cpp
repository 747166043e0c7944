// Takes the place of the SIMD path and of the config reader, which need Highway and JSON.
#include "host/api/entry.hpp"
#include "host/model/rope.hpp"
#include "host/simd/rotate/rotation.hpp"
#include "ropekit/c/config.h"

namespace ropekit::detail {
namespace {

[[noreturn]] void refuse_host() {
  fail(Status::unavailable, "this single-file ropekit has no host back end; use cuda or reference");
}

ropekit_status refuse_config(ropekit_error* error) {
  return guarded(error, [] {
    fail(Status::unavailable, "this single-file ropekit reads no configs; build the Rope from its options");
  });
}

}  // namespace

namespace simd {

bool supported(ropekit_simd) noexcept { return false; }
ropekit_simd best() noexcept { return ROPEKIT_SIMD_PORTABLE; }
const char* name(ropekit_simd) noexcept { return "none"; }

void run(const Spec&, const RotateProblem&, const Target&) { refuse_host(); }
void run(const Spec&, const TableProblem&, const Target&) { refuse_host(); }
void run(const Spec&, const PermuteProblem&, const Target&) { refuse_host(); }

}  // namespace simd
}  // namespace ropekit::detail

ropekit_status ropekit_rope_from_config(const ropekit_config_options*, ropekit_rope**, ropekit_error* error) {
  return ropekit::detail::refuse_config(error);
}

ropekit_status ropekit_config_layer_types(const ropekit_config_options*, char*, size_t, size_t*,
                                          ropekit_error* error) {
  return ropekit::detail::refuse_config(error);
}

ropekit_status ropekit_rope_from_parameters(const ropekit_rope_options*, const char*, size_t, ropekit_rope**,
                                            ropekit_error* error) {
  return ropekit::detail::refuse_config(error);
}

// The library keeps this one beside the config reader, but it needs no JSON.
ropekit_status ropekit_rope_theta(const ropekit_rope* rope, double* theta, ropekit_error* error) {
  using ropekit::detail::required;
  return ropekit::detail::guarded(error, [&] { required(theta, "theta") = required(rope, "rope").theta; });
}
