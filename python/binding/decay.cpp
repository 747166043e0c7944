// The tables of the operations that measure decay; call.hpp explains the rows. Python allocates the results,
// so that they belong to the same library as the inputs.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "python/binding/module.hpp"
#include "python/binding/operation.hpp"

namespace ropekit::python {
namespace {

ropekit_score_options score_options(Call& call) {
  auto options = detail::sized<ropekit_score_options>();
  options.num_keys = call.scalar<int64_t>("num_keys");
  options.query_position = call.scalar<int64_t>("query_position");
  options.q = call.read("q");
  options.k = call.read("k");
  options.causal = call.scalar<bool>("causal");
  options.rotated = call.scalar<bool>("rotated");
  options.scale = call.scalar<double>("scale", {.takes_none = true});
  return options;
}

nb::object write_scores(Call& call) {
  const ropekit_score_options options = score_options(call);
  auto args = detail::sized<ropekit_scores_args>();
  args.options = &options;
  args.scores = call.written("scores");
  call.run_options(FaultWord::in_schema);
  return call.run(ropekit_scores, args);
}

ropekit_buckets_args buckets_args(Call& call, const ropekit_score_options& options) {
  auto args = detail::sized<ropekit_buckets_args>();
  args.options = &options;
  args.bucket_size = call.scalar<int64_t>("bucket_size");
  args.start = call.written("start");
  args.count = call.written("count");
  args.mean = call.written("mean");
  args.mean_abs = call.written("mean_abs");
  args.rms = call.written("rms");
  args.max_abs = call.written("max_abs");
  lend_scratch(call.written("scratch"), args);
  call.run_options(FaultWord::in_schema);
  return args;
}

// Returns the number of buckets, and the length of the int64 array that they need as scratch.
nb::object measure_buckets(Call& call) {
  const ropekit_score_options options = score_options(call);
  int64_t count = 0;
  size_t scratch_bytes = 0;
  call.run(ropekit_buckets_size, buckets_args(call, options), &count, &scratch_bytes);
  return nb::make_tuple(count, scratch_length(scratch_bytes));
}

nb::object write_buckets(Call& call) {
  const ropekit_score_options options = score_options(call);
  return call.run(ropekit_buckets, buckets_args(call, options));
}

nb::object write_first_negative(Call& call) {
  auto args = detail::sized<ropekit_first_negative_args>();
  args.limit = call.scalar<int64_t>("limit");
  args.distance = static_cast<int64_t*>(call.written("distance").data);
  call.run_options(FaultWord::in_schema);
  return call.run(ropekit_first_negative, args);
}

ropekit_attention_mass_args attention_args(Call& call) {
  auto args = detail::sized<ropekit_attention_mass_args>();
  args.q = call.read("q");
  args.k = call.read("k");
  args.edges = call.read("edges");
  args.queries = call.read("queries");
  args.sinks = call.scalar<int64_t>("sinks");
  args.window = call.scalar<int64_t>("window", {.takes_none = true});
  args.scale = call.scalar<double>("scale", {.takes_none = true});
  args.mass = call.written("mass");
  args.sink = call.written("sink");
  lend_scratch(call.written("scratch"), args);
  call.run_options(FaultWord::in_schema);
  return args;
}

// Returns the numbers of tokens and query heads, and the length of the int64 array that the call needs as
// scratch.
nb::object measure_attention_mass(Call& call) {
  const ropekit_attention_mass_args args = attention_args(call);
  size_t scratch_bytes = 0;
  call.run(ropekit_attention_mass_size, args, &scratch_bytes);
  return nb::make_tuple(args.q.shape[0], args.q.shape[1], scratch_length(scratch_bytes));
}

nb::object write_attention_mass(Call& call) { return call.run(ropekit_attention_mass, attention_args(call)); }

std::optional<double> search_theta(int head_dim, int rotary_dim, int64_t context_length, double lowest,
                                   double highest, int steps_per_decade, const nb::callable& progress,
                                   int threads, const std::string& backend) {
  const auto report = [&progress](double theta, int64_t trial, int64_t trials) {
    const nb::gil_scoped_acquire locked;
    progress(theta, trial, trials);
  };
  SignalWatch signals;
  const Backend where = cpu_backend(backend, on_own_threads(threads), signals.cancel());
  return signals.run_unlocked([&] {
    return smallest_theta({head_dim, rotary_dim, context_length, lowest, highest, steps_per_decade, report},
                          where);
  });
}

}  // namespace

void bind_decay(nb::module_& module) {
  add_operation(module, "scores_", write_scores);
  add_operation(module, "buckets_size", measure_buckets);
  add_operation(module, "buckets_", write_buckets);
  add_operation(module, "first_negative_", write_first_negative);
  add_operation(module, "attention_mass_size", measure_attention_mass);
  add_operation(module, "attention_mass_", write_attention_mass);
  module.def("smallest_theta", search_theta);
  module.def("decay_bound", decay_bound, nb::call_guard<nb::gil_scoped_release>());
}

}  // namespace ropekit::python
