// The entry points of attention_mass.
#include "ropekit/c/attention.h"

#include "host/api/check/index.hpp"
#include "host/api/check/length.hpp"
#include "host/api/check/overlap.hpp"
#include "host/api/check/score.hpp"
#include "host/api/check/scratch.hpp"
#include "host/api/dispatch.hpp"
#include "kernels/decay/attention_plan.hpp"

namespace ropekit::detail {
namespace {

// The number of entries in a list that must have some.
int64_t checked_length(const Argument& list, const char* layout) {
  list.require_rank(1, 1, layout);
  if (list.empty()) refuse(list.name(), " is empty, but must have at least one entry");
  return checked_key_count(list.shape(0), "the length of edges or queries");
}

// Everything but the outputs and the scratch.
struct CheckedAttention {
  CheckedAttention(const ropekit_attention_mass_args& args, const ropekit_rope& rope, const Target& target)
      : q(args.q, "q", target.with_f64(kFloats)),
        k(args.k, "k", target.with_f64(kFloats)),
        edges(args.edges, "edges", kIntegers),
        queries(args.queries, "queries", kIntegers) {
    q.require_rank(3, 3, "[tokens, q_heads, head_dim]");
    k.require_rank(3, 3, "[tokens, k_heads, head_dim]");
    if (q.shape(0) != k.shape(0)) {
      refuse("q has ", q.shape(0), " tokens, but k has ", k.shape(0),
             advice_if_heads_first(q.shape(1) == k.shape(1)));
    }
    if (q.shape(0) == 0) refuse("q and k have no tokens, so there is no attention to share out");
    if (args.sinks < 0) refuse("sinks is ", args.sinks, ", but cannot be negative");
    if (args.window < 0) refuse("window is ", args.window, ", but must be at least 1");
    problem.content = checked_real_content(q, k, args.scale, rope);
    problem.q_token_stride = q.stride(0);
    problem.tokens = checked_key_count(q.shape(0), "the number of tokens");
    check_run_of_positions(0, problem.tokens, last_position(rope), "the tokens");
    problem.buckets = checked_length(edges, "[buckets]");
    problem.edges = list_of(edges);
    problem.query_count = queries ? checked_length(queries, "[count]") : problem.tokens;
    if (queries) problem.queries = list_of(queries);
    problem.sinks = lesser(args.sinks, problem.tokens);
    problem.window = args.window == 0 ? problem.tokens : lesser(args.window, problem.tokens);
    if (!target.on_cpu()) scratch_bytes = gpu::plan_attention(rope.spec, problem).scratch_bytes;
  }

  Argument q;
  Argument k;
  Argument edges;
  Argument queries;
  AttentionProblem problem{};
  size_t scratch_bytes = 0;
};

// Refuses what a kernel would flag. The lists must be in host memory.
void check_edges_and_queries(const AttentionProblem& problem) {
  if (!problem.edge_rises(0)) refuse("edges[0] is ", problem.edges[0], ", but must be 0");
  for (int64_t i = 1; i < problem.buckets; ++i) {
    if (problem.edge_rises(i)) continue;
    refuse("edges[", i, "] is ", problem.edges[i], ", but must be above the ", problem.edges[i - 1],
           " before it");
  }
  for (int64_t i = 0; i < problem.query_count; ++i) {
    if (problem.is_token(problem.query(i))) continue;
    refuse("queries[", i, "] is ", problem.query(i), ", but must be from 0 to ", problem.tokens - 1);
  }
}

void measure_attention(const ropekit_rope& rope, const ropekit_attention_mass_args& args,
                       const Target& target) {
  CheckedAttention call(args, rope, target);
  AttentionProblem& problem = call.problem;
  const Argument mass(args.mass, "mass", target.with_f64(only(DType::f32)));
  const Argument sink(args.sink, "sink", target.with_f64(only(DType::f32)));
  mass.require();
  problem.mass = checked_rows(mass, problem.content.q_heads, problem.buckets, "buckets");
  if (sink) {
    sink.require_shape({problem.content.q_heads}, "[q_heads]");
    problem.sink = {sink.data(), sink.stride(0), sink.dtype()};
  }
  const Tensor scratch_view =
      checked_scratch(args.scratch, args.scratch_bytes, call.scratch_bytes, "attention_mass_size");
  const Argument scratch(scratch_view, "scratch", only(DType::i64));
  const Argument fault(target.fault, "fault", only(DType::i32));
  problem.scratch = scratch.data();
  check_disjoint({&mass, &sink, &scratch, &fault}, {&call.q, &call.k, &call.edges, &call.queries});
  if (target.on_cpu()) check_edges_and_queries(problem);
  dispatch(rope, problem, target);
}

}  // namespace
}  // namespace ropekit::detail

ropekit_status ropekit_attention_mass_size(const ropekit_rope* rope, const ropekit_attention_mass_args* args,
                                           const ropekit_backend* backend, size_t* scratch_bytes,
                                           ropekit_error* error) {
  using namespace ropekit::detail;
  const auto measure = [scratch_bytes](const ropekit_rope& given, const ropekit_attention_mass_args& call,
                                       const Target& target) {
    required(scratch_bytes, "scratch_bytes") = CheckedAttention(call, given, target).scratch_bytes;
  };
  return enter(measure, rope, args, backend, error);
}

ropekit_status ropekit_attention_mass(const ropekit_rope* rope, const ropekit_attention_mass_args* args,
                                      const ropekit_backend* backend, ropekit_error* error) {
  const ropekit::detail::DefaultFloatMode mode;  // The checks compute the scale, which must round as usual.
  return ropekit::detail::enter(ropekit::detail::measure_attention, rope, args, backend, error);
}
