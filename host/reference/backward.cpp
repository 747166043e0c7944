// The chain rule, through the rotation and the norm.
#include <utility>

#include "host/reference/rotation.hpp"

namespace ropekit::detail::reference {
namespace {

struct ChannelSums {
  std::vector<Real> of_weight;
  std::vector<Real> of_bias;
};

// Turns the gradients of a norm's outputs into those of its inputs, and adds this token to the sums.
// With n = (x - mean) / rms and d = gradient * gain, that of x is (d - mean(d) - n * mean(d * n)) / rms. An
// RMS norm subtracts no mean, so it lacks the term mean(d).
void through_norm(std::vector<Head>& gradients, std::vector<Head> inputs, const Operand& operand, DType dtype,
                  ChannelSums& sums) {
  const Norm& norm = operand.norm;
  const std::vector<Statistics> statistics = statistics_of(inputs, norm);
  const auto scope = [&norm](size_t head) { return norm.across_heads ? 0 : head; };
  const auto count = static_cast<Real>(sums.of_weight.size());
  std::vector<Real> mean_d(inputs.size()), mean_dn(inputs.size());
  for (size_t h = 0; h < inputs.size(); ++h) {
    for (int i = 0; i < operand.dim; ++i) {
      const size_t index = weight_index(operand, h, i);
      Real &n = inputs[h][i], &d = gradients[h][i];
      n = (n - statistics[h].mean) / statistics[h].rms;
      sums.of_weight[index] += d * n;
      sums.of_bias[index] += d;
      d *= gain_at(norm, dtype, index);
      mean_d[scope(h)] += norm.centered ? d / count : 0;
      mean_dn[scope(h)] += d * n / count;
    }
  }
  for (size_t h = 0; h < inputs.size(); ++h) {
    for (int i = 0; i < operand.dim; ++i) {
      gradients[h][i] =
          (gradients[h][i] - mean_d[scope(h)] - inputs[h][i] * mean_dn[scope(h)]) / statistics[h].rms;
    }
  }
}

void run_operand(const ropekit_rope& rope, const RotateProblem& forward, const Operand& operand,
                 const OperandGradients& views, const Cancellation& cancellation) {
  const size_t channels = operand.norm.across_heads ? operand.heads * operand.dim : operand.dim;
  ChannelSums sums{std::vector<Real>(channels), std::vector<Real>(channels)};
  RotateProblem transposed = forward;
  transposed.inverse = !forward.inverse;
  for (int64_t token = 0; operand.heads != 0 && token < forward.tokens(); ++token) {
    cancellation.throw_if_requested();
    const int64_t batch = token / forward.seq, seq = token % forward.seq;
    const std::vector<Position> positions = positions_of(rope, forward, batch, seq);
    std::vector<Head> inputs = load_heads(operand.in, forward.dtype, operand, batch, seq);
    std::vector<Head> gradients = load_heads(views.of_output, forward.dtype, operand, batch, seq);
    if (operand.norm.order == NormOrder::after_rotation) {
      const Factors factors(rope, forward, positions);
      for (int h = 0; h < operand.heads; ++h) rotate(inputs[h], rope.spec, factors[h]);
      through_norm(gradients, inputs, operand, forward.dtype, sums);
    }
    const Factors conjugates(rope, transposed, positions);
    for (int h = 0; h < operand.heads; ++h) rotate(gradients[h], rope.spec, conjugates[h]);
    if (operand.norm.order == NormOrder::before_rotation)
      through_norm(gradients, inputs, operand, forward.dtype, sums);
    for (int h = 0; h < operand.heads; ++h) {
      for (int i = 0; i < operand.dim; ++i)
        store(views.of_input.at(batch, seq, h), forward.dtype, i, gradients[h][i]);
    }
  }
  for (const auto& [to, values] :
       {std::pair(views.of_weight, &sums.of_weight), std::pair(views.of_bias, &sums.of_bias)}) {
    for (size_t i = 0; to.data != nullptr && i < channels; ++i) store(to.data, to.dtype, i, (*values)[i]);
  }
}

}  // namespace

void run(const ropekit_rope& rope, const BackwardProblem& problem, const Cancellation& cancellation) {
  run_operand(rope, problem.forward, problem.forward.q, problem.q, cancellation);
  run_operand(rope, problem.forward, problem.forward.k, problem.k, cancellation);
}

}  // namespace ropekit::detail::reference
