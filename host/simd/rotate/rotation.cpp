#include "host/simd/rotate/rotation.hpp"

#include <cstdlib>
#include <utility>

#include "host/simd/rotate/encoder.hpp"
#include "host/simd/rotate/rotator.hpp"
#include "host/simd/threads.hpp"

namespace ropekit::detail::simd {
namespace {

constexpr int kTileFloats = 4096;  // The angles of a tile of tokens take half of an L1 cache.

// The walks below are not inlined, so that one's buffers do not add to the stack of the others.

// Calls `body(batch, seq, angles)` for each token that is to be turned.
template <class Body>
void for_tokens(const Rotator& rotator, const RotateProblem& problem, int64_t begin, int64_t end,
                const Body& body) {
  alignas(64) float angles[2 * ROPEKIT_MAX_ROTARY_DIM];
  for (int64_t token = begin; token < end; ++token) {
    int64_t batch = problem.batch == 1 ? 0 : token / problem.seq;
    int64_t seq = token - batch * problem.seq;
    if (rotator.write_arranged_angles(batch, seq, 1, angles) == 0) continue;
    if (problem.operation == Operation::shift_slots) {
      const int64_t slot = problem.paging.slots[token];
      if (slot < 0) continue;
      batch = slot / problem.paging.block_size;
      seq = slot % problem.paging.block_size;
    }
    body(batch, seq, angles);
  }
}

[[gnu::noinline]] void shift_slots(const Rotator& rotator, const RotateProblem& problem, int64_t begin,
                                   int64_t end) {
  for_tokens(rotator, problem, begin, end, [&](int64_t batch, int64_t seq, const float* angles) {
    rotator.rotate(rotator.heads_of_token(problem.k, batch, seq, angles));
  });
}

// Keys with scales of their own, or whose channels lie apart, are widened, turned as f32, and encoded again.
[[gnu::noinline]] void shift_encoded(const Spec& spec, const RotateProblem& problem, ropekit_simd simd,
                                     int64_t begin, int64_t end) {
  RotateProblem widened = problem;
  widened.dtype = DType::f32;
  const Rotator rotator(spec, widened, simd);
  const Operand& k = problem.k;
  const Encoder encoder(simd, DType::f32, k, k.out);
  alignas(64) float values[ROPEKIT_MAX_HEAD_DIM];
  char* bytes = reinterpret_cast<char*>(values);
  const int64_t step = k.dim * int64_t{sizeof(float)};
  const int most = ROPEKIT_MAX_HEAD_DIM / k.dim;
  for_tokens(rotator, problem, begin, end, [&](int64_t batch, int64_t seq, const float* angles) {
    for (int first = 0; first < k.heads; first += most) {
      const int count = lesser(most, k.heads - first);
      for (int i = 0; i < count; ++i) encoder.load(values + i * k.dim, batch, seq, first + i);
      rotator.rotate({bytes, bytes, step, step, 0, 0, Into::l1, angles, 0, count});
      for (int i = 0; i < count; ++i) encoder.store_shifted(values + i * k.dim, batch, seq, first + i);
    }
  });
}

// In layouts such as BHSD, a token's heads lie far apart.
bool is_head_major(const RotateProblem& problem, const Operand& operand) {
  return problem.seq > 1 && std::abs(operand.out.head_stride) > std::abs(operand.out.seq_stride);
}

// Some consecutive tokens of one sequence, or of a batch whose sequences have one token each.
struct Tile {
  int64_t batch;
  int64_t seq;
  int tokens;
};

// Its heads are walked in the order in which they lie.
void rotate_tile(const Rotator& rotator, const RotateProblem& problem, const Tile& tile,
                 const float* angles) {
  const auto token_step = [&](const Heads& view) {
    return problem.seq == 1 ? view.batch_stride : view.seq_stride;
  };
  for (const Operand* operand : {&problem.q, &problem.k}) {
    if (operand->heads == 0) continue;
    HeadRun run = rotator.heads_of_token(*operand, tile.batch, tile.seq, angles);
    Rounds rounds{tile.tokens, rotator.arranged_size(), token_step(operand->in), token_step(operand->out)};
    if (is_head_major(problem, *operand)) {
      run.in_ahead = run.in_step;
      run.out_ahead = run.out_step;
      std::swap(run.count, rounds.count);
      std::swap(run.angle_step, rounds.angle_step);
      std::swap(run.in_step, rounds.in_step);
      std::swap(run.out_step, rounds.out_step);
    }
    rotator.rotate(run, rounds);
  }
}

[[gnu::noinline]] void by_tile(const Rotator& rotator, const RotateProblem& problem, int64_t begin,
                               int64_t end) {
  alignas(64) float angles[kTileFloats];
  const int64_t most = lesser(kMostTileTokens, kTileFloats / rotator.arranged_size());
  for (int64_t token = begin; token < end;) {
    const int64_t batch = problem.batch == 1 ? 0 : token / problem.seq, seq = token - batch * problem.seq;
    const int64_t room = problem.seq == 1 ? end - token : lesser(end - token, problem.seq - seq);
    const int count = rotator.write_arranged_angles(batch, seq, static_cast<int>(lesser(room, most)), angles);
    if (count != 0) rotate_tile(rotator, problem, {batch, seq, count}, angles);
    token += greater(count, 1);  // A tile ends before a key that stays put, which the next round skips.
  }
}

bool only_rotates(const RotateProblem& problem) {
  const auto converts = [&](const Operand& operand) {
    return operand.heads != 0 && operand.out.dtype != problem.dtype;
  };
  return !problem.caches() && !problem.normalizes() && !problem.table.per_head() && !converts(problem.q) &&
         !converts(problem.k);
}

void only_rotate(const Spec& spec, const RotateProblem& problem, ropekit_simd simd, int64_t begin,
                 int64_t end) {
  if (problem.k.token_scales.data != nullptr || problem.k.channel_stride != 0)
    return shift_encoded(spec, problem, simd, begin, end);
  const Rotator rotator(spec, problem, simd);
  if (problem.operation == Operation::shift_slots) return shift_slots(rotator, problem, begin, end);
  by_tile(rotator, problem, begin, end);
}

[[gnu::noinline]] void shift_part(const Spec& spec, const RotateProblem& problem, ropekit_simd simd,
                                  int64_t begin, int64_t end) {
  only_rotate(spec_of_part(spec, problem.k), problem, simd, begin, end);
}

}  // namespace

void run(const Spec& spec, const RotateProblem& problem, const Target& target) {
  const auto walk = !only_rotates(problem)                               ? run_fused
                    : problem.shifts() && problem.k.dim != spec.head_dim ? shift_part
                                                                         : only_rotate;
  for_ranges(target, problem.tokens(), token_bytes(problem),
             [&](int64_t begin, int64_t end) { walk(spec, problem, target.simd, begin, end); });
}

void run(const Spec& spec, const TableProblem& problem, const Target& target) {
  const Table& table = problem.table;
  const auto write_angles = rotation_loops(target.simd, table.dtype, spec).angles;
  const auto narrow = element_loops(target.simd, table.dtype).narrow;
  for_ranges(target, table.rows, 2 * spec.pairs * sizeof(float), [&](int64_t begin, int64_t end) {
    alignas(64) float angles[ROPEKIT_MAX_ROTARY_DIM];
    for (int64_t row = begin; row < end; ++row) {
      const int64_t at = wrapping_add(problem.start, row);
      write_angles(spec, {{at, at, at, at}}, 1, {spec.attention_factor, spec.attention_factor}, angles);
      narrow(angles, table.data + row * table.row_stride, 2 * spec.pairs);
    }
  });
}

}  // namespace ropekit::detail::simd
