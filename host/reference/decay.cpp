#include "host/reference/decay.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numeric>
#include <vector>

#include "host/reference/number.hpp"
#include "host/reference/rotation.hpp"

namespace ropekit::detail::reference {
namespace {

class Scorer {
 public:
  Scorer(const ropekit_rope& rope, const Content& content, int64_t query, const Cancellation& cancellation)
      : rope_(rope), content_(content), cancellation_(cancellation) {
    const std::vector<Complex> factors = factors_at(query);
    for (int head = 0; head < content.q_heads; ++head)
      queries_.push_back(rotated(content.query(head), factors));
  }

  // Each query head's score of key n.
  std::vector<Real> operator()(int64_t n) const {
    cancellation_.throw_if_requested();
    const std::vector<Complex> factors = content_.rotated ? std::vector<Complex>() : factors_at(n);
    std::vector<Real> scores;
    for (int kv_head = 0; kv_head < content_.kv_heads; ++kv_head) {
      const Head key = rotated(content_.key(n, kv_head), factors);
      for (int member = 0; member < content_.group(); ++member) {
        const Head& query = queries_[scores.size()];
        scores.push_back(content_.scale * std::inner_product(key.begin(), key.end(), query.begin(), Real{0}));
      }
    }
    return scores;
  }

 private:
  [[nodiscard]] std::vector<Complex> factors_at(int64_t position) const {
    std::vector<Complex> factors;
    factors.reserve(rope_.inv_freq.size());
    for (const double f : rope_.inv_freq) factors.push_back(turn(position, f) * Real{rope_.attention_factor});
    return factors;
  }

  // A null head is all ones.
  [[nodiscard]] Head rotated(const char* data, const std::vector<Complex>& factors) const {
    const Spec& spec = rope_.spec;
    Head head(spec.head_dim, 1);
    for (int i = 0; data != nullptr && i < spec.head_dim; ++i) head[i] = load(data, content_.dtype, i);
    if (!factors.empty()) rotate(head, spec, factors);
    return head;
  }

  const ropekit_rope& rope_;
  Content content_;
  const Cancellation& cancellation_;
  std::vector<Head> queries_;
};

bool masked(const KeyLine& line, int64_t n) { return line.causal && n > line.query; }

void write(const Rows& rows, int head, int64_t index, Real value) {
  if (rows.data != nullptr) store(rows.data + head * rows.head_stride, rows.dtype, index, value);
}

class Tally {
 public:
  void add(Real score) {
    ++count_;
    sum_ += score;
    sum_abs_ += std::abs(score);
    sum_squares_ += score * score;
    if (std::isnan(score) || std::abs(score) > max_abs_) max_abs_ = std::abs(score);
  }

  [[nodiscard]] int64_t count() const { return count_; }

  [[nodiscard]] std::array<Real, kStatistics> statistics() const {
    constexpr Real kNan = std::numeric_limits<Real>::quiet_NaN();
    if (count_ == 0) return {kNan, kNan, kNan, kNan};
    return {sum_ / count_, sum_abs_ / count_, std::sqrt(sum_squares_ / count_), max_abs_};
  }

