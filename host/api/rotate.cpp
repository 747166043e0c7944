// The entry points that rotate activations: rotate, rotate_and_cache and shift.
#include "host/api/check/cache.hpp"
#include "host/api/check/inputs.hpp"
#include "host/api/check/output.hpp"
#include "host/api/check/slots.hpp"
#include "host/api/dispatch.hpp"
#include "host/refusal.hpp"

namespace ropekit::detail {
namespace {

void run(const ropekit_rope& rope, const RotateProblem& problem, const Target& target) {
  if (problem.tokens() == 0 || problem.q.heads + problem.k.heads + problem.v.heads == 0) return;
  if (target.on_cpu()) check_index_values(problem);
  dispatch(rope, problem, target);
}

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
  run(rope, in.problem, target);
}

void rotate_and_cache(const ropekit_rope& rope, const ropekit_rotate_and_cache_args& args,
                      const Target& target) {
  CheckedInputs in(args, rope, target);
  const CheckedOutput q(args.q_out, "q_out", args.q_out_scale, "q_out_scale", in.q);
  const CheckedCache cache(args, in.k, in.problem);
  in.require_disjoint({q.written(), &in.k, &cache.k_rows, &cache.v_rows, &cache.k_token_scales,
                       &cache.v_token_scales, &in.fault},
                      q.only_read(), &cache.v, &cache.slots, &q.scale, &cache.k_scale, &cache.v_scale);
  for (const Argument* scale : {&q.scale, &cache.k_scale, &cache.v_scale}) {
    if (target.on_cpu()) check_scale_values(*scale);
  }
  in.problem.operation = Operation::rotate_and_cache;
  in.problem.q.out = q.output;
  run(rope, in.problem, target);
}

void shift(const ropekit_rope& rope, const ropekit_shift_args& args, const Target& target) {
  const Activation k(args.k, "k", target.with_f64(kFloats | kFp8 | only(DType::i8)), rope.spec.head_dim);
  const Argument token_scales(args.token_scales, "token_scales", only(DType::f32));
  const Argument deltas(args.deltas, "deltas", kIntegers);
  const Argument slots(args.slots, "slots", kIntegers);
  const Argument fault(target.fault, "fault", kIntegers);
  k.require();

  RotateProblem problem{};
  if (slots) problem.paging = checked_paging(slots, k);
  if (problem.paging.count > kMaxTokens) refuse(slots, ", but the limit is 2^31 tokens");
  const Tokens tokens = !slots              ? k.tokens
                        : slots.rank() == 1 ? Tokens{1, slots.shape(0), true}
                                            : Tokens{slots.shape(0), slots.shape(1), false};
  problem.operation = slots ? Operation::shift_slots : Operation::shift;
  problem.dtype = k.dtype();
  problem.batch = tokens.batch;
  problem.seq = tokens.seq;
  problem.k = k.in_place();
  problem.positions = checked_ids(deltas, args.delta, tokens, slots ? -1 : k.heads, rope.spec);
  if (token_scales) {
    problem.k.token_scales = checked_token_scales(token_scales, k, k.tokens, k.heads);
  } else if (k.dtype() == DType::i8) {
    refuse("token_scales is required, since k is i8");
  }
  check_disjoint({&k, &token_scales, &fault}, {&deltas, &slots});
  limit_deltas(problem, last_position(rope), target.on_cpu());
  run(rope, problem, target);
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

ropekit_status ropekit_shift(const ropekit_rope* rope, const ropekit_shift_args* args,
                             const ropekit_backend* backend, ropekit_error* error) {
  return ropekit::detail::enter(ropekit::detail::shift, rope, args, backend, error);
}
