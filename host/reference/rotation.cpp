#include "host/reference/rotation.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <vector>

#include "host/reference/codes.hpp"

namespace ropekit::detail::reference {
namespace {

int64_t sum(uint64_t a, uint64_t b) { return static_cast<int64_t>(a + b); }

void normalize(std::vector<Head>& heads, const Operand& operand, DType dtype) {
  const Norm& norm = operand.norm;
  const std::vector<Statistics> statistics = statistics_of(heads, norm);
  for (size_t h = 0; h < heads.size(); ++h) {
    for (int i = 0; i < operand.dim; ++i) {
      Real& x = heads[h][i];
      x = (x - statistics[h].mean) / statistics[h].rms * gain_at(norm, dtype, weight_index(operand, h, i));
      if (norm.bias != nullptr) x += load(norm.bias, norm.f32_bias ? DType::f32 : dtype, i);
    }
  }
}

// An operand's results for one token, unrounded.
std::vector<Head> transform(const Spec& spec, const RotateProblem& problem, const Operand& operand,
                            const Factors& factors, int64_t batch, int64_t seq) {
  std::vector<Head> heads(operand.heads);
  for (int h = 0; h < operand.heads; ++h) {
    heads[h] = problem.shifts() ? load_keys(operand, {batch, seq, h})
                                : load_head(operand.in.at(batch, seq, h), problem.dtype, operand.dim);
  }
  if (operand.norm.order == NormOrder::before_rotation) normalize(heads, operand, problem.dtype);
  for (int h = 0; &operand != &problem.v && h < operand.heads; ++h)
    rotate(heads[h], spec, factors[h], operand.first_channel);
  if (operand.norm.order == NormOrder::after_rotation) normalize(heads, operand, problem.dtype);
  for (int h = 0; &operand == &problem.q && problem.q_factor.data != nullptr && h < operand.heads; ++h) {
    for (Real& x : heads[h]) x *= load(problem.q_factor.at(batch, seq, h), DType::f32);
  }
  return heads;
}

void store_output(const Head& head, const Spec& spec, const RotateProblem& problem, const Operand& operand,
                  const HeadPlace& at) {
  const bool has_scales = operand.cache.data == nullptr && operand.token_scales.data != nullptr;
  if (has_scales && problem.shifts() && operand.groups.size == 0)
    return store_shifted_codes(head, operand, at);
  const bool has_factor = &operand == &problem.q && problem.q_factor.data != nullptr;
  if (has_scales || has_factor || operand.norm.order != NormOrder::none || operand.out.dtype != problem.dtype)
    return store_head(head, operand, operand.out, at);
  // Only the rotary channels have changed, and the others keep their bits.
  if (!operand.in_place()) {
    std::memcpy(operand.out.at(at.batch, at.seq, at.head), operand.in.at(at.batch, at.seq, at.head),
                head.size() * size_of(problem.dtype));
  }
  const int first = spec.rotary_offset - operand.first_channel;
  for (int i = first; i < first + 2 * spec.pairs; ++i) store_channel(head[i], operand, operand.out, at, i);
}

void run_token(const ropekit_rope& rope, const RotateProblem& problem, int64_t token) {
  int64_t batch = token / problem.seq;
  int64_t seq = token % problem.seq;
  const std::vector<Position> positions = positions_of(rope, problem, batch, seq);
  if (problem.takes_deltas() && std::ranges::count(positions, Position{}) == rope.spec.pairs) return;
  const int64_t slot = token < problem.paging.count ? problem.paging.slots[token] : -1;
  const int64_t block = slot < 0 ? 0 : slot / problem.paging.block_size;
  const int64_t row = slot < 0 ? 0 : slot % problem.paging.block_size;
  if (problem.operation == Operation::shift_slots) {
    if (slot < 0) return;
    batch = block;
    seq = row;
  }

  const Factors factors(rope, problem, positions);
  for (const Operand* operand : {&problem.q, &problem.k, &problem.v}) {
    const std::vector<Head> heads = transform(rope.spec, problem, *operand, factors, batch, seq);
    for (int h = 0; h < operand->heads; ++h) {
      if (operand->out.data != nullptr) store_output(heads[h], rope.spec, problem, *operand, {batch, seq, h});
      if (slot >= 0 && operand->cache.data != nullptr)
        store_head(heads[h], *operand, operand->cache, {block, row, h});
    }
  }
}

}  // namespace

void run(const ropekit_rope& rope, const RotateProblem& problem, const Cancellation& cancellation) {
  for (int64_t token = 0; token < problem.tokens(); ++token) {
    cancellation.throw_if_requested();
    run_token(rope, problem, token);
  }
}

void run(const ropekit_rope& rope, const TableProblem& problem, const Cancellation& cancellation) {
  const Table& table = problem.table;
  for (int64_t row = 0; row < table.rows; ++row) {
    cancellation.throw_if_requested();
    for (int i = 0; i < rope.spec.pairs; ++i) {
      const Complex factor = turn(sum(problem.start, row), rope.inv_freq[i]) * Real{rope.attention_factor};
      store(table.data + row * table.row_stride, table.dtype, i, factor.real());
      store(table.data + row * table.row_stride, table.dtype, rope.spec.pairs + i, factor.imag());
    }
  }
}

void run(const ropekit_rope& rope, const PermuteProblem& problem, const Cancellation& cancellation) {
  const Spec& spec = rope.spec;
  std::vector<uint64_t> head(spec.head_dim);
  for (int64_t line = 0; line < problem.line_count(); ++line) {
    cancellation.throw_if_requested();
    const char* in = problem.in.data;
    char* out = problem.out.data;
    for (int64_t axis = 0, rest = line; axis < ROPEKIT_MAX_RANK; rest /= problem.lines[axis++]) {
      in += rest % problem.lines[axis] * problem.in.line_strides[axis];
      out += rest % problem.lines[axis] * problem.out.line_strides[axis];
    }
    for (int i = 0; i < spec.head_dim; ++i) {
      const int from = i - spec.rotary_offset;
      const int to = problem.to_interleaved ? from % spec.pairs * 2 + from / spec.pairs
                                            : from % 2 * spec.pairs + from / 2;
      const bool rotary = from >= 0 && from < 2 * spec.pairs;
      std::memcpy(&head[rotary ? spec.rotary_offset + to : i], in + i * problem.in.channel_stride,
                  problem.element_size);
    }
    for (int i = 0; i < spec.head_dim; ++i) {
      std::memcpy(out + i * problem.out.channel_stride, &head[i], problem.element_size);
    }
  }
}

}  // namespace ropekit::detail::reference
