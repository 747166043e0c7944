// The position kernel. Python allocates the results, so that they belong to the inputs' library.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "python/binding/call.hpp"
#include "python/binding/module.hpp"

namespace ropekit::python {
namespace {

ScoreOptions score_options(Call& call) {
  return {.num_keys = call.scalar<int64_t>(),
          .query_position = call.scalar<int64_t>(),
          .q = call.read("q"),
          .k = call.read("k"),
          .causal = call.scalar<bool>(),
          .rotated = call.scalar<bool>(),
          .scale = call.scalar<double>()};
}

BucketsArgs buckets_args(Call& call) {
  BucketsArgs args{.options = score_options(call),
                   .bucket_size = call.scalar<int64_t>(),
                   .start = call.written("start"),
                   .count = call.written("count"),
                   .mean = call.written("mean"),
                   .mean_abs = call.written("mean_abs"),
                   .rms = call.written("rms"),
                   .max_abs = call.written("max_abs")};
  const Tensor scratch = call.written("scratch");
  args.scratch = scratch.data;
  args.scratch_bytes = scratch.shape[0] * sizeof(int64_t);
  return args;
}

void scores_into(const nb::tuple& arguments) {
  Call call(arguments);
  call.run(scores, ScoresArgs{.options = score_options(call), .scores = call.written("scores")});
}

// The number of buckets, and of i64 words of scratch.
std::pair<int64_t, size_t> sizes_of_buckets(const nb::tuple& arguments) {
  Call call(arguments);
  const BucketsSize size = call.run(buckets_size, buckets_args(call));
  return {size.buckets, (size.scratch_bytes + sizeof(int64_t) - 1) / sizeof(int64_t)};
}

void buckets_into(const nb::tuple& arguments) {
  Call call(arguments);
  call.run(buckets, buckets_args(call));
}

void first_negative_into(const nb::tuple& arguments) {
  Call call(arguments);
  call.run(first_negative,
           FirstNegativeArgs{.limit = call.scalar<int64_t>(),
                             .distance = static_cast<int64_t*>(call.written("distance").data)});
}

std::optional<double> search_theta(int head_dim, int rotary_dim, int64_t context_length, double lowest,
                                   double highest, int steps_per_decade, const nb::callable& progress,
                                   int threads, const std::string& backend) {
  const auto report = [&progress](double theta, int64_t trial, int64_t trials) {
    const nb::gil_scoped_acquire locked;
    progress(theta, trial, trials);  // Running Python here also lets Ctrl-C end the search.
  };
  const nb::gil_scoped_release unlocked;
  return smallest_theta({head_dim, rotary_dim, context_length, lowest, highest, steps_per_decade, report},
                        cpu_backend(backend, threads));
}

}  // namespace

void bind_decay(nb::module_& module) {
  module.def("scores_into", scores_into);
  module.def("buckets_size", sizes_of_buckets);
  module.def("buckets_into", buckets_into);
  module.def("first_negative_into", first_negative_into);
  module.def("smallest_theta", search_theta);
  module.def("decay_bound", decay_bound, nb::call_guard<nb::gil_scoped_release>());
}

}  // namespace ropekit::python
