#include "host/simd/rotate/rotator.hpp"

#include <hwy/cache_control.h>

#include <cstring>

#include "host/simd/target.hpp"

namespace ropekit::detail::simd {
namespace {

constexpr int64_t kPrefetchBytes = 8192;  // Several times memory's latency, at one core's bandwidth.

// Says whether the input is too large to be in a cache.
bool comes_from_memory(const RotateProblem& problem) {
  constexpr int64_t kCachedBytes = int64_t{32} << 20;
  return problem.tokens() * token_bytes(problem) > kCachedBytes;
}

// A plain store first reads its line, which is a third of the traffic. That buys nothing if the output is too
// large to stay in a cache, and the call does not read it either. Every block must then fill whole lines.
bool may_stream(const Spec& spec, const RotateProblem& problem) {
  return comes_from_memory(problem) && !problem.caches() && 2 * spec.pairs == spec.head_dim &&
         spec.pairs % 32 == 0;
}

}  // namespace

Spec spec_of_part(const Spec& spec, const Operand& keys) {
  Spec part = spec;
  part.head_dim = keys.dim;
  part.rotary_offset -= keys.first_channel;
  return part;
}

int64_t token_bytes(const RotateProblem& problem) {
  const auto channels = [](const Operand& operand) { return int64_t{operand.heads} * operand.dim; };
  return (channels(problem.q) + channels(problem.k) + channels(problem.v)) * size_of(problem.dtype);
}

Rotator::Rotator(const Spec& spec, const RotateProblem& problem, ropekit_simd simd)
    : spec_(spec),
      problem_(problem),
      loops_(rotation_loops(simd, problem.dtype, spec)),
      gain_(problem.gain(spec.attention_factor)),
      tokens_ahead_(lesser(ceil_div(kPrefetchBytes, token_bytes(problem)), problem.seq - 1)),
      prefetch_into_(comes_from_memory(problem) && prefers_l2_prefetch() ? Into::l2 : Into::l1),
      may_stream_(may_stream(spec, problem)) {
  if (problem.table.given()) table_loops_ = element_loops(simd, problem.table.dtype);
}

Rotator::~Rotator() {
  if (may_stream_) hwy::FlushStream();
}

Position Rotator::locate_fractional(int64_t batch, int64_t seq) const {
  Position position{};
  for (int axis = 0; axis < spec_.axes; ++axis) {
    FixedPosition fixed{};
    find_position_on(axis < problem_.positions.axes ? axis : 0, problem_, batch, seq, fixed);
    position.whole.axis[axis] = fixed.whole;
    position.fraction[axis] = fixed.fraction;
  }
  return position;
}

void Rotator::write_angles(const Position& position, int head, float* angles) const {
  if (problem_.table.given()) return read_table(position.whole, head, angles);
  if (problem_.positions.ids.fractional) return write_fractional_angles(position, angles);
  loops_.angles(spec_, position.whole, problem_.positions.axes, gain_, angles);
}

void Rotator::write_fractional_angles(const Position& position, float* angles) const {
  alignas(64) uint32_t phases[kMaxPairs];
  for (int i = 0; i < spec_.pairs; ++i) {
    const int axis = spec_.axis[i];
    phases[i] =
        phase_of({position.whole.axis[axis], position.fraction[axis]}, spec_.step[i], spec_.whole_turns[i]);
  }
  loops_.angles_of_phases(phases, spec_.pairs, gain_, angles);
}

// Each stretch of pairs on one axis comes from one row.
void Rotator::read_table(const TokenPosition& position, int head, float* angles) const {
  const AngleTable& table = problem_.table;
  const int pairs = spec_.pairs;
  // Most often the next tokens take the next rows, in which entries lie together or are each held twice.
  for (const TableHalf* half : {&table.cos, &table.sin}) {
    const auto bytes = static_cast<int>(lesser<int64_t>(half->pair_stride, 2 * sizeof(float)) * pairs);
    prefetch(half->at(position.axis[0], head, 0), 2 * half->row_stride, bytes);
  }
  for (int first = 0, end = 0; first < pairs; first = end) {
    end = problem_.positions.axes == 1 ? pairs : first + 1;
    while (end < pairs && spec_.axis[end] == spec_.axis[first]) ++end;
    const int64_t row = position.axis[spec_.axis[first]];
    table_loops_.widen(table.cos.at(row, head, first), table.cos.pair_stride, angles + first, end - first,
                       gain_.cos);
    table_loops_.widen(table.sin.at(row, head, first), table.sin.pair_stride, angles + pairs + first,
                       end - first, gain_.sin);
  }
}

int Rotator::write_arranged_angles(int64_t batch, int64_t seq, int count, float* arranged) const {
  const PositionSource& source = problem_.positions;
  const bool one_integer = source.axes == 1 && !source.ids.fractional && !problem_.table.given();
  int64_t positions[kMostTileTokens];
  int rows = 0;
  for (; rows < count; ++rows, ++(problem_.seq == 1 ? batch : seq)) {
    const Position position = locate(batch, seq);
    if (problem_.takes_deltas() && position.whole.is_zero()) break;
    positions[rows] = position.whole.axis[0];
    if (one_integer) continue;
    alignas(64) float angles[ROPEKIT_MAX_ROTARY_DIM];
    write_angles(position, 0, angles);
    arrange(angles, arranged + rows * arranged_size());
  }
  if (one_integer) loops_.arranged_angles(spec_, std::span(positions, rows), gain_, arranged);
  return rows;
}

int64_t Rotator::bytes_ahead(const Operand& operand, const Heads& view) const {
  if (problem_.operation == Operation::shift_slots) return 0;
  // With one token in each sequence, as in decoding, the next token is the next sequence's.
  if (tokens_ahead_ == 0) return view.batch_stride;
  // A norm reads many heads before it writes the first, so it needs them a token sooner.
  if (operand.norm.order != NormOrder::none) return (tokens_ahead_ + 1) * view.seq_stride;
  const bool dense = view.seq_stride == int64_t{operand.heads} * spec_.head_dim * size_of(problem_.dtype);
  return dense ? kPrefetchBytes : tokens_ahead_ * view.seq_stride;
}

bool Rotator::streams(const Operand& operand) const {
  const Heads& out = operand.out;
  const auto start = static_cast<int64_t>(reinterpret_cast<uintptr_t>(out.data));
  return may_stream_ && out.data != operand.in.data &&
         (start | out.batch_stride | out.seq_stride | out.head_stride) % 64 == 0;
}

HeadRun Rotator::heads_of_token(const Operand& operand, int64_t batch, int64_t seq,
                                const float* angles) const {
  return {operand.in.at(batch, seq),
          operand.out.at(batch, seq),
          operand.in.head_stride,
          operand.out.head_stride,
          bytes_ahead(operand, operand.in),
          bytes_ahead(operand, operand.out),
          prefetch_into_,
          angles,
          0,
          operand.heads,
          streams(operand)};
}

void Rotator::rotate(const HeadRun& run, const Rounds& rounds) const {
  loops_.rotate(spec_, run, rounds);
  if (run.in == run.out || 2 * spec_.pairs == spec_.head_dim) return;
  const int size = size_of(problem_.dtype);
  const int end = (spec_.rotary_offset + 2 * spec_.pairs) * size;
  for (int round = 0; round < rounds.count; ++round) {
    for (int head = 0; head < run.count; ++head) {
      const char* in = run.in + round * rounds.in_step + head * run.in_step;
      char* out = run.out + round * rounds.out_step + head * run.out_step;
      std::memcpy(out, in, spec_.rotary_offset * size);
      std::memcpy(out + end, in + end, spec_.head_dim * size - end);
    }
  }
}

}  // namespace ropekit::detail::simd
