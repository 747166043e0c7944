// Checks the arguments that rotate, rotate_and_cache and the backward pass share.
#pragma once

#include "host/api/check/backend.hpp"
#include "host/api/check/index.hpp"
#include "host/api/check/length.hpp"
#include "host/api/check/norm.hpp"
#include "host/api/check/overlap.hpp"
#include "host/api/check/table.hpp"

namespace ropekit::detail {

struct CheckedInputs {
  // `k_dim` is given if K's cache holds only the rotary slice.
  template <class Args>
  CheckedInputs(const Args& args, const ropekit_rope& rope, const Target& target, int k_dim = 0)
      : q(args.q, "q", target.with_f64(kFloats), rope.spec.head_dim),
        k(args.k, "k", target.with_f64(kFloats), k_dim != 0 ? k_dim : rope.spec.head_dim,
          k_dim != 0 ? "its cache holds heads of" : kRopeHeads),
        positions(args.positions, first(), rope.spec),
        table(args.table, args.cos, args.sin, q, k, rope.spec),
        q_norm(args.q_norm, args.q_norm_options, kQNormNames, q),
        k_norm(args.k_norm, args.k_norm_options, kKNormNames, k),
        fault(target.fault, "fault", kIntegers) {
    k.require_dtype_of(first());
    k.require_tokens_of(first());
    problem.dtype = first().dtype();
    problem.batch = first().tokens.batch;
    problem.seq = first().tokens.seq;
    problem.q = q.in_place(q_norm.norm);
    problem.k = k.in_place(k_norm.norm);
    problem.k.first_channel = first_channel_of(k.dim, rope.spec);
    problem.positions = positions.source;
    problem.table = table.table;
    if ((table.packed || table.cos) && problem.positions.ids.fractional) {
      fail(Status::invalid_dtype, "positions has dtype ", name(positions.ids.dtype()),
           ", but a table's rows need i32 or i64");
    }
    if (!positions.ids && !positions.offsets)
      table.require_no_batch_axis(first().tokens, positions.source.start);
    if (!table.packed && !table.cos) limit_positions(problem, last_position(rope));
  }

  [[nodiscard]] const Activation& first() const {
    if (!q && !k) refuse("q and k are both absent");
    return q ? q : k;
  }

  void set_inverse(bool inverse) {
    problem.inverse = inverse;
    if (inverse && problem.normalizes()) refuse("inverse cannot be combined with a norm");
  }

  // `read` are the call's other read-only arguments.
  template <class... Read>
  void require_disjoint(std::initializer_list<const Argument*> written, const Read*... read) const {
    check_disjoint(written,
                   {read..., &positions.ids, &positions.offsets, &positions.cu_seqlens, &table.packed,
                    &table.cos, &table.sin, &q_norm.weight, &k_norm.weight, &q_norm.bias, &k_norm.bias});
  }

  Activation q;
  Activation k;
  CheckedPositions positions;
  CheckedTable table;
  CheckedNorm q_norm;
  CheckedNorm k_norm;
  Argument fault;
  RotateProblem problem{};
};

}  // namespace ropekit::detail