 private:
  int64_t count_ = 0;
  Real sum_ = 0;
  Real sum_abs_ = 0;
  Real sum_squares_ = 0;
  Real max_abs_ = 0;
};

// A score of NaN or +infinity makes every weight NaN.
std::vector<Real> softmax(std::vector<Real> scores) {
  const Real largest = *std::ranges::max_element(scores);
  for (Real& score : scores) score = std::exp(score - largest);
  const Real total = std::accumulate(scores.begin(), scores.end(), Real{0});
  for (Real& weight : scores) weight /= total;
  return scores;
}

// Each head's scores of the keys that one query can see, by distance.
std::vector<std::vector<Real>> scores_by_distance(const ropekit_rope& rope, const AttentionProblem& problem,
                                                  int64_t query, const Cancellation& cancellation) {
  Content content = problem.content;
  content.q = problem.q(query, 0);
  const Scorer score(rope, content, query, cancellation);
  std::vector<std::vector<Real>> rows(content.q_heads);
  for (int64_t distance = 0; distance <= query && distance < problem.window; ++distance) {
    const std::vector<Real> scores = score(query - distance);
    for (int head = 0; head < content.q_heads; ++head) rows[head].push_back(scores[head]);
  }
  return rows;
}

}  // namespace

void run(const ropekit_rope& rope, const ScoresProblem& problem, const Cancellation& cancellation) {
  const Scorer score(rope, problem.content, problem.line.query, cancellation);
  const std::vector<Real> hidden(problem.content.q_heads, -std::numeric_limits<Real>::infinity());
  for (int64_t n = 0; n < problem.line.num_keys; ++n) {
    const std::vector<Real> scores = masked(problem.line, n) ? hidden : score(n);
    for (int head = 0; head < problem.content.q_heads; ++head) write(problem.scores, head, n, scores[head]);
  }
}

void run(const ropekit_rope& rope, const BucketsProblem& problem, const Cancellation& cancellation) {
  const KeyLine& line = problem.line;
  const int heads = problem.content.q_heads;
  const Scorer score(rope, problem.content, line.query, cancellation);
  std::vector<Tally> tallies(problem.buckets * heads);
  for (int64_t n = 0; n < line.num_keys && !masked(line, n); ++n) {
    const int64_t bucket = std::abs(n - line.query) / problem.bucket_size;
    const std::vector<Real> scores = score(n);
    for (int head = 0; head < heads; ++head) tallies.at(bucket * heads + head).add(scores[head]);
  }
  for (int64_t bucket = 0; bucket < problem.buckets; ++bucket) {
    if (problem.start != nullptr) problem.start[bucket] = bucket * problem.bucket_size;
    if (problem.count != nullptr) problem.count[bucket] = tallies[bucket * heads].count();
    for (int head = 0; head < heads; ++head) {
      const auto values = tallies[bucket * heads + head].statistics();
      for (int i = 0; i < kStatistics; ++i) write(problem.statistic[i], head, bucket, values[i]);
    }
  }
}

void run(const ropekit_rope& rope, const FirstNegativeProblem& problem, const Cancellation& cancellation) {
  const Scorer score(rope, problem.content, 0, cancellation);
  int64_t distance = 0;
  while (distance < problem.limit && score(distance)[0] >= 0) ++distance;
  *problem.distance = distance < problem.limit ? distance : -1;
}

void run(const ropekit_rope& rope, const AttentionProblem& problem, const Cancellation& cancellation) {
  const int heads = problem.content.q_heads;
  std::vector<std::vector<Real>> mass(heads, std::vector<Real>(problem.buckets));
  std::vector<Real> sink(heads);
  for (int64_t i = 0; i < problem.query_count; ++i) {
    const int64_t query = problem.query(i);
    const auto scores = scores_by_distance(rope, problem, query, cancellation);
    for (int head = 0; head < heads; ++head) {
      const std::vector<Real> weights = softmax(scores[head]);
      for (int64_t distance = 0, bucket = 0; distance < std::ssize(weights); ++distance) {
        if (bucket + 1 < problem.buckets && distance == problem.edges[bucket + 1]) ++bucket;
        (query - distance < problem.sinks ? sink[head] : mass[head][bucket]) += weights[distance];
      }
    }
  }
  for (int head = 0; head < heads; ++head) {
    // One query without a softmax leaves its head without a mean.
    const bool spoiled = std::isnan(std::accumulate(mass[head].begin(), mass[head].end(), sink[head]));
    const Real count = spoiled ? std::numeric_limits<Real>::quiet_NaN() : problem.query_count;
    for (int64_t bucket = 0; bucket < problem.buckets; ++bucket)
      write(problem.mass, head, bucket, mass[head][bucket] / count);
    write(problem.sink, head, 0, sink[head] / count);
  }
}

double decay_bound(const ropekit_rope& rope, int64_t distance) {
  Complex partial_sum = 0;
  Real total = 0;
  for (const double frequency : rope.inv_freq) {
    partial_sum += turn(distance, frequency);
    total += std::abs(partial_sum);
  }
  return static_cast<double>(total / rope.spec.pairs);
}

}  // namespace ropekit::detail::reference
