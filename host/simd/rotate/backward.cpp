// The backward pass. Tokens are cut into chunks by the problem alone, each chunk keeps its own sums for the
// weight and the bias, and those are added in order. So the number of threads changes no bit.
#include <algorithm>
#include <numeric>
#include <utility>

#include "host/simd/rotate/operand_norm.hpp"
#include "host/simd/rotate/rotation.hpp"
#include "host/simd/rotate/rotator.hpp"
#include "host/simd/threads.hpp"
#include "ropekit/detail/channels.hpp"

namespace ropekit::detail::simd {
namespace {

constexpr int64_t kMostChunks = 64;  // It bounds the scratch, and the threads that can help.
constexpr int64_t kChunkChannels = int64_t{64} << 10;  // Less would not repay a chunk's own sums.
constexpr int kTermsInF32 = 128;                       // A running sum then moves to f64, to keep its digits.

// One operand's chunks. In the scratch each has `sums` f64 totals and then as many running f32 sums. Both are
// planar, with the weight's before the bias's.
struct Chunks {
  Chunks(const Operand& operand, const OperandGradients& gradients, int64_t all_tokens)
      : tokens(all_tokens),
        count(
            std::min({ceil_div(tokens * operand.heads * operand.dim, kChunkChannels), tokens, kMostChunks})),
        channels((operand.norm.across_heads ? operand.heads : 1) * operand.dim),
        bias_start(gradients.of_weight.data != nullptr ? channels : 0),
        sums(bias_start + (gradients.of_bias.data != nullptr ? channels : 0)) {}

  [[nodiscard]] int64_t first_token(int64_t chunk) const { return tokens * chunk / count; }
  // Whole cache lines, so that two threads never share one, and one more so that they can start on a line.
  [[nodiscard]] int64_t bytes_each() const {
    return sums == 0 ? 0 : (ceil_div(sums * int64_t{sizeof(double) + sizeof(float)}, 64) + 1) * 64;
  }
  [[nodiscard]] double* totals(void* scratch, int64_t chunk) const {
    const auto to_line = static_cast<int64_t>(-reinterpret_cast<uintptr_t>(scratch) % 64);
    return reinterpret_cast<double*>(static_cast<char*>(scratch) + (sums == 0 ? 0 : to_line) +
                                     chunk * bytes_each());
  }

  int64_t tokens;
  int64_t count;
  int channels;
  int bias_start;
  int sums;
};

// The gradients of one operand that has a norm.
class BackwardStep {
 public:
  BackwardStep(const Spec& spec, const RotateProblem& forward, const Operand& operand,
               const OperandGradients& gradients, ropekit_simd simd)
      : spec_(spec),
        forward_(forward),
        operand_(operand),
        gradients_(gradients),
        rotator_(spec, forward, simd),
        norm_(spec, operand, forward.dtype, simd, gains_),
        loops_(gradient_loops(simd, forward.dtype, spec.interleaved, operand.norm)) {
    operand_.out = {gradients.of_input, forward.dtype, nullptr, 0};
  }

  void run(const Chunks& chunks, int64_t chunk, void* scratch) {
    double* totals = chunks.totals(scratch, chunk);
    auto* running = reinterpret_cast<float*>(totals + chunks.sums);
    std::fill_n(totals, chunks.sums, 0.0);
    std::fill_n(running, chunks.sums, 0.0F);
    float* of_weight = gradients_.of_weight.data != nullptr ? running : nullptr;
    float* of_bias = gradients_.of_bias.data != nullptr ? running + chunks.bias_start : nullptr;

    const int64_t stretch = ceil_div(kTermsInF32, operand_.norm.across_heads ? 1 : operand_.heads);
    const int64_t end = chunks.first_token(chunk + 1);
    for (int64_t token = chunks.first_token(chunk); token < end;) {
      for (const int64_t stop = std::min(end, token + stretch); token < stop; ++token)
        run_token(token / forward_.seq, token % forward_.seq, of_weight, of_bias);
      for (int i = 0; i < chunks.sums; ++i) totals[i] += running[i];
      std::fill_n(running, chunks.sums, 0.0F);
    }
  }

