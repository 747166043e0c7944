#include "host/api/check/table.hpp"

#include "host/refusal.hpp"

namespace ropekit::detail {
namespace {

TableHalf half_of(const Argument& half) {
  return {half.data(), half.stride(0), half.rank() == 3 ? half.stride(1) : 0, half.stride(-1)};
}

void check_half(const Argument& half, const Activation& q, const Activation& k, const Spec& spec) {
  half.require_rank(2, 3, "[rows, pairs] or [rows, heads, pairs]");
  if (half.shape(-1) != spec.pairs) refuse(half, ", but this Rope has ", spec.pairs, " pairs");
  for (const Activation* input : {&q, &k}) {
    if (half.rank() == 3 && half.shape(1) != 1 && *input && half.shape(1) != input->heads) {
      refuse(half, ", but ", input->name(), " has ", input->heads, " heads",
             half.shape(1) == input->tokens.seq ? kAdviceForBatchAxis : "");
    }
  }
}

}  // namespace

Table checked_packed_table(const Argument& table, const Spec& spec) {
  table.require_rank(2, 2, "[rows, rotary_dim]");
  table.require_shape({table.shape(0), 2 * spec.pairs}, "[rows, rotary_dim]");
  table.require_contiguous_last_axis();
  return {table.data(), table.shape(0), table.stride(0), table.dtype()};
}

CheckedTable::CheckedTable(const ropekit_tensor& given_packed, const ropekit_tensor& given_cos,
                           const ropekit_tensor& given_sin, const Activation& q, const Activation& k,
                           const Spec& spec)
    : packed(given_packed, "table", kFloats),
      cos(given_cos, "the table's cos", kFloats),
      sin(given_sin, "the table's sin", cos ? only(cos.dtype()) : kFloats) {
  if (packed && (cos || sin)) refuse("give a packed table, or its cos and sin, but not both");
  if (packed) {
    const Table rows = checked_packed_table(packed, spec);
    const int size = size_of(rows.dtype);
    if (!packed.empty())
      table = {{rows.data, rows.row_stride, 0, size},
               {rows.data + spec.pairs * size, rows.row_stride, 0, size},
               rows.rows,
               rows.dtype};
  } else if (cos || sin) {
    check_half(cos, q, k, spec);
    check_half(sin, q, k, spec);
    if (cos.shape(0) != sin.shape(0)) refuse(cos, " and ", sin, ", but their rows must match");
    table = {half_of(cos), half_of(sin), cos.shape(0), cos.dtype()};
  }
  const Tokens& tokens = (q ? q : k).tokens;
  if ((packed || cos) && table.rows == 0 && tokens.batch * tokens.seq != 0) refuse("table has no rows");
}

void CheckedTable::require_no_batch_axis(const Tokens& tokens, int64_t start) const {
  if (!cos || tokens.batch <= 1) return;
  if (cos.has_shape({tokens.batch, tokens.seq, cos.shape(-1)})) {
    refuse(cos, ", which has the input's batch and seq, but a table of three axes is [rows, heads, pairs]",
           kAdviceForBatchAxis, "; otherwise give position ids");
  }
  // With longer sequences that many rows are no sign of a mistake, since tables and batches are powers of
  // two.
  if (start == 0 && tokens.seq == 1 && table.rows == tokens.batch) {
    refuse(cos, ", which is a row for each token of the batch, but every sequence would read the first",
           "; give each token its row as its position, or pass only that row");
  }
}

}  // namespace ropekit::detail
