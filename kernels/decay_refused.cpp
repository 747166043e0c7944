// Refuses the position kernel on CUDA. Delete this file when its kernels land.
#include "kernels/decay.hpp"

namespace ropekit::detail::gpu {

[[noreturn]] static void refuse() { throw Error(Status::unavailable, "the position kernel has no CUDA back end"); }

void run(const Spec&, const ScoresProblem&, const Target&) { refuse(); }
void run(const Spec&, const BucketsProblem&, const Target&) { refuse(); }
void run(const Spec&, const FirstNegativeProblem&, const Target&) { refuse(); }

}  // namespace ropekit::detail::gpu
