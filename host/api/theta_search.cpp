// The entry point that searches for the smallest theta whose all-ones score stays non-negative.
#include <cmath>

#include "host/api/check/score.hpp"
#include "host/api/dispatch.hpp"
#include "host/api/entry.hpp"
#include "ropekit/c/decay.h"

namespace ropekit::detail {
namespace {

constexpr int kMaxStepsPerDecade = 1000000;

struct ThetaGrid {
  double lowest;
  double steps_per_decade;
  int64_t size;

  double operator[](int64_t i) const {
    return lowest * std::pow(10.0, static_cast<double>(i) / steps_per_decade);
  }
};

ThetaGrid checked_grid(const ropekit_smallest_theta_args& args) {
  const double lowest = args.lowest != 0 ? args.lowest : 100;
  const double highest = args.highest != 0 ? args.highest : 1e12;
  const int steps = args.steps_per_decade != 0 ? args.steps_per_decade : 100;
  if (!std::isfinite(lowest) || lowest < 1)
    refuse("lowest is ", lowest, ", but must be finite and at least 1");
  if (!std::isfinite(highest) || highest < lowest) {
    refuse("highest is ", highest, ", but must be finite and at least lowest, ", lowest);
  }
  if (steps < 1 || steps > kMaxStepsPerDecade) {
    refuse("steps_per_decade is ", steps, ", but must be from 1 to ", kMaxStepsPerDecade);
  }
  // The slack keeps a `highest` that lies on the grid from being lost to rounding.
  return {lowest, static_cast<double>(steps),
          static_cast<int64_t>(std::log10(highest / lowest) * steps + 1e-6) + 1};
}

// A theta can fail where a smaller one passes, so the search tries each in turn and cannot bisect.
double smallest_theta(const ropekit_smallest_theta_args& args, const Target& target) {
  if (!target.on_cpu())
    refuse("smallest_theta waits for each trial, so it needs the host or reference back end");
  const DefaultFloatEnvironment environment;
  const ThetaGrid grid = checked_grid(args);
  if (checked_key_count(args.context_length, "context_length") == 0) {
    refuse("context_length is 0, but must be from 1 to 2^31");
  }
  auto options = sized<ropekit_rope_options>();
  options.head_dim = args.head_dim;
  options.rotary_dim = args.rotary_dim;
  options.pairing = ROPEKIT_SPLIT_HALF;  // Both pairings give all-ones content the same score.
  checked_rotary_dim(options);

  for (int64_t trial = 0; trial < grid.size; ++trial) {
    target.host.cancellation.throw_if_requested();
    options.theta = grid[trial];
    if (args.progress != nullptr && args.progress(args.progress_data, options.theta, trial, grid.size) != 0) {
      fail(Status::cancelled, "the search was cancelled at theta ", options.theta);
    }
    const ropekit_rope rope = make_rope(options);
    int64_t negative = 0;
    dispatch(rope, FirstNegativeProblem::of(rope.spec, 1, args.context_length, &negative), target);
    if (negative < 0) return options.theta;
  }
  return 0;
}

}  // namespace
}  // namespace ropekit::detail

ropekit_status ropekit_smallest_theta(const ropekit_smallest_theta_args* args, const ropekit_backend* backend,
                                      double* theta, ropekit_error* error) {
  using namespace ropekit::detail;
  return guarded(error, [&] {
    double& result = required(theta, "theta");
    const ropekit_smallest_theta_args& fields = checked_struct(args, "args");
    result = smallest_theta(fields, checked_target(backend));
  });
}
