// How the oracle reads and writes heads in every format, with their scales.
#pragma once

#include "host/reference/steps.hpp"

namespace ropekit::detail::reference {

// In a cache, the first two are the block and the row within it.
struct HeadPlace {
  int64_t batch;
  int64_t seq;
  int head;
};

// `to` is the operand's output or its cache. The first of these two takes a value that is already scaled.
void store_channel(Real value, const Operand& operand, const Output& to, const HeadPlace& at, int channel);
void store_head(const Head& head, const Operand& operand, const Output& to, const HeadPlace& at);

// The keys that a shift moves. Each group's scale is applied, and a scale of a whole head is not.
Head load_keys(const Operand& keys, const HeadPlace& at);

// Stores the codes that a shift has rotated so that they fill their range, with a token scale that keeps
// their length.
void store_shifted_codes(const Head& codes, const Operand& keys, const HeadPlace& at);

}  // namespace ropekit::detail::reference
