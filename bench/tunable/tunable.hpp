// The sweep runs the rotation with launch constants of its own, through a function that the shared library
// hides. export.cpp goes into a copy of that library and offers the function, and import.cpp lets the sweep
// call it.
#pragma once

#include "kernels/rotate/rotation.hpp"
#include "ropekit/c/types.h"

ROPEKIT_API void ropekit_run_tuned(const ropekit::detail::Spec& spec,
                                   const ropekit::detail::RotateProblem& problem,
                                   const ropekit::detail::gpu::Target& target,
                                   const ropekit::detail::gpu::Tuning& tuning);
