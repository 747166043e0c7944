#pragma once

#include <cstdint>

#include "host/simd/target.hpp"

namespace ropekit::detail::simd {

using RangeFunction = void (*)(const void* body, int64_t begin, int64_t end) noexcept;
void for_ranges(const Target& target, int64_t items, int64_t bytes_per_item, RangeFunction function,
                const void* body);

// Calls `body(begin, end)` on ranges that cover [0, items), each in the default float mode. It uses as many
// of the target's threads as the work repays, judged by the bytes that an item streams, or its time's worth
// of them. If the call is cancelled, it leaves ranges out and throws. A body whose single items can take long
// asks the target's cancellation too, and returns early.
template <class Body>
void for_ranges(const Target& target, int64_t items, int64_t bytes_per_item, const Body& body) {
  const RangeFunction function = [](const void* erased, int64_t begin, int64_t end) noexcept {
    (*static_cast<const Body*>(erased))(begin, end);
  };
  for_ranges(target, items, bytes_per_item, function, &body);
}

}  // namespace ropekit::detail::simd
