// The position kernel's calls, after their arguments have been checked.
#pragma once

#include <cstdint>

#include "ropekit/cpp/tensor.hpp"
#include "ropekit/detail/portable.hpp"
#include "ropekit/detail/spec.hpp"

namespace ropekit::detail {

// The integers from `first` up to, but not including, `end`.
struct Range {
  int64_t first;
  int64_t end;

  [[nodiscard]] ROPEKIT_HD bool empty() const { return end <= first; }
  [[nodiscard]] ROPEKIT_HD int64_t size() const { return empty() ? 0 : end - first; }
  [[nodiscard]] ROPEKIT_HD bool holds(int64_t i) const { return first <= i && i < end; }
  [[nodiscard]] ROPEKIT_HD Range within(Range bounds) const {
    return {greater(first, bounds.first), lesser(end, bounds.end)};
  }
};

// The keys lie on two sides of the query. The key at the query's own position counts as before it.
enum Side : int { kBefore = 0, kAfter = 1, kSides = 2 };

// One side of a run of distances.
struct SegmentSide {
  int64_t first;  // The lowest position, whether or not a key is there.
  Range keys;     // The visible ones.
};

// Where the query stands among the keys.
struct KeyLine {
  int64_t num_keys;
  int64_t query;
  bool causal;

  [[nodiscard]] ROPEKIT_HD Range visible() const {
    return {0, causal ? greater<int64_t>(0, lesser(num_keys, query + 1)) : num_keys};
  }

  // The positions on one side at these distances, whether or not a key is there.
  [[nodiscard]] ROPEKIT_HD Range positions(int side, Range distances) const {
    if (side == kBefore) return {query - distances.end + 1, query - distances.first + 1};
    return {query + distances.first, query + distances.end};
  }

  // The distances of the visible keys on one side.
  [[nodiscard]] ROPEKIT_HD Range distances(int side) const {
    const int64_t end = visible().end;
    if (side == kBefore) return {greater<int64_t>(0, query - end + 1), query + 1};
    return {greater<int64_t>(1, -query), end - query};
  }

  // The distances of all visible keys. They have no gap: where both sides hold keys, both start at the query.
  [[nodiscard]] ROPEKIT_HD Range distances() const {
    const Range before = distances(kBefore);
    const Range after = distances(kAfter);
    if (before.empty()) return after.empty() ? Range{0, 0} : after;
    return {before.first, greater(before.end, after.end)};
  }

  [[nodiscard]] ROPEKIT_HD SegmentSide segment(int side, int64_t start, int length) const {
    const Range run{start, start + length};
    return {positions(side, run).first, positions(side, run.within(distances(side)))};
  }

  [[nodiscard]] ROPEKIT_HD int64_t keys_at(Range at) const {
    return at.within(distances(kBefore)).size() + at.within(distances(kAfter)).size();
  }
};

// What is scored. Strides count bytes, and channels are contiguous.
struct Content {
  bool fixed;    // One q and one k, either of which may be null for all ones.
  bool rotated;  // The keys are already rotated.
  DType dtype;
  int32_t q_heads;
  int32_t kv_heads;
  const char* q;
  const char* k;
  int64_t q_head_stride;
  int64_t k_key_stride;
  int64_t k_head_stride;
  double scale;         // The weight of a pass-through channel.
  double rotary_scale;  // That of a pair: `scale` times the attention factor, once for each rotation to do.

  [[nodiscard]] ROPEKIT_HD int group() const { return q_heads / kv_heads; }
  [[nodiscard]] ROPEKIT_HD const char* query(int head) const { return q + head * q_head_stride; }
  [[nodiscard]] ROPEKIT_HD const char* key(int64_t n, int kv_head) const {
    return k + (n * k_key_stride + kv_head * k_head_stride);
  }

  static Content all_ones(double scale, double attention_factor) {
    Content content{};
    content.fixed = true;
    content.dtype = DType::f32;
    content.q_heads = content.kv_heads = 1;
    content.scale = scale;
    content.rotary_scale = scale * attention_factor * attention_factor;
    return content;
  }
};

// One contiguous row of results for each query head. They are f32, or f64 on the reference back end.
struct Rows {
  char* data;  // Null if the caller does not want them.
  int64_t head_stride;
  DType dtype;

  [[nodiscard]] ROPEKIT_HD float* row(int head) const {
    return reinterpret_cast<float*>(data + head * head_stride);
  }
};

struct ScoresProblem {
  KeyLine line;
  Content content;
  Rows scores;
};

enum Statistic : int { kMean, kMeanAbs, kRms, kMaxAbs, kStatistics };

struct BucketsProblem {
  KeyLine line;
  Content content;
  int64_t bucket_size;
  int64_t buckets;
  int64_t* start;  // May be null, as may `count`.
  int64_t* count;
  Rows statistic[kStatistics];
  void* scratch;

  [[nodiscard]] ROPEKIT_HD Range range(int64_t bucket) const {
    return {bucket * bucket_size, (bucket + 1) * bucket_size};
  }

  // The distances in a bucket at which there is a key.
  [[nodiscard]] ROPEKIT_HD Range distances(int64_t bucket) const {
    return range(bucket).within(line.distances());
  }

  // The buckets that hold these distances, of which there is at least one.
  [[nodiscard]] ROPEKIT_HD Range buckets_at(Range at) const {
    return {at.first / bucket_size, (at.end - 1) / bucket_size + 1};
  }
};

struct FirstNegativeProblem {
  int64_t limit;
  Content content;  // All ones, with a scale of 1.
  int64_t* distance;

  static FirstNegativeProblem of(const Spec& spec, double attention_factor, int64_t limit,
                                 int64_t* distance) {
    const Content ones = Content::all_ones(1, attention_factor);
    // Where the pass-through channels outweigh the pairs, there is nothing to search for.
    const bool possible = 2 * spec.pairs * ones.rotary_scale > spec.head_dim - 2 * spec.pairs;
    return {possible ? limit : 0, ones, distance};
  }
};

}  // namespace ropekit::detail
