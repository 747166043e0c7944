// Checks a table of the caller's own angles, in either form.
#pragma once

#include "host/api/check/activation.hpp"

namespace ropekit::detail {

inline constexpr const char* kAdviceForBatchAxis =
    "; if it is [batch, seq, pairs], reshape it to [batch * seq, pairs], and give each token its row as its "
    "position";

// The packed form, whose rows hold cosines and then sines.
Table checked_packed_table(const Argument& table, const Spec& spec);

struct CheckedTable {
  CheckedTable(const ropekit_tensor& given_packed, const ropekit_tensor& given_cos,
               const ropekit_tensor& given_sin, const Activation& q, const Activation& k, const Spec& spec);

  // Refuses a table that could be meant as [batch, seq, pairs], or at decode as [batch, pairs], when every
  // sequence would read the same rows from `start` on.
  void require_no_batch_axis(const Tokens& tokens, int64_t start) const;

  Argument packed;
  Argument cos;
  Argument sin;
  AngleTable table{};
};

}  // namespace ropekit::detail
