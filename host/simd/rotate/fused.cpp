// The norm, the rotation and the cache write, one token at a time, so that each head is fetched once.
#include <cstring>
#include <optional>

#include "host/simd/prefetch.hpp"
#include "host/simd/rotate/encoder.hpp"
#include "host/simd/rotate/operand_norm.hpp"
#include "host/simd/rotate/rotator.hpp"

namespace ropekit::detail::simd {
namespace {

// A step's room holds Q's weights, then K's, and then the angles as a plain rotation reads them. The usual
// one fits any norm of each head, and Wan's two across heads. A wider norm gets a step of its own, with more
// room.
constexpr int kUsualRoom = 11 << 10;
static_assert(kUsualRoom >= 2 * ROPEKIT_MAX_HEAD_DIM + 2 * ROPEKIT_MAX_ROTARY_DIM);

bool fits_usual_room(const RotateProblem& problem) {
  return OperandNorm::floats_for(problem.q) + OperandNorm::floats_for(problem.k) +
             2 * ROPEKIT_MAX_ROTARY_DIM <=
         kUsualRoom;
}

class FusedStep {
 public:
  FusedStep(const Spec& spec, const RotateProblem& problem, ropekit_simd simd, float* room)
      : free_room_(room),
        spec_(spec),
        problem_(problem),
        rotator_(spec, problem, simd),
        widen_(element_loops(simd, DType::f32).widen) {
    prepare(q_, simd);
    prepare(k_, simd);
    const Operand& v = problem.v;
    if (Encoder::is_needed(problem.dtype, v, v.cache)) v_cache_.emplace(simd, problem.dtype, v, v.cache);
  }

  void run(int64_t index) {
    const int64_t batch = problem_.batch == 1 ? 0 : index / problem_.seq;
    const int64_t seq = index - batch * problem_.seq;
    const Token token{batch, seq, rotator_.locate(batch, seq), row_of(index), row_of(index + 1)};
    if (!problem_.table.per_head()) prepare_angles(token.position, 0);
    if (problem_.q.heads != 0) transform(q_, token);
    if (problem_.k.heads != 0) transform(k_, token);
    if (token.row.block < 0) return;
    if (problem_.k.out.data != nullptr && !k_.cache) copy_to_cache(problem_.k, problem_.k.out, token, 0);
    const Operand& v = problem_.v;
    if (v.heads == 0) return;
    if (!v_cache_) return copy_to_cache(v, v.in, token, v.in.seq_stride);
    for (int head = 0; head < v.heads; ++head) {
      const char* from = v.in.at(batch, seq, head);
      prefetch(from, v.in.seq_stride, v.dim * size_of(problem_.dtype));
      prefetch_cache(v, token.next, head);
      v_cache_->store(from, token.row.block, token.row.index, head);
    }
  }

 private:
  // A place in the cache. Padding has a negative block.
  struct Row {
    int64_t block;
    int64_t index;
  };

  struct Token {
    int64_t batch;
    int64_t seq;
    Position position;
    Row row;
    Row next;  // The next token's, to prefetch.
  };

  // What is done to Q, or to K.
  struct Stage {
    const Operand& operand;
    Heads factors;
    // Each of these is there if results must be kept as f32 on their way to that place.
    std::optional<Encoder> out{};
    std::optional<Encoder> cache{};
    std::optional<OperandNorm> norm{};  // It is absent if the plain rotation does everything.

    [[nodiscard]] bool only_rotates() const {
      return operand.heads != 0 && operand.norm.order == NormOrder::none && !out;
    }
  };

  void prepare(Stage& stage, ropekit_simd simd) {
    const Operand& operand = stage.operand;
    if (operand.heads == 0) return;
    if (stage.factors.data != nullptr || Encoder::is_needed(problem_.dtype, operand, operand.out))
      stage.out.emplace(simd, DType::f32, operand, operand.out);
    if (Encoder::is_needed(problem_.dtype, operand, operand.cache))
      stage.cache.emplace(simd, DType::f32, operand, operand.cache);
    if (stage.only_rotates() && !stage.cache) return;
    stage.norm.emplace(spec_, operand, problem_.dtype, simd, free_room_);
    free_room_ += OperandNorm::floats_for(operand);
  }

  [[nodiscard]] Row row_of(int64_t token) const {
    const Paging& paging = problem_.paging;
    const int64_t slot = token < paging.count ? paging.slots[token] : -1;
    return slot < 0 ? Row{-1, 0} : Row{slot / paging.block_size, slot % paging.block_size};
  }

  void prepare_angles(const Position& position, int head) {
    rotator_.write_angles(position, head, angles_);
    if (q_.only_rotates() || k_.only_rotates()) rotator_.arrange(angles_, free_room_);
  }

  // Codes are rounded from the f32 results, and not from the operand's own output.
  void transform(Stage& stage, const Token& token) {
    const Operand& operand = stage.operand;
    HeadRun heads = rotator_.heads_of_token(operand, token.batch, token.seq, angles_);
    const bool has_output = operand.out.data != nullptr, caches_codes = stage.cache && token.row.block >= 0;
    if (!has_output) {
      if (token.row.block < 0) return;
      heads.out = operand.cache.at(token.row.block, token.row.index);
      heads.out_step = operand.cache.head_stride;
      heads.out_ahead =
          token.next.block < 0 ? 0 : operand.cache.at(token.next.block, token.next.index) - heads.out;
    }
    const Stores stores = stage.out       ? Stores::unrounded
                          : !caches_codes ? Stores::output
                          : has_output    ? Stores::output_and_unrounded
                                          : Stores::unrounded;
    const bool per_head = problem_.table.per_head();
    const int most = per_head                   ? 1
                     : stores == Stores::output ? heads.count
                                                : ROPEKIT_MAX_HEAD_DIM / spec_.head_dim;
    if (stage.norm) stage.norm->start_token(heads);
    for (int first = 0; first < heads.count; first += most) {
      HeadRun part = heads.part(first, most);
      if (per_head) prepare_angles(token.position, first);
      if (stage.only_rotates() && !caches_codes) {
        part.angles = free_room_;
        rotator_.rotate(part);
      } else if (stage.norm) {
        stage.norm->apply(part, first, stores, unrounded_);
      }
      for (int i = 0; stores != Stores::output && i < part.count; ++i)
        encode(stage, token, first + i, unrounded_ + i * spec_.head_dim);
    }
  }

