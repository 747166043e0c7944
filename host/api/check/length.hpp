// A LongRoPE or dynamic NTK Rope is its model's rotation only up to some length. Later positions are refused.
#pragma once

#include "host/model/rope.hpp"
#include "host/refusal.hpp"

namespace ropekit::detail {

inline int64_t last_position(const ropekit_rope& rope) {
  return rope.max_valid_length == kAnyLength ? INT64_MAX : rope.max_valid_length - 1;
}

// `cause` says what goes past `last`, such as "token 3 has position 4096".
template <class... Parts>
[[noreturn]] void refuse_past(int64_t last, const Parts&... cause) {
  refuse(cause..., ", but this Rope is its model's rotation only up to a length of ", last + 1,
         "; build it with a seq_len that covers the whole sequence");
}

// Checks the `count` positions from `start` on, which `what` names.
inline void check_run_of_positions(int64_t start, int64_t count, int64_t last, const char* what) {
  if (last != INT64_MAX && count > 0 && start > last - (count - 1))
    refuse_past(last, what, " run from position ", start, " for a length of ", count);
}

}  // namespace ropekit::detail
