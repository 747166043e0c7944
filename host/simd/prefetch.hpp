#pragma once

#include <cstdint>

namespace ropekit::detail::simd {

// Starts to fetch `bytes` from `ahead` bytes past `data`, which may lie outside the tensor.
[[gnu::always_inline]] inline void prefetch(const void* data, int64_t ahead, int bytes) {
  const uintptr_t address = reinterpret_cast<uintptr_t>(data) + static_cast<uintptr_t>(ahead);
  for (int line = 0; line < bytes; line += 64) {
    __builtin_prefetch(reinterpret_cast<const void*>(address + line));  // NOLINT(performance-no-int-to-ptr)
  }
}

}  // namespace ropekit::detail::simd
