#include "host/reference/steps.hpp"

#include <algorithm>
#include <cmath>

namespace ropekit::detail::reference {
namespace {

int64_t wrapped_sum(uint64_t a, uint64_t b) { return static_cast<int64_t>(a + b); }

}  // namespace

Head load_head(const char* data, DType dtype, int size) {
  Head head(size);
  for (int i = 0; i < size; ++i) head[i] = load(data, dtype, i);
  return head;
}

std::vector<Head> load_heads(const Heads& view, DType dtype, const Operand& operand, int64_t batch,
                             int64_t seq) {
  std::vector<Head> heads(operand.heads);
  for (int h = 0; h < operand.heads; ++h) heads[h] = load_head(view.at(batch, seq, h), dtype, operand.dim);
  return heads;
}

std::vector<Position> positions_of(const ropekit_rope& rope, const RotateProblem& problem, int64_t batch,
                                   int64_t seq) {
  const PositionSource& source = problem.positions;
  int64_t sequence = batch;
  int64_t index = problem.takes_deltas() ? 0 : seq;
  if (source.cu_seqlens.given()) {
    while (source.cu_seqlens[sequence + 1] <= seq) ++sequence;
    index = seq - source.cu_seqlens[sequence];
  }
  if (source.offsets.given()) index = wrapped_sum(index, source.offsets[sequence]);
  std::vector<Position> positions;
  for (const int axis : rope.pair_axis) {
    Real whole = 0, fraction = 0;
    if (source.ids.fractional) {
      fraction = std::modf(
          load(source.ids.entry(axis, batch, seq), source.ids.wide ? DType::f64 : DType::f32), &whole);
      index = static_cast<int64_t>(whole);
    } else if (source.ids.given()) {
      index = source.ids.at(axis, batch, seq);
    }
    positions.push_back({wrapped_sum(source.start, index), fraction});
  }
  return positions;
}

Factors::Factors(const ropekit_rope& rope, const RotateProblem& problem,
                 const std::vector<Position>& positions)
    : of_head_(problem.table.per_head() ? std::max(problem.q.heads, problem.k.heads) : 1) {
  const AngleTable& table = problem.table;
  for (int head = 0; head < std::ssize(of_head_); ++head) {
    for (int i = 0; i < rope.spec.pairs; ++i) {
      const auto [whole, fraction] = positions[i];
      Complex factor;
      if (table.given()) {
        factor = {load(table.cos.at(whole, head, i), table.dtype),
                  load(table.sin.at(whole, head, i), table.dtype)};
      } else {
        factor = turn(whole, rope.inv_freq[i]) * Real{problem.takes_deltas() ? 1 : rope.attention_factor};
        if (const ropekit_rope* to = problem.converts_to)
          factor = turn(whole, to->inv_freq[i]) * Real{to->attention_factor} / factor;
        if (fraction != 0) factor *= std::polar(Real{1}, fraction * rope.inv_freq[i]);
      }
      of_head_[head].push_back(problem.inverse ? std::conj(factor) : factor);
    }
  }
}

void rotate(Head& head, const Spec& spec, const std::vector<Complex>& factors, int first_channel) {
  const int offset = spec.rotary_offset - first_channel;
  for (int i = 0; i < spec.pairs; ++i) {
    Real& first = head[offset + (spec.interleaved ? 2 * i : i)];
    Real& second = head[offset + (spec.interleaved ? 2 * i + 1 : i + spec.pairs)];
    const Real x = first, y = second, c = factors[i].real(), s = factors[i].imag();
    first = x * c - y * s;
    second = x * s + y * c;
  }
}

std::vector<Statistics> statistics_of(const std::vector<Head>& heads, const Norm& norm) {
  const auto of = [&norm](const Head& values) {
    const auto count = static_cast<Real>(values.size());
    Real mean = 0, squares = 0;
    for (const Real x : values) mean += norm.centered ? x / count : 0;
    for (const Real x : values) squares += (x - mean) * (x - mean);
    return Statistics{mean, std::sqrt(squares / count + norm.eps)};
  };
  std::vector<Statistics> statistics(heads.size());
  if (norm.across_heads) {
    Head all;
    for (const Head& head : heads) all.insert(all.end(), head.begin(), head.end());
    std::ranges::fill(statistics, of(all));
  } else {
    std::ranges::transform(heads, statistics.begin(), of);
  }
  return statistics;
}

size_t weight_index(const Operand& operand, size_t head, size_t channel) {
  return operand.norm.across_heads ? head * operand.dim + channel : channel;
}

Real gain_at(const Norm& norm, DType dtype, size_t index) {
  const Real weight =
      norm.weight != nullptr ? load(norm.weight, norm.f32_weight ? DType::f32 : dtype, index) : 0;
  return norm.weight_offset + weight;
}

}  // namespace ropekit::detail::reference
