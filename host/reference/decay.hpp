// The oracle of the position kernel. It rotates both vectors, key by key, as the definition does.
#pragma once

#include "host/cancellation.hpp"
#include "host/model/rope.hpp"
#include "ropekit/detail/decay/attention_problem.hpp"
#include "ropekit/detail/decay/problem.hpp"

namespace ropekit::detail::reference {

void run(const ropekit_rope& rope, const ScoresProblem& problem, const Cancellation& cancellation);
void run(const ropekit_rope& rope, const BucketsProblem& problem, const Cancellation& cancellation);
void run(const ropekit_rope& rope, const FirstNegativeProblem& problem, const Cancellation& cancellation);
void run(const ropekit_rope& rope, const AttentionProblem& problem, const Cancellation& cancellation);

double decay_bound(const ropekit_rope& rope, int64_t distance);

}  // namespace ropekit::detail::reference
