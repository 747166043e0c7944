// Walks a call of attention_mass. A task rotates a block of one key head's rows once, and then streams that
// head's keys past them, rotating a tile at a time. Tiles start at multiples of their size, so a row's result
// does not depend on the rows beside it.
#include <algorithm>
#include <atomic>
#include <mutex>
#include <new>
#include <utility>
#include <vector>

#include "host/simd/decay/aligned_floats.hpp"
#include "host/simd/decay/attention_loops.hpp"
#include "host/simd/decay/decay.hpp"
#include "host/simd/rotate/loops.hpp"
#include "host/simd/threads.hpp"
#include "ropekit/detail/decay/attention_tally.hpp"

namespace ropekit::detail::simd {
namespace {

// Rotating a key costs about as much as scoring it for 40 rows, so a block has many. Its queries and sums
// should still fit in L2.
constexpr int64_t kMostBlockRows = 1024;
constexpr int64_t kMostBlockBytes = int64_t{768} << 10;

// Widens a head to f32, and rotates it.
class HeadRotator {
 public:
  HeadRotator(const Spec& spec, DType dtype, ropekit_simd simd)
      : spec_(spec),
        element_bytes_(size_of(dtype)),
        widen_(element_loops(simd, dtype).widen),
        loops_(rotation_loops(simd, DType::f32, spec)) {}

  // The result lasts until the next call.
  const float* rotate(const char* head, int64_t position, float times) {
    const Angle gain{spec_.attention_factor, spec_.attention_factor};
    if (position != std::exchange(position_, position))
      loops_.arranged_angles(spec_, {&position, 1}, gain, angles_);
    widen_(head, element_bytes_, values_, spec_.head_dim, times);
    char* bytes = reinterpret_cast<char*>(values_);
    loops_.rotate(spec_, {bytes, bytes, 0, 0, 0, 0, Into::l1, angles_, 0, 1}, {});
    return values_;
  }

 private:
  alignas(64) float values_[ROPEKIT_MAX_HEAD_DIM];
  alignas(64) float angles_[2 * ROPEKIT_MAX_ROTARY_DIM];
  const Spec& spec_;
  int64_t position_ = -1;
  int element_bytes_;
  decltype(ElementLoops::widen) widen_;
  RotationLoops loops_;
};

// One thread's buffers, and its walk over a block.
class BlockWalk {
 public:
  BlockWalk(const Spec& spec, const AttentionProblem& problem, const Target& target, int64_t most_rows)
      : problem_(problem),
        cancellation_(target.cancellation),
        head_dim_(spec.head_dim),
        loops_(attention_loops(target.simd)),
        rotator_(spec, problem.content.dtype, target.simd),
        queries_(most_rows * head_dim_),
        keys_(ceil_div(head_dim_, kStripChannels) * kStripChannels * kTileKeys),
        scores_(size_t{kTileKeys} * loops_.panel_rows),
        sums_(most_rows * sums_per_row(problem)) {}

  // Returns the tallies of these rows, once they have seen all their keys. The queries must be in order.
  // There are none if the call is cancelled.
  std::vector<RowTally>& walk(int key_head, Range rows) {
    rotate_queries(key_head, rows);
    const Range keys = keys_of_rows(0, rows.size());
    for (int64_t first = keys.first / kTileKeys * kTileKeys; first < keys.end; first += kTileKeys) {
      if (cancellation_.requested()) {
        tallies_.clear();
        break;
      }
      const Range tile{first, first + kTileKeys};
      rotate_keys(key_head, first, tile.within(keys));
      for (int64_t row = 0; row < rows.size(); row += loops_.panel_rows) {
        const auto count = static_cast<int>(std::min<int64_t>(loops_.panel_rows, rows.size() - row));
        if (!tile.within(keys_of_rows(row, count)).empty()) meet(row, count, tile);
      }
    }
    return tallies_;
  }

 private:
  [[nodiscard]] Range keys_of_rows(int64_t first, int64_t count) const {
    return {tallies_[first].keys.first, tallies_[first + count - 1].keys.end};
  }

  void rotate_queries(int key_head, Range rows) {
    const int group = problem_.content.group(), panel = loops_.panel_rows;
    tallies_.clear();
    for (int64_t i = 0; i < rows.size(); ++i) {
      const int64_t query = problem_.query((rows.first + i) / group);
      const int head = key_head * group + static_cast<int>((rows.first + i) % group);
      const float* rotated = rotator_.rotate(problem_.q(query, head), query, log2_scale(problem_));
      float* column = queries_.data() + i / panel * panel * head_dim_ + i % panel;
      for (int channel = 0; channel < head_dim_; ++channel) column[channel * panel] = rotated[channel];
      tallies_.emplace_back(problem_, query, &sums_[i * sums_per_row(problem_)], 1);
    }
  }

  // The tile's other keys keep whatever they held. No row can see them.
  void rotate_keys(int key_head, int64_t tile_start, Range keys) {
    constexpr int kKeysAhead = 8;
    const Content& content = problem_.content;
    for (int64_t key = keys.first; key < keys.end; ++key) {
      const char* head = content.key(key, key_head);
      prefetch(head, kKeysAhead * content.k_key_stride, head_dim_ * size_of(content.dtype));
      const float* rotated = rotator_.rotate(head, key, 1);
      for (int strip = 0; strip < head_dim_; strip += kStripChannels) {
        std::copy_n(rotated + strip, std::min(kStripChannels, head_dim_ - strip),
                    keys_.data() + strip * kTileKeys + (key - tile_start) * kStripChannels);
      }
    }
  }

