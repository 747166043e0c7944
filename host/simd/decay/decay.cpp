// Walks the segments of a call. The scorers do the arithmetic.
#include "host/simd/decay/decay.hpp"

#include <algorithm>
#include <atomic>
#include <limits>
#include <vector>

#include "host/simd/decay/moments.hpp"
#include "host/simd/decay/scorer.hpp"
#include "host/simd/threads.hpp"
#include "ropekit/detail/decay/all_ones.hpp"
#include "ropekit/detail/decay/bucket_reduction.hpp"

namespace ropekit::detail::simd {
namespace {

// Enough tasks for any thread count to share, and few enough that their edges take at most half a MiB, or one
// span's worth.
constexpr int kMostTasks = 256;
// Guesses: where a call to the vector loop repays itself, and the time to describe a bucket, in bytes
// streamed.
constexpr int kShortestVectorSum = 8;
constexpr int kBytesPerBucket = 16;

// The scores of one side of one segment, in the order of the keys.
class SegmentScores {
 public:
  void fill(const Scorer& scorer, const KeyLine& line, int side, int64_t start, const HeadBlock& block) {
    const SegmentSide segment = line.segment(side, start, scorer.shape.segment);
    first_ = segment.first;
    stride_ = scorer.shape.segment;
    keys = segment.keys;
    if (!keys.empty()) scorer.score(first_, keys, block, scores_);
  }

  [[nodiscard]] const float* at(int head, int64_t key) const {
    return scores_ + head * stride_ + (key - first_);
  }

  // Adds the scores of whichever of these positions the segment holds.
  void add(int head, Range positions, const MomentsLoops& loops, Moments& moments) const {
    const Range held = positions.within(keys);
    if (held.size() >= kShortestVectorSum) {
      moments.merge(loops.moments_of(at(head, held.first), static_cast<int>(held.size())));
    } else {
      for (int64_t key = held.first; key < held.end; ++key) moments.add(*at(head, key));
    }
  }

  Range keys;

 private:
  int64_t first_;
  int stride_;
  alignas(64) float scores_[kMostSegmentScores + BucketRun::kOverread];
};

// A call's scorer, and its tasks: one for each span and block of heads.
struct Walk {
  Walk(const Spec& spec, const KeyLine& line, const Content& content, const Target& where)
      : target(where),
        scorer((content.fixed ? fixed_scorer : real_scorer)(target.simd, spec, content, line.query)),
        blocks(scorer->shape.head_sets.blocks()),
        spans(Spans::over(line.distances(), scorer->shape.segment, std::max(1, kMostTasks / blocks))) {}

  template <class Body>
  void for_tasks(const Body& body) const {
    const int64_t bytes = spans.length * scorer->shape.bytes_per_key;
    for_ranges(target, int64_t{spans.count} * blocks, bytes, [&](int64_t begin, int64_t end) {
      for (int64_t task = begin; task < end; ++task) {
        body(static_cast<int>(task / blocks),
             HeadBlock::of(scorer->shape.head_sets, static_cast<int>(task % blocks)));
      }
    });
  }

  // A span can take seconds. One segment takes too little time to ask in each.
  [[nodiscard]] bool cancelled_before(int64_t segment) const {
    return segment % 64 == 63 && target.cancellation.requested();
  }

