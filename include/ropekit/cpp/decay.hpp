// The position kernel. ropekit/c/decay.h describes the fields.
#pragma once

#include <cstdint>
#include <exception>
#include <functional>
#include <optional>
#include <vector>

#include "ropekit/c/decay.h"
#include "ropekit/cpp/backend.hpp"
#include "ropekit/cpp/rope.hpp"
#include "ropekit/cpp/tensor.hpp"

namespace ropekit {

struct ScoreOptions {
  int64_t num_keys = 0;
  int64_t query_position = 0;
  Tensor q{};
  Tensor k{};
  bool causal = false;
  bool rotated = false;
  double scale = 0;
};

struct ScoresArgs {
  ScoreOptions options{};
  Tensor scores{};
};

struct BucketsArgs {
  ScoreOptions options{};
  int64_t bucket_size = 0;
  Tensor start{};
  Tensor count{};
  Tensor mean{};
  Tensor mean_abs{};
  Tensor rms{};
  Tensor max_abs{};
  void* scratch = nullptr;
  size_t scratch_bytes = 0;
};

struct BucketsSize {
  int64_t buckets = 0;
  size_t scratch_bytes = 0;
};

namespace detail {

inline ropekit_score_options to_c(const ScoreOptions& options) {
  return {sizeof(ropekit_score_options),
          options.num_keys,
          options.query_position,
          options.q,
          options.k,
          options.causal,
          options.rotated,
          options.scale};
}

inline ropekit_buckets_args to_c(const BucketsArgs& args, const ropekit_score_options& options) {
  return {sizeof(ropekit_buckets_args),
          &options,
          args.bucket_size,
          args.start,
          args.count,
          args.mean,
          args.mean_abs,
          args.rms,
          args.max_abs,
          args.scratch,
          args.scratch_bytes};
}

}  // namespace detail

inline void scores(const Rope& rope, const ScoresArgs& args, const Backend& backend) {
  const ropekit_score_options options = detail::to_c(args.options);
  const ropekit_scores_args raw{sizeof raw, &options, args.scores};
  detail::call(ropekit_scores, rope.get(), &raw, backend.get());
}

inline BucketsSize buckets_size(const Rope& rope, const BucketsArgs& args, const Backend& backend) {
  const ropekit_score_options options = detail::to_c(args.options);
  const ropekit_buckets_args raw = detail::to_c(args, options);
  BucketsSize size;
  detail::call(ropekit_buckets_size, rope.get(), &raw, backend.get(), &size.buckets, &size.scratch_bytes);
  return size;
}

inline void buckets(const Rope& rope, const BucketsArgs& args, const Backend& backend) {
  const ropekit_score_options options = detail::to_c(args.options);
  const ropekit_buckets_args raw = detail::to_c(args, options);
  detail::call(ropekit_buckets, rope.get(), &raw, backend.get());
}

struct FirstNegativeArgs {
  int64_t limit = 0;
  int64_t* distance = nullptr;
};

inline void first_negative(const Rope& rope, const FirstNegativeArgs& args, const Backend& backend) {
  const ropekit_first_negative_args raw{sizeof raw, args.limit, args.distance};
  detail::call(ropekit_first_negative, rope.get(), &raw, backend.get());
}

struct SmallestThetaArgs {
  int head_dim = 0;
  int rotary_dim = 0;
  int64_t context_length = 0;
  double lowest = 0;
  double highest = 0;
  int steps_per_decade = 0;
  // Called before each trial. What it throws ends the search, and reaches the caller.
  std::function<void(double theta, int64_t trial, int64_t trials)> progress{};
};

inline std::optional<double> smallest_theta(const SmallestThetaArgs& args, const Backend& backend) {
  struct Relay {
    const SmallestThetaArgs& args;
    std::exception_ptr thrown;
  } relay{args, nullptr};
  const auto progress = [](void* data, double theta, int64_t trial, int64_t trials) -> int32_t {
    auto& to = *static_cast<Relay*>(data);
    try {
      if (to.args.progress) to.args.progress(theta, trial, trials);
    } catch (...) {
      to.thrown = std::current_exception();
    }
    return to.thrown != nullptr;
  };
  const ropekit_smallest_theta_args raw{
      sizeof raw,  args.head_dim, args.rotary_dim,       args.context_length,
      args.lowest, args.highest,  args.steps_per_decade, progress,
      &relay};
  double theta = 0;
  try {
    detail::call(ropekit_smallest_theta, &raw, backend.get(), &theta);
  } catch (const Error&) {
    if (relay.thrown) std::rethrow_exception(relay.thrown);
    throw;
  }
  return theta > 0 ? std::optional(theta) : std::nullopt;
}

inline std::vector<double> decay_bound(const Rope& rope, const std::vector<int64_t>& distances) {
  std::vector<double> bounds(distances.size());
  detail::call(ropekit_decay_bound, rope.get(), distances.data(), distances.size(), bounds.data());
  return bounds;
}

}  // namespace ropekit
