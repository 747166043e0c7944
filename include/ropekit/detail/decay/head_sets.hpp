// How the fast paths share out query heads. A *head set* is a few heads of one group, scored together so that
// a key is loaded and rotated once for all of them. A *block* is as many head sets as have room at once.
#pragma once

#include "ropekit/detail/decay/problem.hpp"

namespace ropekit::detail {

inline constexpr int kSetHeads = 4;

struct HeadSets {
  int group;  // Query heads per key head.
  int size;   // Heads in a full head set.
  int per_group;
  int per_block;
  int count;

  static HeadSets of(const Content& content, int most_block_heads, int most_set_heads = kSetHeads) {
    HeadSets head_sets{};
    head_sets.group = content.group();
    head_sets.size = lesser(lesser(head_sets.group, most_set_heads), most_block_heads);
    head_sets.per_group = static_cast<int>(ceil_div(head_sets.group, head_sets.size));
    head_sets.count = head_sets.per_group * content.kv_heads;
    // Blocks of even size, and of whole groups where one fits, so that no other block reads the same keys.
    const int most = most_block_heads / head_sets.size;
    const int unit = head_sets.per_group <= most ? head_sets.per_group : 1;
    const int64_t blocks = ceil_div(head_sets.count / unit, most / unit);
    head_sets.per_block = static_cast<int>(ceil_div(head_sets.count / unit, blocks)) * unit;
    return head_sets;
  }

  [[nodiscard]] ROPEKIT_HD int blocks() const { return (count + per_block - 1) / per_block; }
  [[nodiscard]] ROPEKIT_HD int first_head_set(int block) const { return lesser(block * per_block, count); }
  // The test spares a GPU the division, since a head set is often a whole group.
  [[nodiscard]] ROPEKIT_HD int kv_head(int head_set) const {
    return per_group == 1 ? head_set : head_set / per_group;
  }
  // The heads of its group that come before a head set.
  [[nodiscard]] ROPEKIT_HD int heads_before(int head_set) const {
    return (head_set - kv_head(head_set) * per_group) * size;
  }
  [[nodiscard]] ROPEKIT_HD int first_head(int head_set) const {
    return kv_head(head_set) * group + heads_before(head_set);
  }
  [[nodiscard]] ROPEKIT_HD int heads(int head_set) const {
    return lesser(size, group - heads_before(head_set));
  }
};

// One block's head sets, and their query heads.
struct HeadBlock {
  int first_head_set;
  int head_sets;
  int first_head;
  int heads;

  static ROPEKIT_HD HeadBlock of(const HeadSets& all, int block) {
    const int first = all.first_head_set(block);
    const int end = all.first_head_set(block + 1);
    return {first, end - first, all.first_head(first), all.first_head(end) - all.first_head(first)};
  }
};

}  // namespace ropekit::detail