  const Target& target;
  std::unique_ptr<Scorer> scorer;
  int blocks;
  Spans spans;
};

void write_span(const ScoresProblem& problem, const Walk& walk, int span, const HeadBlock& block) {
  SegmentScores segment;
  for (int64_t start = walk.spans.start(span), done = 0; start < walk.spans[span].end;
       start += walk.scorer->shape.segment) {
    if (walk.cancelled_before(done++)) return;
    for (const Side side : {kBefore, kAfter}) {
      segment.fill(*walk.scorer, problem.line, side, start, block);
      for (int head = 0; head < block.heads && !segment.keys.empty(); ++head) {
        std::copy_n(segment.at(head, segment.keys.first), segment.keys.size(),
                    problem.scores.row(block.first_head + head) + segment.keys.first);
      }
    }
  }
}

// The buckets of a segment that can be written as one run, if there are enough of them.
Range run_of_buckets(const BucketsProblem& problem, Range segment) {
  if (problem.bucket_size > BucketRun::kLargestSize) return {0, 0};
  Range shared = segment;
  for (const Side side : {kBefore, kAfter}) {
    if (const Range held = problem.line.distances(side).within(segment); !held.empty())
      shared = shared.within(held);
  }
  const Range whole{ceil_div(shared.first, problem.bucket_size), shared.end / problem.bucket_size};
  return whole.size() >= BucketRun::kFewest ? whole : Range{0, 0};
}

// `head` counts from the block's first head, and `row` from the call's.
BucketRun describe_run(const BucketsProblem& problem, const SegmentScores (&segments)[kSides], Range buckets,
                       int head, int row) {
  BucketRun run{};
  run.size = static_cast<int>(problem.bucket_size);
  run.buckets = static_cast<int>(buckets.size());
  for (const Side side : {kBefore, kAfter}) {
    if (segments[side].keys.empty()) continue;
    run.scores[run.sides] =
        segments[side].at(head, problem.line.positions(side, problem.range(buckets.first)).first);
    run.step[run.sides++] = side == kBefore ? -run.size : run.size;
  }
  for (int i = 0; i < kStatistics; ++i) {
    if (problem.statistic[i].data != nullptr)
      run.statistic[i] = problem.statistic[i].row(row) + buckets.first;
  }
  return run;
}

// `edges` has an entry for each head.
void reduce_span(const BucketsProblem& given, const Walk& walk, int index, const HeadBlock& block,
                 const MomentsLoops& loops, Edges* edges) {
  const BucketsProblem problem = given;  // A copy that the stores cannot alias.
  const Range span = walk.spans[index];
  const int length = walk.scorer->shape.segment;
  SegmentScores segments[kSides];
  Moments carried[kMostBlockHeads] = {};  // Of the bucket that the last segment left unfinished.
  for (int64_t start = walk.spans.start(index), done = 0; start < span.end; start += length) {
    if (walk.cancelled_before(done++)) return;
    for (const Side side : {kBefore, kAfter})
      segments[side].fill(*walk.scorer, problem.line, side, start, block);
    const Range segment = Range{start, start + length}.within(span);
    const Range buckets = problem.buckets_at(segment);
    const Range run = loops.write_run != nullptr ? run_of_buckets(problem, segment) : Range{0, 0};
    for (int head = 0; head < block.heads; ++head) {
      Moments moments = carried[head];
      for (int64_t bucket = buckets.first; bucket < buckets.end; ++bucket) {
        if (run.holds(bucket)) {
          loops.write_run(describe_run(problem, segments, run, head, block.first_head + head));
          bucket = run.end - 1;
          continue;
        }
        const Range distances = problem.range(bucket).within(span);
        segments[kBefore].add(head, problem.line.positions(kBefore, distances), loops, moments);
        segments[kAfter].add(head, problem.line.positions(kAfter, distances), loops, moments);
        if (distances.end > segment.end) break;
        settle(problem, span, block.first_head + head, bucket, moments, edges[block.first_head + head]);
        moments = {};
      }
      carried[head] = moments;
    }
  }
}

void join_edges(const BucketsProblem& problem, const Spans& spans, const std::vector<Edges>& edges) {
  const int heads = problem.content.q_heads;
  for (int span = 0; span < spans.count; ++span) {
    const CutBucket cut = cut_bucket(problem, spans, span);
    for (int head = 0; head < heads && !cut.later_spans.empty(); ++head) {
      Moments moments = edges[span * heads + head].begun;
      for (int64_t later = cut.later_spans.first; later < cut.later_spans.end; ++later) {
        moments.merge(edges[later * heads + head].continued);
      }
      write_statistics(problem, head, cut.bucket, cut.count, moments);
    }
  }
}

// As describe_bucket. The count changes only where a side's keys begin or end, so most buckets repeat it.
void describe_buckets(const BucketsProblem& problem, Range buckets) {
  const int64_t size = problem.bucket_size;
  const Range before = problem.line.distances(kBefore), after = problem.line.distances(kAfter);
  for (int64_t bucket = buckets.first; bucket < buckets.end;) {
    int64_t end = buckets.end;
    for (const int64_t change : {before.first, before.end, after.first, after.end}) {
      if (change > bucket * size) end = std::min(end, std::max(bucket + 1, change / size));
    }
    const int64_t count = problem.line.keys_at(problem.range(bucket));
    for (int64_t i = bucket; i < end && count == 0; ++i) describe_bucket(problem, i);
    if (problem.count != nullptr) std::fill(problem.count + bucket, problem.count + end, count);
    for (int64_t i = bucket; i < end && problem.start != nullptr; ++i) problem.start[i] = i * size;
    bucket = end;
  }
}

// The first distance of a segment at which the score is negative, or the limit.
int64_t search_segment(const Spec& spec, const FirstNegativeProblem& problem, const Scorer& scorer,
                       int64_t start) {
  const Range distances = Range{start, start + scorer.shape.segment}.within({0, problem.limit});
  alignas(64) float scores[kMostSegmentScores];
  scorer.score(start, distances, {}, scores);
  const float safe = surely_non_negative(spec, problem.content);
  for (int64_t distance = start; distance < distances.end; ++distance) {
    if (scores[distance - start] < safe && negative_at(spec, problem.content, distance)) return distance;
  }
  return problem.limit;
}

}  // namespace

void run(const Spec& spec, const ScoresProblem& problem, const Target& target) {
  const Walk walk(spec, problem.line, problem.content, target);
  walk.for_tasks([&](int span, const HeadBlock& block) { write_span(problem, walk, span, block); });
  for (int head = 0; head < problem.content.q_heads; ++head) {
    float* row = problem.scores.row(head);
    std::fill(row + problem.line.visible().end, row + problem.line.num_keys,
              -std::numeric_limits<float>::infinity());
  }
}

void run(const Spec& spec, const BucketsProblem& problem, const Target& target) {
  const Walk walk(spec, problem.line, problem.content, target);
  const int heads = problem.content.q_heads;
  std::vector<Edges> edges(static_cast<size_t>(walk.spans.count) * heads);
  walk.for_tasks([&](int span, const HeadBlock& block) {
    reduce_span(problem, walk, span, block, moments_loops(target.simd), &edges[span * heads]);
  });
  join_edges(problem, walk.spans, edges);
  for_ranges(target, problem.buckets, kBytesPerBucket, [&](int64_t begin, int64_t end) {
    describe_buckets(problem, {begin, end});
  });
}

void run(const Spec& spec, const FirstNegativeProblem& problem, const Target& target) {
  const auto scorer = fixed_scorer(target.simd, spec, problem.content, 0);
  const int64_t length = scorer->shape.segment;
  std::atomic<int64_t> nearest = problem.limit;
  // Each wave doubles the distance covered, so threads never work far past a near answer.
  for (int64_t done = 0; done * length < nearest; done = 2 * done + 1) {
    const int64_t segments = std::min(done + 1, ceil_div(problem.limit, length) - done);
    for_ranges(target, segments, length * scorer->shape.bytes_per_key, [&](int64_t begin, int64_t end) {
      for (int64_t segment = done + begin; segment < done + end && segment * length < nearest; ++segment) {
        const int64_t found = search_segment(spec, problem, *scorer, segment * length);
        int64_t known = nearest;
        while (found < known && !nearest.compare_exchange_weak(known, found)) {
        }
      }
    });
  }
  *problem.distance = nearest < problem.limit ? nearest.load() : -1;
}

}  // namespace ropekit::detail::simd
