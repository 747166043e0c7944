// How the fast paths share out query heads. A *bundle* is a few heads of one group, scored together so that a
// key is loaded and rotated once for all of them. A *block* is as many bundles as have room at once.
#pragma once

#include "ropekit/detail/decay/problem.hpp"

namespace ropekit::detail {

inline constexpr int kBundleHeads = 4;

struct Bundles {
  int group;  // Query heads per key head.
  int size;   // Heads in a full bundle.
  int per_group;
  int per_block;
  int count;

  static Bundles of(const Content& content, int most_block_heads, int most_bundle_heads = kBundleHeads) {
    Bundles bundles{};
    bundles.group = content.group();
    bundles.size = lesser(lesser(bundles.group, most_bundle_heads), most_block_heads);
    bundles.per_group = static_cast<int>(ceil_div(bundles.group, bundles.size));
    bundles.count = bundles.per_group * content.kv_heads;
    // Blocks of even size, and of whole groups where one fits, so that no other block reads the same keys.
    const int most = most_block_heads / bundles.size;
    const int unit = bundles.per_group <= most ? bundles.per_group : 1;
    const int64_t blocks = ceil_div(bundles.count / unit, most / unit);
    bundles.per_block = static_cast<int>(ceil_div(bundles.count / unit, blocks)) * unit;
    return bundles;
  }

  [[nodiscard]] ROPEKIT_HD int blocks() const { return (count + per_block - 1) / per_block; }
  [[nodiscard]] ROPEKIT_HD int first_bundle(int block) const { return lesser(block * per_block, count); }
  // The test spares a GPU the division, since a bundle is often a whole group.
  [[nodiscard]] ROPEKIT_HD int kv_head(int bundle) const {
    return per_group == 1 ? bundle : bundle / per_group;
  }
  // The heads of its group that come before a bundle.
  [[nodiscard]] ROPEKIT_HD int heads_before(int bundle) const {
    return (bundle - kv_head(bundle) * per_group) * size;
  }
  [[nodiscard]] ROPEKIT_HD int first_head(int bundle) const {
    return kv_head(bundle) * group + heads_before(bundle);
  }
  [[nodiscard]] ROPEKIT_HD int heads(int bundle) const { return lesser(size, group - heads_before(bundle)); }
};

// One block's bundles, and their query heads.
struct HeadBlock {
  int first_bundle;
  int bundles;
  int first_head;
  int heads;

  static ROPEKIT_HD HeadBlock of(const Bundles& all, int block) {
    const int first = all.first_bundle(block);
    const int end = all.first_bundle(block + 1);
    return {first, end - first, all.first_head(first), all.first_head(end) - all.first_head(first)};
  }
};

}  // namespace ropekit::detail