 private:
  void run_token(int64_t batch, int64_t seq, float* of_weight, float* of_bias) {
    const Position position = rotator_.locate(batch, seq);
    const bool per_head = forward_.table.per_head();
    if (!per_head) rotator_.write_angles(position, 0, angles_);
    const HeadRun heads = rotator_.heads_of_token(operand_, batch, seq, angles_);
    const Heads& of_output = gradients_.of_output;
    const int64_t ahead = rotator_.bytes_ahead(operand_, of_output);
    const auto for_batches = [&](const auto& body) {
      const int most = per_head ? 1 : kHeadsPerBatch;
      for (int first = 0; first < heads.count; first += most) {
        if (per_head) rotator_.write_angles(position, first, angles_);
        const PlanarWeights weights = norm_.weights().from(first);
        const GradientRun run{heads.part(first, most),
                              of_output.at(batch, seq, first),
                              of_output.head_stride,
                              ahead,
                              weights,
                              of_weight != nullptr ? of_weight + first * weights.step : nullptr,
                              of_bias};
        body(run, norm_.statistics_of(run.heads));
      }
    };

    norm_.start_token(heads);
    GradientSums sums{};
    if (!operand_.norm.across_heads) {
      return for_batches([&](const GradientRun& run, const Statistics& statistics) {
        loops_.sum(spec_, run, statistics, sums);
        loops_.write(spec_, run, statistics, sums, 1.0F / static_cast<float>(spec_.head_dim));
      });
    }
    double of_dn = 0;
    for_batches([&](const GradientRun& run, const Statistics& statistics) {
      loops_.sum(spec_, run, statistics, sums);
      of_dn += std::reduce(sums.of_dn, sums.of_dn + run.heads.count, 0.0);
    });
    std::ranges::fill(sums.of_dn, static_cast<float>(of_dn));
    for_batches([&](const GradientRun& run, const Statistics& statistics) {
      loops_.write(spec_, run, statistics, sums, 1.0F / static_cast<float>(heads.count * spec_.head_dim));
    });
  }

  alignas(64) float angles_[ROPEKIT_MAX_ROTARY_DIM];
  alignas(64) float gains_[OperandNorm::kMostFloats];
  const Spec& spec_;
  const RotateProblem& forward_;
  Operand operand_;
  const OperandGradients& gradients_;
  Rotator rotator_;
  OperandNorm norm_;
  GradientLoops loops_;
};

// Adds up the chunks' totals from entry `start` on, and puts them back in the order of the channels.
void write_sums(const Spec& spec, const Chunks& chunks, void* scratch, int start,
                const ChannelGradient& gradient) {
  if (gradient.data == nullptr) return;
  auto* out = reinterpret_cast<float*>(gradient.data);
  if (chunks.count == 0) return static_cast<void>(std::fill_n(out, chunks.channels, 0.0F));
  double* totals = chunks.totals(scratch, 0) + start;
  for (int64_t chunk = 1; chunk < chunks.count; ++chunk) {
    const double* more = chunks.totals(scratch, chunk) + start;
    for (int i = 0; i < chunks.channels; ++i) totals[i] += more[i];
  }
  std::copy_n(totals, chunks.channels, out);
  const Channels own = Channels::of(spec), planar = own.paired(false);
  for (int first = 0; first < chunks.channels; first += spec.head_dim) {
    for (int pair = 0; pair < spec.pairs; ++pair) {
      out[first + own.x(pair)] = static_cast<float>(totals[first + planar.x(pair)]);
      out[first + own.y(pair)] = static_cast<float>(totals[first + planar.y(pair)]);
    }
  }
}

void run_with_norm(const Spec& spec, const BackwardProblem& problem, const Operand& operand,
                   const OperandGradients& gradients, const Target& target) {
  const Chunks chunks(operand, gradients, problem.forward.tokens());
  if (chunks.count != 0) {
    const int64_t bytes =
        chunks.tokens / chunks.count * operand.heads * operand.dim * size_of(problem.forward.dtype);
    for_ranges(target, chunks.count, 2 * bytes, [&](int64_t begin, int64_t end) {
      BackwardStep step(spec, problem.forward, operand, gradients, target.simd);
      for (int64_t chunk = begin; chunk < end; ++chunk) step.run(chunks, chunk, problem.scratch);
    });
  }
  write_sums(spec, chunks, problem.scratch, 0, gradients.of_weight);
  write_sums(spec, chunks, problem.scratch, chunks.bias_start, gradients.of_bias);
}

}  // namespace

// Q and K take turns with the scratch.
size_t scratch_bytes(const Spec& /*spec*/, const BackwardProblem& problem) {
  const RotateProblem& forward = problem.forward;
  const Chunks q(forward.q, problem.q, forward.tokens()), k(forward.k, problem.k, forward.tokens());
  return static_cast<size_t>(std::max(q.count * q.bytes_each(), k.count * k.bytes_each()));
}

void run(const Spec& spec, const BackwardProblem& problem, const Target& target) {
  // Without a norm, the gradient is the output's, turned the other way.
  RotateProblem transposed = problem.forward;
  transposed.inverse = !transposed.inverse;
  for (const auto& [operand, gradients] :
       {std::pair(&transposed.q, &problem.q), std::pair(&transposed.k, &problem.k)}) {
    if (operand->norm.order == NormOrder::none) {
      operand->in = gradients->of_output;
      operand->out = {gradients->of_input, transposed.dtype, nullptr, 0};
    } else {
      run_with_norm(spec, problem, *operand, *gradients, target);
      *operand = {};
    }
  }
  if (transposed.tokens() != 0 && transposed.q.heads + transposed.k.heads != 0) run(spec, transposed, target);
}

}  // namespace ropekit::detail::simd
