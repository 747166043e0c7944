// Checks where results go, and the scales of those that are quantised.
#pragma once

#include "host/api/check/activation.hpp"

namespace ropekit::detail {

// Refuses a scale unless it holds one value, or one for each of `heads`.
void check_scale_shape(const Argument& scale, int64_t heads);

// Reads the scale, so it must be in host memory.
void check_scale_values(const Argument& scale);

// Checks the scales that a call works out for each token and head of `rows`, and returns their view.
Heads checked_token_scales(const Argument& scales, const Argument& rows, const Tokens& tokens, int heads);

// Checks Q's factors, and returns their view.
Heads checked_factors(const Argument& factors, const Activation& q);

// Q's or K's separate output. Without one, the results go over the input.
struct CheckedOutput {
  CheckedOutput(const ropekit_tensor& given, const char* name, const ropekit_tensor& given_scale,
                const char* scale_name, const Activation& input);

  // The argument that the call writes, and the input if that is only read.
  [[nodiscard]] const Argument* written() const { return moves_ ? &tensor : input_; }
  [[nodiscard]] const Argument* only_read() const { return moves_ ? input_ : nullptr; }

  Activation tensor;
  Argument scale;
  Output output;

 private:
  const Activation* input_;
  bool moves_ = false;
};

}  // namespace ropekit::detail
