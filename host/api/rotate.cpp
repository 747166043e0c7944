// The entry points that rotate activations: rotate and rotate_and_cache.
#include "host/api/check/cache.hpp"
#include "host/api/check/inputs.hpp"
#include "host/api/check/output.hpp"
#include "host/api/dispatch.hpp"
#include "host/refusal.hpp"

namespace ropekit::detail {
namespace {

void rotate(const ropekit_rope& rope, const ropekit_rotate_args& args, const Target& target) {
  CheckedInputs in(args, rope, target);
  const CheckedOutput q(args.q_out, "q_out", args.q_out_scale, "q_out_scale", in.q);
  const CheckedOutput k(args.k_out, "k_out", args.k_out_scale, "k_out_scale", in.k);
  in.require_disjoint({q.written(), k.written(), &in.fault}, q.only_read(), k.only_read(), &q.scale,
                      &k.scale);
  for (const Argument* scale : {&q.scale, &k.scale}) {
    if (target.on_cpu()) check_scale_values(*scale);
  }
  in.problem.operation = Operation::rotate;
  in.problem.q.out = q.output;
  in.problem.k.out = k.output;
  in.set_inverse(args.inverse != 0);
  check_and_dispatch(rope, rope.spec, in.problem, target);
}

// Q's scales follow the rule of the cache's, so that one kernel can read both. Scales that are relative to a
// given one have no such rule.
void set_q_token_scales(const Argument& scales, const CheckedOutput& q, RotateProblem& problem) {
  if (!q.tensor) refuse(scales.name(), " is given without q_out");
  if (q.scale) refuse("give ", q.scale.name(), " or ", scales.name(), ", but not both");
  if (q.tensor.dtype() != DType::f8_e4m3)
    fail(Status::invalid_dtype, scales.name(), " is given, so q_out must be f8_e4m3, and not ",
         name(q.tensor.dtype()));
  problem.q.token_scales = checked_token_scales(scales, q.tensor, q.tensor.tokens, q.tensor.heads);
  const Grouping& rule = problem.k.groups.size != 0 ? problem.k.groups : problem.v.groups;
  if (rule.scale_dtype == DType::f8_e4m3) return;
  problem.q.groups = {.smallest_scale = rule.smallest_scale, .power_of_two = rule.power_of_two};
}

void rotate_and_cache(const ropekit_rope& rope, const ropekit_rotate_and_cache_args& args,
                      const Target& target) {
  const CheckedCache cache(args, rope.spec, target);
  CheckedInputs in(args, rope, target, cache.k_dim() != rope.spec.head_dim ? cache.k_dim() : 0);
  in.k.require();
  const CheckedOutput q(args.q_out, "q_out", args.q_out_scale, "q_out_scale", in.q);
  const Argument q_factor(args.q_factor, "q_factor", only(DType::f32));
  const Argument q_token_scales(args.q_token_scales, "q_token_scales", only(DType::f32));
  const int v_dim = cache.v_dim();
  if (v_dim == 0 && args.v.dtype != 0)
    refuse(cache.options.pages != nullptr ? "v is given, but this format holds none"
                                          : "v is given without cache.v");
  const Activation v(args.v, "v", kAnyDType, v_dim, "its cache holds heads of");
  const CheckedNorm v_norm(args.v_norm, args.v_norm_options, kVNormNames, v);

  RotateProblem& problem = in.problem;
  problem.operation = Operation::rotate_and_cache;
  problem.q.out = q.output;
  const bool writes_k = args.k_to_cache_only == 0;
  if (!writes_k) problem.k.out = {};
  problem.v = {v.view, v.heads, v.dim, v_norm.norm, {}, {}};
  if (v_norm.norm.order != NormOrder::none) {
    if (v.dim < 2 || v_norm.norm.across_heads)
      refuse("v_norm must be of each head, which needs at least two channels");
    problem.v.norm.order = NormOrder::before_rotation;  // V does not rotate, so the two orders are one.
  }
  cache.store(in.k, v, problem);
  if (q_factor) problem.q_factor = checked_factors(q_factor, in.q);
  if (q_token_scales) set_q_token_scales(q_token_scales, q, problem);
  if (problem.k.cache.data == nullptr) {  // The cache is empty, so nothing can be stored there.
    problem.k = {
        problem.k.in, writes_k ? problem.k.heads : 0, problem.k.dim, problem.k.norm, problem.k.out, {}};
    problem.k.first_channel = first_channel_of(in.k.dim, rope.spec);
  }
  if (problem.v.cache.data == nullptr) problem.v = {};

  in.require_disjoint({q.written(), writes_k ? &in.k : nullptr, &cache.k.rows, &cache.v.rows,
                       &cache.k.token_scales, &cache.v.token_scales, &q_token_scales, &in.fault},
                      q.only_read(), writes_k ? nullptr : &in.k, &v, &cache.slots, &q.scale, &cache.k.scale,
                      &cache.v.scale, &q_factor, &v_norm.weight, &v_norm.bias);
  for (const Argument* scale : {&q.scale, &cache.k.scale, &cache.v.scale}) {
    if (target.on_cpu()) check_scale_values(*scale);
  }
  check_and_dispatch(rope, rope.spec, problem, target);
}

}  // namespace
}  // namespace ropekit::detail

ropekit_status ropekit_rotate(const ropekit_rope* rope, const ropekit_rotate_args* args,
                              const ropekit_backend* backend, ropekit_error* error) {
  return ropekit::detail::enter(ropekit::detail::rotate, rope, args, backend, error);
}

ropekit_status ropekit_rotate_and_cache(const ropekit_rope* rope, const ropekit_rotate_and_cache_args* args,
                                        const ropekit_backend* backend, ropekit_error* error) {
  return ropekit::detail::enter(ropekit::detail::rotate_and_cache, rope, args, backend, error);
}
