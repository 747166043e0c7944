// The entry points that measure one Rope's position kernel.
#include "ropekit/c/decay.h"

#include <cstdlib>
#include <span>

#include "host/api/check/length.hpp"
#include "host/api/check/overlap.hpp"
#include "host/api/check/score.hpp"
#include "host/api/check/scratch.hpp"
#include "host/api/dispatch.hpp"
#include "host/api/entry.hpp"
#include "kernels/decay/plan.hpp"

namespace ropekit::detail {
namespace {

constexpr int64_t kMaxDistance = int64_t{1} << 32;

void scores(const ropekit_rope& rope, const ropekit_scores_args& args, const Target& target) {
  const CheckedScoreOptions inputs(checked_struct(args.options, "options"), rope, target);
  const Argument out(args.scores, "scores", target.with_f64(only(DType::f32)));
  out.require();
  const ScoresProblem problem{inputs.line, inputs.content,
                              checked_rows(out, inputs.content.q_heads, inputs.line.num_keys, "keys")};
  check_disjoint({&out}, {&inputs.q, &inputs.k});
  if (inputs.line.num_keys != 0) dispatch(rope, problem, target);
}

// Fills in all of the problem except its outputs.
BucketsProblem checked_buckets(const CheckedScoreOptions& inputs, int64_t bucket_size) {
  if (bucket_size < 1) refuse("bucket_size is ", bucket_size, ", but must be at least 1");
  BucketsProblem problem{};
  problem.line = inputs.line;
  problem.content = inputs.content;
  problem.bucket_size = bucket_size;
  if (const Range all = inputs.line.distances(); !all.empty()) problem.buckets = problem.buckets_at(all).end;
  return problem;
}

size_t scratch_bytes(const Spec& spec, const BucketsProblem& problem, const Target& target) {
  return target.on_cpu() ? 0 : gpu::plan_buckets(spec, problem).scratch_bytes;
}

int64_t* checked_integer_output(const Argument& output, int64_t buckets) {
  if (!output) return nullptr;
  output.require_rank(1, 1, "[buckets]");
  require_room(output, buckets, "buckets");
  return reinterpret_cast<int64_t*>(output.data());
}

void buckets(const ropekit_rope& rope, const ropekit_buckets_args& args, const Target& target) {
  const CheckedScoreOptions inputs(checked_struct(args.options, "options"), rope, target);
  BucketsProblem problem = checked_buckets(inputs, args.bucket_size);

  const DTypes results = target.with_f64(only(DType::f32));
  const Argument start(args.start, "start", only(DType::i64));
  const Argument count(args.count, "count", only(DType::i64));
  const Argument out[kStatistics] = {{args.mean, "mean", results},
                                     {args.mean_abs, "mean_abs", results},
                                     {args.rms, "rms", results},
                                     {args.max_abs, "max_abs", results}};
  problem.start = checked_integer_output(start, problem.buckets);
  problem.count = checked_integer_output(count, problem.buckets);
  for (int i = 0; i < kStatistics; ++i)
    problem.statistic[i] = checked_rows(out[i], inputs.content.q_heads, problem.buckets, "buckets");

  const Tensor scratch_view = checked_scratch(args.scratch, args.scratch_bytes,
                                              scratch_bytes(rope.spec, problem, target), "buckets_size");
  const Argument scratch(scratch_view, "scratch", only(DType::i64));
  problem.scratch = scratch.data();
  check_disjoint({&start, &count, &out[kMean], &out[kMeanAbs], &out[kRms], &out[kMaxAbs], &scratch},
                 {&inputs.q, &inputs.k});
  if (problem.buckets != 0) dispatch(rope, problem, target);
}

void first_negative(const ropekit_rope& rope, const ropekit_first_negative_args& args, const Target& target) {
  const Tensor view(&required(args.distance, "distance"), DType::i64, {});
  const Argument aligned(view, "distance", only(DType::i64));
  const int64_t limit = checked_key_count(args.limit, "limit");
  if (limit - 1 > last_position(rope)) refuse_past(last_position(rope), "limit is ", limit);
  dispatch(rope, FirstNegativeProblem::of(rope.spec, rope.attention_factor, limit, args.distance), target);
}

}  // namespace
}  // namespace ropekit::detail

using namespace ropekit::detail;

ropekit_status ropekit_scores(const ropekit_rope* rope, const ropekit_scores_args* args,
                              const ropekit_backend* backend, ropekit_error* error) {
  const DefaultFloatMode mode;  // The checks compute the scale, which must round as usual.
  return enter(scores, rope, args, backend, error);
}

ropekit_status ropekit_buckets_size(const ropekit_rope* rope, const ropekit_buckets_args* args,
                                    const ropekit_backend* backend, int64_t* buckets, size_t* scratch_bytes,
                                    ropekit_error* error) {
  const auto measure = [&](const ropekit_rope& given, const ropekit_buckets_args& call,
                           const Target& target) {
    const CheckedScoreOptions inputs(checked_struct(call.options, "options"), given, target);
    const BucketsProblem problem = checked_buckets(inputs, call.bucket_size);
    if (buckets != nullptr) *buckets = problem.buckets;
    if (scratch_bytes != nullptr)
      *scratch_bytes = ropekit::detail::scratch_bytes(given.spec, problem, target);
  };
  const DefaultFloatMode mode;
  return enter(measure, rope, args, backend, error);
}

ropekit_status ropekit_buckets(const ropekit_rope* rope, const ropekit_buckets_args* args,
                               const ropekit_backend* backend, ropekit_error* error) {
  const DefaultFloatMode mode;
  return enter(buckets, rope, args, backend, error);
}

ropekit_status ropekit_first_negative(const ropekit_rope* rope, const ropekit_first_negative_args* args,
                                      const ropekit_backend* backend, ropekit_error* error) {
  const DefaultFloatMode mode;
  return enter(first_negative, rope, args, backend, error);
}

ropekit_status ropekit_decay_bound(const ropekit_rope* rope, const int64_t* distances, size_t count,
                                   double* bounds, ropekit_error* error) {
  return guarded(error, [&] {
    required(rope, "rope");
    if (count == 0) return;
    required(bounds, "bounds");
    for (const int64_t distance : std::span(&required(distances, "distances"), count)) {
      if (distance < -kMaxDistance || distance > kMaxDistance) {
        refuse("distances holds ", distance, ", but each must be within +-2^32");
      }
      if (std::abs(distance) > last_position(*rope))
        refuse_past(last_position(*rope), "distances holds ", distance);
    }
    const DefaultFloatEnvironment environment;
    for (size_t i = 0; i < count; ++i) bounds[i] = reference::decay_bound(*rope, distances[i]);
  });
}