  // Gives the keys that a row cannot see no weight.
  void hide_unseen(Range tile, Range keys, float* column) const {
    for (const Range hidden :
         {Range{tile.first, keys.first}.within(tile), Range{keys.end, tile.end}.within(tile)}) {
      for (int64_t key = hidden.first; key < hidden.end; ++key)
        column[(key - tile.first) * loops_.panel_rows] = -INFINITY;
    }
  }

  // Scores a tile for the panel of `count` rows from `first` on, and adds it to their tallies.
  void meet(int64_t first, int count, Range tile) {
    RowTally* tallies = &tallies_[first];
    float* scores = scores_.data();
    alignas(64) float references[kMostPanelRows], totals[kMostPanelRows];
    loops_.score(queries_.data() + first * head_dim_, keys_.data(), head_dim_, scores);
    if (tile.first < tallies[count - 1].keys.first || tile.end > tallies[0].keys.end) {
      for (int i = 0; i < count; ++i) hide_unseen(tile, tallies[i].keys, scores + i);
    }
    loops_.largest(scores, references);
    for (int i = 0; i < count; ++i) references[i] = tallies[i].reference_for(problem_, references[i]);
    loops_.weigh(scores, references, totals);
    for (int i = 0; i < count; ++i) tallies[i].add(problem_, tile, scores + i, loops_.panel_rows, totals[i]);
  }

  const AttentionProblem& problem_;
  const Cancellation& cancellation_;
  int head_dim_;
  AttentionLoops loops_;
  HeadRotator rotator_;
  AlignedFloats queries_;  // [panel][channel][row]
  AlignedFloats keys_;
  AlignedFloats scores_;
  std::vector<double> sums_;
  std::vector<RowTally> tallies_;
};

// Whole panels, and no more of them than leaves each thread a few blocks.
int64_t rows_per_block(const Spec& spec, const AttentionProblem& problem, int threads) {
  const int64_t row_bytes =
      spec.head_dim * int64_t{sizeof(float)} + sums_per_row(problem) * int64_t{sizeof(double)};
  const int64_t blocks = threads > 1 ? ceil_div(4 * int64_t{threads}, problem.content.kv_heads) : 1;
  const int64_t rows =
      std::min({kMostBlockRows, kMostBlockBytes / row_bytes, ceil_div(problem.rows_per_key_head(), blocks)});
  return ceil_div(std::max<int64_t>(rows, 1), kMostPanelRows) * kMostPanelRows;
}

// The queries must be in order.
void share_out(const Spec& spec, const AttentionProblem& problem, const Target& target) {
  const int group = problem.content.group();
  const int64_t block_rows = rows_per_block(spec, problem, target.threads);
  const int64_t blocks = ceil_div(problem.rows_per_key_head(), block_rows);
  std::vector<uint64_t> totals(problem.content.q_heads * totals_per_head(problem));
  std::mutex totals_lock;
  std::atomic<bool> out_of_memory = false;
  // A core does about eight multiply-adds in the time that it streams a byte.
  const int64_t bytes_per_block = block_rows * problem.window * spec.head_dim / 16;
  for_ranges(target, problem.content.kv_heads * blocks, bytes_per_block, [&](int64_t begin, int64_t end) {
    try {
      BlockWalk walk(spec, problem, target, block_rows);
      for (int64_t task = begin; task < end; ++task) {
        // The last rows see the most keys, so they go first.
        const auto key_head = static_cast<int>(task / blocks);
        int64_t row = (blocks - 1 - task % blocks) * block_rows;
        auto& tallies = walk.walk(key_head, {row, std::min(row + block_rows, problem.rows_per_key_head())});
        const std::lock_guard held(totals_lock);
        for (RowTally& tally : tallies) {
          uint64_t* of_head = &totals[(key_head * group + row++ % group) * totals_per_head(problem)];
          tally.finish(problem, [of_head](int64_t index, uint64_t amount) { of_head[index] += amount; });
        }
      }
    } catch (const std::bad_alloc&) {
      out_of_memory = true;
    }
  });
  if (out_of_memory) throw std::bad_alloc();
  for (int head = 0; head < problem.content.q_heads; ++head) {
    for (int64_t i = 0; i < sums_per_row(problem); ++i)
      write_share(problem, head, i, &totals[head * totals_per_head(problem)]);
  }
}

}  // namespace

void run(const Spec& spec, const AttentionProblem& problem, const Target& target) {
  if (!problem.queries.given()) return share_out(spec, problem, target);
  std::vector<int64_t> sorted(problem.query_count);
  for (int64_t i = 0; i < problem.query_count; ++i) sorted[i] = problem.queries[i];
  std::ranges::sort(sorted);
  AttentionProblem in_order = problem;
  in_order.queries = {reinterpret_cast<const char*>(sorted.data()), 0, 0, sizeof(int64_t), true};
  share_out(spec, in_order, target);
}

}  // namespace ropekit::detail::simd
