// How the fast paths reduce scores to buckets, with no atomics and in an order that the problem alone fixes.
//
// The distances are cut into *segments*, whose scores are held only while they are reduced, and consecutive
// segments form a *span*, which one thread or block walks. A bucket that lies inside a span is written at
// once. A span can cut only its first and last buckets, so it leaves at most two *edges*, which are joined
// afterwards.
#pragma once

#include <cmath>
#include <cstdint>

#include "ropekit/detail/decay/problem.hpp"

namespace ropekit::detail {

// Sums over some scores. In double, 2^31 terms keep the digits of an f32, and no square overflows.
struct Moments {
  double sum;
  double sum_abs;
  double sum_squares;
  double max_abs;

  ROPEKIT_HD void add(double score) { merge({score, fabs(score), score * score, fabs(score)}); }

  ROPEKIT_HD void merge(const Moments& other) {
    sum += other.sum;
    sum_abs += other.sum_abs;
    sum_squares += other.sum_squares;
    max_abs = greater(max_abs, other.max_abs);
  }
};

// Writes one head's statistics of a bucket of `count` keys. With none they are 0 / 0, which is NaN.
ROPEKIT_HD void write_statistics(const BucketsProblem& problem, int head, int64_t bucket, int64_t count,
                                 const Moments& moments) {
  const double share = 1 / static_cast<double>(count);
  const double mean_abs = moments.sum_abs * share;
  // A maximum skips NaN, where a sum keeps it.
  const double values[kStatistics] = {moments.sum * share, mean_abs, sqrt(moments.sum_squares * share),
                                      mean_abs >= 0 ? moments.max_abs : mean_abs};
  ROPEKIT_UNROLL
  for (int i = 0; i < kStatistics; ++i) {
    const Rows& rows = problem.statistic[i];
    if (rows.data != nullptr) rows.row(head)[bucket] = static_cast<float>(values[i]);
  }
}

// Writes what needs no scores: a bucket's start and count, and the statistics of an empty one.
ROPEKIT_HD void describe_bucket(const BucketsProblem& problem, int64_t bucket) {
  const int64_t count = problem.line.keys_at(problem.range(bucket));
  if (problem.start != nullptr) problem.start[bucket] = bucket * problem.bucket_size;
  if (problem.count != nullptr) problem.count[bucket] = count;
  if (count != 0) return;
  for (int head = 0; head < problem.content.q_heads; ++head) write_statistics(problem, head, bucket, 0, {});
}

// A partition of distances. Segments start at multiples of their size, so a score does not depend on the
// spans.
struct Spans {
  Range distances;
  int64_t origin;  // The start of the first segment, at or before the first distance.
  int64_t length;  // A whole number of segments.
  int32_t count;

  // At most `most` spans.
  static Spans over(Range distances, int64_t segment, int64_t most) {
    const int64_t origin = distances.first / segment * segment;
    const int64_t segments = ceil_div(distances.end - origin, segment);
    const int64_t each = greater<int64_t>(1, ceil_div(segments, most));
    return {distances, origin, each * segment, static_cast<int32_t>(ceil_div(segments, each))};
  }

  [[nodiscard]] ROPEKIT_HD int64_t start(int span) const { return origin + span * length; }
  [[nodiscard]] ROPEKIT_HD Range operator[](int span) const {
    return Range{start(span), start(span + 1)}.within(distances);
  }
};

// One head's share, in one span, of the buckets that the span cuts.
struct Edges {
  Moments continued;  // Of a bucket that began in an earlier span.
  Moments begun;      // Of a bucket that begins here, and ends in a later span.
};

// Takes all that a span has of a bucket.
ROPEKIT_HD void settle(const BucketsProblem& problem, Range span, int head, int64_t bucket,
                       const Moments& moments, Edges& edges) {
  const Range whole = problem.distances(bucket);
  if (whole.first < span.first) {
    edges.continued = moments;
  } else if (whole.end > span.end) {
    edges.begun = moments;
  } else {
    write_statistics(problem, head, bucket, problem.line.keys_at(whole), moments);
  }
}

// The bucket that a span begins and leaves unfinished.
struct CutBucket {
  int64_t bucket;
  int64_t count;
  Range later_spans;  // Those that continue it. Empty if the span leaves no such bucket.
};

ROPEKIT_HD CutBucket cut_bucket(const BucketsProblem& problem, const Spans& spans, int span) {
  const int64_t bucket = (spans[span].end - 1) / problem.bucket_size;
  const Range whole = problem.distances(bucket);
  const int64_t end = whole.first < spans[span].first ? 0 : ceil_div(whole.end - spans.origin, spans.length);
  return {bucket, problem.line.keys_at(whole), {span + 1, end}};
}

}  // namespace ropekit::detail
