// Checks of Q, K and V, and of the arguments that follow their shape.
#pragma once

#include "host/api/check/tensor.hpp"
#include "ropekit/c/rotate.h"
#include "ropekit/detail/rotate/problem.hpp"
#include "ropekit/detail/spec.hpp"

namespace ropekit::detail {

inline constexpr int64_t kMaxTokens = int64_t{1} << 31;

struct Tokens {
  int64_t batch = 0;
  int64_t seq = 0;
  bool flat = false;

  bool operator==(const Tokens&) const = default;
};

// Ends a message about shapes that would fit if the axes of the tokens and the heads were exchanged.
inline const char* advice_if_heads_first(bool would_fit) {
  return would_fit ? "; if the heads come before the tokens, transpose those two axes, which needs no copy"
                   : "";
}

inline constexpr const char* kRopeHeads = "this Rope was built for";

// The place in the Rope's head of keys that are `dim` wide: a whole head, or its rotary slice.
inline int first_channel_of(int dim, const Spec& spec) {
  return dim == spec.head_dim ? 0 : spec.rotary_offset;
}

// It is zero if a head's channels are neighbours.
inline int64_t channel_stride_of(const Argument& heads) {
  return heads.stride(-1) == size_of(heads.dtype()) ? 0 : heads.stride(-1);
}

// An argument seen as [batch, seq, heads, head_dim]. An absent one has no heads.
struct Activation : Argument {
  Activation(const ropekit_tensor& tensor, const char* name, DTypes dtypes, int64_t head_dim,
             const char* head_dim_source = kRopeHeads, bool any_last_stride = false);

  // Each of these passes an absent argument. The last includes the tokens.
  void require_dtype_of(const Activation& other) const;
  void require_tokens_of(const Activation& other) const;
  void require_heads_of(const Activation& other) const;

  // The operand that reads this argument, and writes its results over it.
  [[nodiscard]] Operand in_place(const Norm& norm = {}) const {
    return {view, heads, dim, norm, {view, dtype(), nullptr, 0}, {}};
  }

  Tokens tokens{};
  int32_t heads = 0;
  int32_t dim;
  Heads view{};
};

}  // namespace ropekit::detail
