#include "host/api/check/slots.hpp"

#include "host/api/check/index.hpp"
#include "host/refusal.hpp"

namespace ropekit::detail {
namespace {

[[noreturn]] void refuse_repeat(const Paging& paging, int64_t second) {
  int64_t first = 0;
  while (paging.slots[first] != paging.slots[second]) ++first;
  refuse("slots[", first, "] and slots[", second, "] are both ", paging.slots[second],
         ", but a slot holds one token; name each slot once, and use -1 for padding");
}

// Marks the slots in a bitmap on the stack, one window of the cache at a time. Only the words that the slots
// fall in are cleared, so a few slots take little time in a cache of any size.
[[gnu::noinline]] void check_distinct(const Paging& paging) {
  constexpr uint64_t kWindow = uint64_t{1} << 19;
  uint64_t seen[kWindow / 64];
  for (int64_t start = 0; start != INT64_MAX;) {
    int64_t next = INT64_MAX;
    for (int64_t i = 0; i < paging.count; ++i)
      seen[(static_cast<uint64_t>(paging.slots[i]) - start) % kWindow / 64] = 0;
    for (int64_t i = 0; i < paging.count; ++i) {
      const int64_t slot = paging.slots[i];
      if (slot < start) continue;
      const auto place = static_cast<uint64_t>(slot - start);
      if (place >= kWindow) {
        next = lesser(next, slot);
        continue;
      }
      const uint64_t bit = uint64_t{1} << place % 64;
      if ((seen[place / 64] & bit) != 0) refuse_repeat(paging, i);
      seen[place / 64] |= bit;
    }
    start = next;
  }
}

}  // namespace

Paging checked_paging(const Argument& slots, int64_t blocks, int64_t block_size) {
  slots.require_rank(1, 2, "[count] or [batch, seq]");
  Paging paging{list_of(slots), slots.shape(0), greater<int64_t>(block_size, 1), blocks * block_size};
  if (slots.rank() == 2) {
    paging.count *= slots.shape(1);
    if (slots.shape(1) == 1) paging.slots.seq_stride = slots.stride(0);
    if (slots.shape(0) > 1 && slots.stride(0) != slots.shape(1) * paging.slots.seq_stride)
      refuse(slots, ", but its rows do not follow one another in memory; pass a contiguous copy");
  }
  if (paging.count > 1 && paging.slots.seq_stride == 0)
    refuse("slots has a stride of 0, which gives every token the same slot; pass a contiguous list");
  return paging;
}

void check_slots_cover(const Argument& slots, const Tokens& tokens) {
  if (slots.rank() == 2) return slots.require_shape({tokens.batch, tokens.seq}, "[batch, seq]");
  const int64_t count = slots.shape(0), all = tokens.batch * tokens.seq;
  if (count > all) refuse(slots, ", but there are only ", all, " tokens");
  if (tokens.batch > 1 && count < all && (count == tokens.seq || count == tokens.batch)) {
    refuse(slots, ", so only the first ", count, " of the batch's ", all,
           " tokens would be stored; pass [batch, seq] slots, with -1 for padding");
  }
}

void check_slot_values(const Paging& paging) {
  bool rising = true;
  for (int64_t i = 0, highest = -1; i < paging.count; ++i) {
    const int64_t slot = paging.slots[i];
    if (slot > highest) {
      if (slot >= paging.capacity)
        refuse("slots[", i, "] is ", slot, ", but the cache has ", paging.capacity, " slots");
      highest = slot;
    } else if (slot >= 0) {
      rising = false;
    }
  }
  if (!rising) check_distinct(paging);
}

}  // namespace ropekit::detail
