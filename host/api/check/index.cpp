#include "host/api/check/index.hpp"

#include "host/api/check/length.hpp"
#include "host/api/check/slots.hpp"
#include "host/api/check/table.hpp"
#include "host/refusal.hpp"
#include "ropekit/detail/rotate/token.hpp"

namespace ropekit::detail {
namespace {

// Whether every sequence's positions count up from `start`, so that they are known without reading an index.
bool counts_from_start(const PositionSource& source) {
  return !source.ids.given() && !source.offsets.given() && !source.cu_seqlens.given();
}

void check_boundaries(const PositionSource& source, int64_t tokens) {
  const Indices& boundaries = source.cu_seqlens;
  if (boundaries[0] != 0) refuse("cu_seqlens[0] is ", boundaries[0], ", but must be 0");
  for (int64_t i = 1; i <= source.sequences; ++i) {
    if (boundaries[i] < boundaries[i - 1]) {
      refuse("cu_seqlens[", i, "] is ", boundaries[i], ", which is below the ", boundaries[i - 1],
             " before it");
    }
  }
  if (boundaries[source.sequences] != tokens) {
    refuse("cu_seqlens ends at ", boundaries[source.sequences], ", but there are ", tokens, " tokens");
  }
}

// Calls `check(token, batch, seq)` for each token.
template <class Check>
void for_tokens(const RotateProblem& problem, const Check& check) {
  for (int64_t batch = 0, token = 0; batch < problem.batch; ++batch) {
    for (int64_t seq = 0; seq < problem.seq; ++seq) check(token++, batch, seq);
  }
}

void check_whole_positions(const RotateProblem& problem) {
  for_tokens(problem, [&](int64_t token, int64_t batch, int64_t seq) {
    TokenPosition position{};
    if (find_position(problem, batch, seq, position) == 0) return;
    if (!problem.table.given())
      refuse_past(problem.positions.last, "token ", token, " has position ", position.latest());
    for (const int64_t row : position.axis) {
      if (row < 0 || row >= problem.table.rows) {
        const bool may_have_batch_axis = problem.table.cos.head_stride != 0 &&
                                         (problem.table.rows == 1 || problem.table.rows == problem.batch);
        refuse("token ", token, " has position ", row, ", but table has ", problem.table.rows, " rows",
               may_have_batch_axis ? kAdviceForBatchAxis : "");
      }
    }
  });
}

void check_fractional_positions(const RotateProblem& problem) {
  const PositionSource& source = problem.positions;
  for_tokens(problem, [&](int64_t token, int64_t batch, int64_t seq) {
    for (int axis = 0; axis < source.axes; ++axis) {
      FixedPosition position{};
      if (find_position_on(axis, problem, batch, seq, position) == 0) continue;
      const char* entry = source.ids.entry(axis, batch, seq);
      const double id =
          source.ids.wide ? *reinterpret_cast<const double*>(entry) : *reinterpret_cast<const float*>(entry);
      if (read_fixed(entry, source.ids.wide, position))
        refuse_past(source.last, "token ", token, " has position ", static_cast<double>(source.start) + id);
      refuse("token ", token, " has position ", id, ", but a position must be finite and within 2^31");
    }
  });
}

// Batched ids of two axes are [batch, seq]. For an M-RoPE they may have been meant as [axes, seq].
void check_batch_of_ids(const Argument& ids, int64_t batch, int axes) {
  const int64_t rows = ids.shape(-2);
  if (rows == 1) return;
  const bool may_be_axes = ids.rank() == 2 && rows == axes;
  if (rows != batch) {
    refuse(ids, ", but the batch is ", batch, may_be_axes ? "; for a row per axis, pass [axes, 1, seq]" : "");
  }
  if (may_be_axes && ids.stride(0) != 0) {
    refuse(ids,
           ", which could be [batch, seq] or [axes, seq], since the batch and this Rope's axes are both ",
           axes, "; pass [axes, 1, seq] for a row per axis, or [1, batch, seq] for a row per sequence");
  }
}

// Ends the message about ids whose last axis is not as long as a sequence.
const char* advice_for_ids(const Argument& ids, const Tokens& tokens, int heads, int axes) {
  if (!tokens.flat && tokens.seq == 1 && ids.has_shape({tokens.batch}))
    return "; for one token in each sequence, pass [batch, 1], which is ids[:, None] in Python";
  if (axes > 1 && ids.rank() > 1 && ids.shape(-1) == axes && ids.shape(-2) == tokens.seq)
    return "; if the position axes come last, transpose it so that they come first";
  return advice_if_heads_first(ids.shape(-1) == heads);
}

}  // namespace

Indices list_of(const Argument& list) {
  return {list.data(),
          0,
          0,
          list.stride(-1),
          size_of(list.dtype()) == 8,
          !includes(kIntegers, static_cast<ropekit_dtype>(list.dtype()))};
}

PositionSource checked_ids(const Argument& ids, int64_t start, const Tokens& tokens, int heads,
                           const Spec& spec) {
  PositionSource source{start, {}, {}, {}, 0, 1};
  if (!ids) return source;
  const int full_rank = tokens.flat ? 2 : 3;
  ids.require_rank(1, full_rank,
                   tokens.flat ? "[tokens] or [axes, tokens]" : "[seq], [batch, seq] or [axes, batch, seq]");
  source.ids = list_of(ids);
  if (ids.shape(-1) != tokens.seq) {
    refuse(ids, ", but the input has ", tokens.seq, tokens.flat ? " tokens" : " tokens in each sequence",
           advice_for_ids(ids, tokens, heads, spec.axes));
  }
  if (!tokens.flat && ids.rank() > 1) {
    check_batch_of_ids(ids, tokens.batch, spec.axes);
    source.ids.batch_stride = ids.stride(-2);
  }
  if (ids.rank() == full_rank && ids.shape(0) != 1) {
    if (ids.shape(0) != spec.axes) {
      refuse(ids, ", but this Rope has ", spec.axes, spec.axes == 1 ? " position axis" : " position axes");
    }
    source.ids.axis_stride = ids.stride(0);
    source.axes = spec.axes;
  }
  return source;
}

CheckedPositions::CheckedPositions(const ropekit_positions& given, const Activation& input, const Spec& spec)
    : ids(given.ids, "positions", kIntegers | only(DType::f32) | only(DType::f64)),
      offsets(given.offsets, "offsets", kIntegers),
      cu_seqlens(given.cu_seqlens, "cu_seqlens", kIntegers),
      source(checked_ids(ids, given.start, input.tokens, input.heads, spec)) {
  const Tokens& tokens = input.tokens;
  if (ids && (offsets || cu_seqlens)) refuse("give position ids, or offsets and cu_seqlens, but not both");
  source.sequences = tokens.batch;
  if (cu_seqlens) {
    if (!tokens.flat) refuse("cu_seqlens needs flat tokens, but the input is [batch, seq, heads, head_dim]");
    if (cu_seqlens.rank() != 1 || cu_seqlens.empty()) refuse(cu_seqlens, ", but must be [sequences + 1]");
    source.cu_seqlens = list_of(cu_seqlens);
    source.sequences = cu_seqlens.shape(0) - 1;
  }
  if (offsets) {
    offsets.require_shape({source.sequences}, "[sequences]");
    source.offsets = list_of(offsets);
  }
}

void limit_positions(RotateProblem& problem, int64_t last) {
  PositionSource& source = problem.positions;
  source.last = last;
  if (counts_from_start(source) && problem.batch != 0)
    check_run_of_positions(source.start, problem.seq, last, "the tokens");
}

void limit_deltas(const RotateProblem& problem, int64_t last, bool in_host_memory) {
  if (last == INT64_MAX || problem.tokens() == 0) return;
  const auto check = [&](int64_t delta) {
    if (delta > last || delta < -last) refuse_past(last, "a key would move by ", delta);
  };
  if (!problem.positions.ids.given()) return check(problem.positions.start);
  if (!in_host_memory) return;
  for_tokens(problem, [&](int64_t token, int64_t batch, int64_t seq) {
    if (problem.paging.count != 0 && problem.paging.slots[token] < 0) return;
    TokenPosition deltas{};
    find_position(problem, batch, seq, deltas);
    for (const int64_t delta : deltas.axis) check(delta);
  });
}

void check_index_values(const RotateProblem& problem) {
  const PositionSource& source = problem.positions;
  if (source.cu_seqlens.given()) check_boundaries(source, problem.seq);
  if (source.ids.fractional) {
    check_fractional_positions(problem);
  } else if (problem.table.given() || (source.last != INT64_MAX && !counts_from_start(source))) {
    check_whole_positions(problem);
  }
  if (problem.paging.count != 0) check_slot_values(problem.paging);
}

}  // namespace ropekit::detail
