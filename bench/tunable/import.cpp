#include "bench/tunable/tunable.hpp"

namespace ropekit::detail::gpu {

void run(const Spec& spec, const RotateProblem& problem, const Target& target, const Tuning& tuning) {
  ropekit_run_tuned(spec, problem, target, tuning);
}

}  // namespace ropekit::detail::gpu
