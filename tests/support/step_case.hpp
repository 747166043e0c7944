// The whole step before attention, with what a Scenario lacks: a norm on V, a factor and scales for Q, MLA,
// caches of any dtype and strides, and pages.
#pragma once

#include "tests/support/scenario.hpp"

namespace ropekit::test {

enum class Factor { none, per_token, per_head };

struct StepCase {
  RopeOptions rope{.head_dim = 128, .pairing = Pairing::split_half, .theta = 1e4};
  DType dtype = DType::bf16;
  int tokens = 5;
  int q_heads = 3;
  int kv_heads = 1;
  bool k_is_slice = false;
  int v_dim = 0;  // 0 for no V.
  std::optional<NormChoice> q_norm{};
  std::optional<NormChoice> k_norm{};
  std::optional<NormChoice> v_norm{};
  bool write_k = true;
  bool v_is_k = false;
  Factor factor = Factor::none;
  bool fp8_q = false;
  bool q_token_scales = false;
  std::string format{};            // The name of a preset. Without one, the next four describe the caches.
  std::optional<DType> k_cache{};  // FP8 has a given scale, and i8 has token scales.
  std::optional<DType> v_cache{};
  bool strided_k = false;  // Each block of the cache is transposed.
  bool strided_v = false;
  int misalignment = 0;  // Of the inputs, in elements.
  double magnitude = 1;
  uint64_t seed = 1;
};

std::ostream& operator<<(std::ostream& stream, const StepCase& step);

// The real heads of the families that need any of this, with few of them.
std::vector<StepCase> family_steps();

// One of those, or other heads, with random choices for all the rest.
StepCase random_step(uint64_t seed);

// Succeeds as matches_oracle does for a Scenario.
::testing::AssertionResult step_matches_oracle(const Device& device, const StepCase& step);

// Runs the step on only its first `tokens`, and gives the first head of Q and of K for the first 30.
std::vector<std::vector<double>> first_results(const Device& device, const StepCase& step, int tokens);

// Fills the cache, and then shifts some of its keys, or converts them to another Rope. It succeeds if each is
// within the design's bound, if no other byte has changed, and if the bits are those of the portable target.
::testing::AssertionResult moved_keys_match_oracle(const Device& device, const StepCase& step, bool converts);

}  // namespace ropekit::test
