// One call of rotate, rotate_and_cache or shift, described by value, so that it can be replayed on any
// device.
#pragma once

#include <optional>

#include "tests/support/device.hpp"

namespace ropekit::test {

inline constexpr DType kFloatDTypes[] = {DType::f32, DType::f16, DType::bf16};
inline constexpr DType kFp8DTypes[] = {DType::f8_e4m3, DType::f8_e5m2};
inline constexpr Pairing kPairings[] = {Pairing::interleaved, Pairing::split_half};

enum class Call { rotate, cache, shift, shift_slots };

// `packed` and `padded` leave gaps, by a head after each token and by an element after each head.
enum class Layout { bshd, bhsd, sbhd, packed, padded, reversed };
enum class PositionForm { start, offsets, ids, shared_ids, axis_ids, ragged };

struct NormChoice {
  Gain gain = Gain::weight;
  bool after_rotation = false;
  bool f32_weight = false;
  bool across_heads = false;
  bool layer_norm = false;
  std::optional<bool> f32_bias{};  // Without a value there is no bias.
};

// `repeated` has a gap after each entry, as a slice of a table that holds each cosine twice does.
enum class TableForm { packed, apart, repeated, per_head };

struct Scenario {
  RopeOptions rope{.head_dim = 128, .pairing = Pairing::split_half, .theta = 1e4};
  Call call = Call::rotate;
  DType dtype = DType::f32;
  int batch = 0;  // 0 for flat tokens.
  int seq = 3;
  int q_heads = 5;  // 0 for an absent tensor.
  int k_heads = 2;
  Layout layout = Layout::bshd;
  int misalignment = 0;                // In elements.
  std::optional<Layout> out_layout{};  // In place without one.
  int out_misalignment = 0;
  PositionForm positions = PositionForm::ids;
  DType index_dtype = DType::i64;
  bool inverse = false;
  std::optional<DType> table{};
  std::optional<NormChoice> q_norm{};
  std::optional<NormChoice> k_norm{};
  std::optional<DType> fp8{};  // The cache's dtype, if not the input's.
  Layout cache_layout = Layout::bshd;
  int v_heads = 2;
  int v_dim = 128;
  bool scale_per_head = false;
  double magnitude = 1;
  uint64_t seed = 1;
  bool aligned_extras = false;  // The table's rows and the norms' weights start on 16 bytes, as a model's do.
  std::optional<DType> fractional_ids{};
  TableForm table_form = TableForm::packed;
  double mean = 0;                   // Of Q's and K's values.
  std::optional<DType> out_dtype{};  // FP8. In a call with a cache, only Q has a separate output.
  bool out_scale = false;
  bool token_scales = false;  // `fp8` is then e4m3 or i8.
};

std::ostream& operator<<(std::ostream& stream, const Scenario& scenario);

// Any shape, layout and options that the call accepts. Norms come only with `norms`.
Scenario random_scenario(Call call, bool norms, uint64_t seed);

// The same among the shapes of real models, which are aligned. With `prefill` it has hundreds of tokens.
Scenario random_model_scenario(Call call, bool prefill, uint64_t seed);

// Adds tokens until the call is too large to count as decode on this device, however many multiprocessors it
// has.
Scenario filling(const Device& device, Scenario scenario);

// These give a scenario random choices among fractional ids, the forms of tables and the kinds of norm, and
// among quantised outputs and caches.
Scenario with_random_diffusion_features(Scenario scenario);
Scenario with_random_formats(Scenario scenario);

// Runs the scenario on the device, and succeeds if:
//  - each result is within the design's bound of the oracle's unrounded one,
//  - no other element of any buffer has changed, guards included, and
//  - without a norm, the bits are those of the portable target.
::testing::AssertionResult matches_oracle(const Device& device, const Scenario& scenario);

// Runs the backward pass of a rotation that has separate outputs. It succeeds if each gradient is within 1e-5
// of the oracle's largest in its head or weight, no other element has changed, and a second run gives the
// same bits.
::testing::AssertionResult gradients_match_oracle(const Device& device, const Scenario& scenario);

// The bytes of Q's and K's buffers after the call, and then those of the others.
std::vector<std::vector<std::byte>> bytes_after(const Device& device, const Scenario& scenario);

// The nearest value of the dtype.
double rounded(DType dtype, double value);

// Half the spacing of the dtype's values at `value`; zero for f32, whose rounding the bounds include.
double half_ulp(DType dtype, double value);

}  // namespace ropekit::test