  void encode(const Stage& stage, const Token& token, int head, float* values) const {
    if (stage.factors.data != nullptr) {
      const float factor = *reinterpret_cast<const float*>(stage.factors.at(token.batch, token.seq, head));
      widen_(values, sizeof(float), values, spec_.head_dim, factor);
    }
    if (stage.out) stage.out->store(values, token.batch, token.seq, head);
    if (!stage.cache) return;
    prefetch_cache(stage.operand, token.next, head);
    stage.cache->store(values, token.row.block, token.row.index, head);
  }

  static void prefetch_cache(const Operand& operand, Row row, int head, int count = 1) {
    if (row.block < 0 || operand.channel_stride != 0) return;
    prefetch(operand.cache.at(row.block, row.index, head), 0,
             bytes_of(count * operand.dim, operand.cache.dtype));
  }

  // Heads that follow one another on both sides go as one piece.
  void copy_to_cache(const Operand& operand, const Heads& view, const Token& token, int64_t ahead) const {
    constexpr int kMostBytes = 4096;
    const int bytes = operand.dim * size_of(problem_.dtype);
    const bool dense = view.head_stride == bytes && operand.cache.head_stride == bytes;
    const int most = dense ? greater(1, kMostBytes / greater(bytes, 1)) : 1;
    for (int head = 0; head < operand.heads; head += most) {
      const int count = lesser(most, operand.heads - head);
      const char* from = view.at(token.batch, token.seq, head);
      if (ahead != 0) prefetch(from, ahead, count * bytes);
      prefetch_cache(operand, token.next, head, count);
      std::memcpy(operand.cache.at(token.row.block, token.row.index, head), from, count * bytes);
    }
  }

  alignas(64) float angles_[ROPEKIT_MAX_ROTARY_DIM];
  alignas(64) float unrounded_[ROPEKIT_MAX_HEAD_DIM];
  float* free_room_;
  const Spec& spec_;
  const RotateProblem& problem_;
  Rotator rotator_;
  decltype(ElementLoops::widen) widen_;
  Stage q_{problem_.q, problem_.q_factor};
  Stage k_{problem_.k, {}};
  std::optional<Encoder> v_cache_;
};

// It is not inlined, so that the stack never holds two steps.
template <int kRoom>
[[gnu::noinline]] void run_in_room(const Spec& spec, const RotateProblem& problem, ropekit_simd simd,
                                   int64_t begin, int64_t end) {
  if (token_bytes(problem) == 0) return;
  alignas(64) float room[kRoom];
  FusedStep step(spec, problem, simd, room);
  for (int64_t token = begin; token < end; ++token) step.run(token);
}

void run_step(const Spec& spec, const RotateProblem& problem, ropekit_simd simd, int64_t begin, int64_t end) {
  (fits_usual_room(problem) ? run_in_room<kUsualRoom>
                            : run_in_room<OperandNorm::kMostFloats>)(spec, problem, simd, begin, end);
}

// A V with a norm takes the steps of a K that goes only to its cache, with a few pairs that never turn.
[[gnu::noinline]] void normalize_v(const RotateProblem& problem, ropekit_simd simd, int64_t begin,
                                   int64_t end) {
  constexpr int kPairs = 32;  // They fill whole vectors, and so leave the other channels aligned.
  Spec still{};
  still.head_dim = problem.v.dim;
  still.pairs = lesser(kPairs, problem.v.dim / 2);
  still.attention_factor = 1;
  still.axes = 1;
  RotateProblem part = problem;
  part.k = problem.v;
  part.q = part.v = {};
  part.positions = {0, {}, {}, {}, 0, 1};
  part.table = {};
  run_step(still, part, simd, begin, end);
}

[[gnu::noinline]] void run_slices(const Spec& spec, const RotateProblem& part, ropekit_simd simd,
                                  int64_t begin, int64_t end) {
  run_step(spec_of_part(spec, part.k), part, simd, begin, end);
}

// Runs Q, K and V one after another, each with the Rope as it sees it.
[[gnu::noinline]] void run_apart(const Spec& spec, const RotateProblem& problem, ropekit_simd simd,
                                 int64_t begin, int64_t end) {
  RotateProblem part = problem;
  part.k = part.v = {};
  run_step(spec, part, simd, begin, end);
  part = problem;
  part.q = {};
  if (problem.v.norm.order != NormOrder::none) {
    normalize_v(problem, simd, begin, end);
    part.v = {};
  }
  (part.k.heads != 0 && part.k.dim != spec.head_dim ? run_slices : run_step)(spec, part, simd, begin, end);
}

}  // namespace

void run_fused(const Spec& spec, const RotateProblem& problem, ropekit_simd simd, int64_t begin,
               int64_t end) {
  const bool share_loops = fits_usual_room(problem) && problem.v.norm.order == NormOrder::none &&
                           (problem.k.heads == 0 || problem.k.dim == spec.head_dim);
  (share_loops ? run_step : run_apart)(spec, problem, simd, begin, end);
}

}  // namespace ropekit::detail::simd
