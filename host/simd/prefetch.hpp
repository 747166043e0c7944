#pragma once

#include <cstdint>

namespace ropekit::detail::simd {

enum class Into { l1 = 3, l2 = 2 };  // The builtin's degrees of locality.

// Starts to fetch `bytes` from `ahead` bytes past `data`, which may lie outside the tensor.
template <Into kInto = Into::l1>
[[gnu::always_inline]] inline void prefetch(const void* data, int64_t ahead, int bytes) {
  const uintptr_t address = reinterpret_cast<uintptr_t>(data) + static_cast<uintptr_t>(ahead);
  for (int line = 0; line < bytes; line += 64) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    __builtin_prefetch(reinterpret_cast<const void*>(address + line), 0, static_cast<int>(kInto));
  }
}

}  // namespace ropekit::detail::simd
