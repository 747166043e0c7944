// The oracle's steps, which its forward and backward passes share.
#pragma once

#include <vector>

#include "host/model/rope.hpp"
#include "host/reference/number.hpp"
#include "ropekit/detail/rotate/problem.hpp"

namespace ropekit::detail::reference {

using Head = std::vector<Real>;

Head load_head(const char* data, DType dtype, int size);

// Every head of one token.
std::vector<Head> load_heads(const Heads& view, DType dtype, const Operand& operand, int64_t batch,
                             int64_t seq);

// The position is `whole + fraction`.
struct Position {
  int64_t whole;
  Real fraction;

  bool operator==(const Position&) const = default;
};

// The position that each pair of a token reads.
std::vector<Position> positions_of(const ropekit_rope& rope, const RotateProblem& problem, int64_t batch,
                                   int64_t seq);

// For each pair of each head, cos + i sin.
class Factors {
 public:
  Factors(const ropekit_rope& rope, const RotateProblem& problem, const std::vector<Position>& positions);

  const std::vector<Complex>& operator[](size_t head) const {
    return of_head_[of_head_.size() == 1 ? 0 : head];
  }

 private:
  std::vector<std::vector<Complex>> of_head_;
};

// Multiplies each pair by its factor. `head` holds the Rope's channels from `first_channel` on.
void rotate(Head& head, const Spec& spec, const std::vector<Complex>& factors, int first_channel = 0);

// A norm makes each value `(x - mean) / rms`, and then applies the gain and the bias.
struct Statistics {
  Real mean;
  Real rms;
};

// One for each head. Across heads, they are all the same.
std::vector<Statistics> statistics_of(const std::vector<Head>& heads, const Norm& norm);

// The entry of a norm's weight and bias that a channel of a head takes.
size_t weight_index(const Operand& operand, size_t head, size_t channel);
Real gain_at(const Norm& norm, DType dtype, size_t index);

}  // namespace ropekit::detail::reference
