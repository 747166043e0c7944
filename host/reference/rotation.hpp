// The oracle: scalar long double code that reads like the formulas.
#pragma once

#include "host/cancellation.hpp"
#include "host/reference/steps.hpp"

namespace ropekit::detail::reference {

void run(const ropekit_rope& rope, const BackwardProblem& problem, const Cancellation& cancellation);
void run(const ropekit_rope& rope, const RotateProblem& problem, const Cancellation& cancellation);
void run(const ropekit_rope& rope, const TableProblem& problem, const Cancellation& cancellation);
void run(const ropekit_rope& rope, const PermuteProblem& problem, const Cancellation& cancellation);

}  // namespace ropekit::detail::reference
