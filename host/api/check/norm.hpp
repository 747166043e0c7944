// Checks a norm, and the weight and bias that go with it.
#pragma once

#include "host/api/check/activation.hpp"
#include "host/api/check/struct_size.hpp"

namespace ropekit::detail {

// What error messages call a norm and its tensors.
struct NormNames {
  const char* norm;
  const char* options;
  const char* weight;
  const char* bias;
};

inline constexpr NormNames kQNormNames{"q_norm", "q_norm_options", "q_norm.weight", "q_norm.bias"};
inline constexpr NormNames kKNormNames{"k_norm", "k_norm_options", "k_norm.weight", "k_norm.bias"};
inline constexpr NormNames kVNormNames{"v_norm", "v_norm_options", "v_norm.weight", "v_norm.bias"};

struct CheckedNorm {
  CheckedNorm(const ropekit_rms_norm& given, const ropekit_norm_options* given_options,
              const NormNames& names, const Activation& input);

  // Refuses a tensor that is not contiguous with one value for each channel of the norm.
  void require_per_channel(const Argument& tensor) const;

  const ropekit_norm_options& options;
  Argument weight;
  Argument bias;
  int64_t channels = 0;
  Norm norm{};
};

}  // namespace ropekit::detail
