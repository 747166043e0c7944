#include "bench/tunable/tunable.hpp"

void ropekit_run_tuned(const ropekit::detail::Spec& spec, const ropekit::detail::RotateProblem& problem,
                       const ropekit::detail::gpu::Target& target,
                       const ropekit::detail::gpu::Tuning& tuning) {
  ropekit::detail::gpu::run(spec, problem, target, tuning);
}
