#include "host/api/check/activation.hpp"

#include "host/refusal.hpp"

namespace ropekit::detail {

Activation::Activation(const ropekit_tensor& tensor, const char* name, DTypes dtypes, int64_t head_dim,
                       const char* head_dim_source, bool any_last_stride)
    : Argument(tensor, name, dtypes), dim(static_cast<int32_t>(head_dim)) {
  if (!*this) return;
  require_rank(2, 4,
               "[tokens, heads * head_dim], [tokens, heads, head_dim] or [batch, seq, heads, head_dim]");
  if (!any_last_stride) require_contiguous_last_axis();
  const bool has_head_axis = rank() > 2;
  if (!has_head_axis && shape(-1) % head_dim != 0) {
    refuse(name, " has ", shape(-1), " channels, which is not whole heads: ", head_dim_source, " ", head_dim);
  }
  if (has_head_axis && shape(-1) != head_dim) {
    const bool may_be_heads = rank() == 3 && shape(-1) > head_dim && shape(-1) % head_dim == 0;
    refuse(name, " has head_dim ", shape(-1), ", but ", head_dim_source, " ", head_dim,
           may_be_heads
               ? "; slice out the channels that you mean, or if it is [batch, seq, heads * head_dim], "
                 "reshape it to [batch, seq, heads, head_dim]"
               : "");
  }
  const int64_t head_count = has_head_axis ? shape(-2) : shape(-1) / head_dim;
  if (head_count > ROPEKIT_MAX_HEADS)
    refuse(name, " has ", head_count, " heads; the limit is ", ROPEKIT_MAX_HEADS,
           advice_if_heads_first(has_head_axis));
  heads = static_cast<int32_t>(head_count);

  const int64_t head_stride = has_head_axis ? stride(-2) : heads > 1 ? head_dim * stride(-1) : 0;
  const bool batched = rank() == 4;
  tokens = batched ? Tokens{shape(0), shape(1), false} : Tokens{1, shape(0), true};
  view =
      batched ? Heads{data(), stride(0), stride(1), head_stride} : Heads{data(), 0, stride(0), head_stride};
  if (tokens.batch * tokens.seq > kMaxTokens) refuse(*this, ", but the limit is 2^31 tokens");
}

void Activation::require_dtype_of(const Activation& other) const {
  if (!*this || dtype() == other.dtype()) return;
  fail(Status::invalid_dtype, name(), " has dtype ", ropekit::name(dtype()), ", but ", other.name(), " has ",
       ropekit::name(other.dtype()));
}

void Activation::require_tokens_of(const Activation& other) const {
  if (!*this || tokens == other.tokens) return;
  refuse(*this, " and ", other, ", but their tokens must match",
         advice_if_heads_first(rank() > 2 && rank() == other.rank() && tokens.batch == other.tokens.batch &&
                               heads == other.heads));
}

void Activation::require_heads_of(const Activation& other) const {
  require_tokens_of(other);
  if (*this && heads != other.heads) refuse(*this, " and ", other, ", but their heads must match");
}

}  // namespace ropekit::detail
