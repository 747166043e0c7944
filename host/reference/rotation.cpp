#include "host/reference/rotation.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <vector>

#include "host/reference/number.hpp"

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

// Stores a head as `x / scale`. If `token_scale` is not null, the scale is worked out and stored there.
void store_head(const Head& head, const Output& to, char* data, int index, char* token_scale) {
  Real scale = to.scale_of(index);
  if (token_scale != nullptr) {
    Real largest = 0;
    for (const Real x : head) largest = std::max(largest, std::abs(x));
    const bool finite =
        std::ranges::all_of(head, [](Real x) { return std::isfinite(static_cast<float>(x)); });
    const Real limit = to.dtype == DType::i8 ? 127 : 448;
    store(token_scale, DType::f32, 0, finite ? std::max(largest / limit, Real{1e-6F}) : NAN);
    scale = load(token_scale, DType::f32);
    if (!finite) return static_cast<void>(std::memset(data, 0, head.size()));
  }
  for (int i = 0; i < std::ssize(head); ++i) store(data, to.dtype, i, head[i] / scale);
}

// Stores the codes that a shift has rotated so that they fill their range, with a scale that keeps their
// length.
void store_shifted_codes(const Head& codes, DType dtype, char* data, char* token_scale) {
  if (!std::ranges::all_of(codes, [](Real x) { return std::isfinite(x); })) {
    store(token_scale, DType::f32, 0, NAN);
    return static_cast<void>(std::memset(data, 0, codes.size()));
  }
  Real largest = 0;
  for (const Real x : codes) largest = std::max(largest, std::abs(x));
  if (largest == 0) return;
  Real old_squares = 0, new_squares = 0;
  for (int i = 0; i < std::ssize(codes); ++i) {
    store(data, dtype, i, codes[i] / largest * (dtype == DType::i8 ? 127 : 448));
    old_squares += codes[i] * codes[i];
    new_squares += load(data, dtype, i) * load(data, dtype, i);
  }
  store(token_scale, DType::f32, 0, load(token_scale, DType::f32) * std::sqrt(old_squares / new_squares));
}

char* token_scale_at(const Operand& operand, int64_t block, int64_t row, int head) {
  return operand.token_scales.data != nullptr ? operand.token_scales.at(block, row, head) : nullptr;
}

// Writes the operand's output, and returns its heads unrounded.
std::vector<Head> transform(const Spec& spec, const RotateProblem& problem, const Operand& operand,
                            const Factors& factors, int64_t batch, int64_t seq) {
  const NormOrder order = operand.norm.order;
  std::vector<Head> heads = load_heads(operand.in, problem.dtype, operand, batch, seq);
  if (order == NormOrder::before_rotation) normalize(heads, operand, problem.dtype);
  for (int h = 0; h < operand.heads; ++h) rotate(heads[h], spec, factors[h]);
  if (order == NormOrder::after_rotation) normalize(heads, operand, problem.dtype);

  for (int h = 0; h < operand.heads; ++h) {
    char* out = operand.out.at(batch, seq, h);
    if (problem.shifts() && operand.token_scales.data != nullptr) {
      store_shifted_codes(heads[h], problem.dtype, out, operand.token_scales.at(batch, seq, h));
      continue;
    }
    if (order != NormOrder::none || operand.out.dtype != problem.dtype) {
      store_head(heads[h], operand.out, out, h, nullptr);
      continue;
    }
    std::memmove(out, operand.in.at(batch, seq, h),
                 heads[h].size() * size_of(problem.dtype));  // Plain channels keep their bits.
    for (int i = spec.rotary_offset; i < spec.rotary_offset + 2 * spec.pairs; ++i)
      store(out, problem.dtype, i, heads[h][i]);
  }
  return heads;
}

void run_token(const ropekit_rope& rope, const RotateProblem& problem, int64_t token) {
  int64_t batch = token / problem.seq;
  int64_t seq = token % problem.seq;
  const std::vector<Position> positions = positions_of(rope, problem, batch, seq);
  if (problem.shifts() && std::ranges::count(positions, Position{}) == rope.spec.pairs) return;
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
    const std::vector<Head> heads = operand == &problem.v
                                        ? load_heads(operand->in, problem.dtype, *operand, batch, seq)
                                        : transform(rope.spec, problem, *operand, factors, batch, seq);
    if (slot < 0 || operand->cache.data == nullptr) continue;
    for (int h = 0; h < operand->heads; ++h) {
      store_head(heads[h], operand->cache, operand->cache.at(block, row, h), h,
                 token_scale_at(*operand, block, row, h));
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
