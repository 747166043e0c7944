// Reaches every instance of every CUDA kernel, and holds each to the oracle. The CPU runs the same calls.
#include "tests/support/attention_case.hpp"
#include "tests/support/decay_case.hpp"
#include "tests/support/step_case.hpp"

namespace ropekit::test {
namespace {

ROPEKIT_ON_EVERY_DEVICE(EveryKernel);

// One call for each set of features that the token kernel is compiled for.
std::vector<Scenario> token_calls(const Scenario& plain) {
  std::vector<Scenario> calls{plain};
  const auto add = [&calls](Scenario s, const auto& change) {
    change(s);
    return calls.emplace_back(s);
  };
  const auto normalize = [](const NormChoice& norm) {
    return [norm](Scenario& s) { s.q_norm = s.k_norm = norm; };
  };
  const auto quantize = [](Scenario& s) { s.fp8 = DType::f8_e4m3; };
  add(plain, [](Scenario& s) { s.positions = PositionForm::ragged; });
  add(plain, normalize({.layer_norm = true}));
  const Scenario own_angles = add(add(plain, normalize({.across_heads = true})), [](Scenario& s) {
    s.q_heads = s.k_heads = 2, s.table = s.dtype, s.table_form = TableForm::per_head;
  });
  add(own_angles, [](Scenario& s) { s.aligned_extras = false, s.q_norm = s.k_norm = {}; });
  const Scenario store = add(plain, [](Scenario& s) { s.call = Call::cache; });
  add(store, normalize({.layer_norm = true}));
  add(store, normalize({.across_heads = true}));
  add(add(store, normalize({.after_rotation = true})), quantize);
  const Scenario fused = add(store, normalize({}));
  add(add(fused, quantize), [](Scenario& s) { s.token_scales = true; });
  add(fused, [](Scenario& s) { s.out_layout = Layout::bshd, s.out_dtype = DType::f8_e4m3; });
  const Scenario shift =
      add(plain, [](Scenario& s) { s.call = Call::shift_slots, s.batch = 1, s.q_heads = 0; });
  const Scenario shift_codes =
      add(shift, [](Scenario& s) { s.call = Call::shift, s.dtype = DType::f8_e4m3; });
  // These heads have narrower vectors.
  const auto resize = [](int dim) { return [dim](Scenario& s) { s.rope.head_dim = s.v_dim = dim; }; };
  add(add(plain, resize(24)), normalize({}));
  add(add(store, resize(24)), resize(20));
  add(plain, resize(20));
  add(shift_codes, resize(24));
  add(store, [](Scenario& s) {  // This head is too wide for the usual vectors.
    s.rope.rotary_dim = s.rope.head_dim, s.v_dim = 32;
    s.rope.head_dim = s.dtype == DType::f32 ? 512 : 576;
  });
  return calls;
}

void reach_token_kernel(const Device& device, Scenario plain) {
  plain.aligned_extras = true;
  plain.q_heads = plain.k_heads = plain.v_heads = 1;
  for (const int head_dim : {32, 256}) {
    plain.rope.head_dim = plain.v_dim = head_dim;
    for (const Scenario& call : token_calls(plain)) {
      EXPECT_TRUE(matches_oracle(device, call));
      // At prefill, only the plain rotation is compiled for interleaved pairs alone.
      const bool is_plain = call.call == Call::rotate && !call.q_norm;
      if (call.rope.head_dim <= 32 && head_dim == 32 &&
          (is_plain || call.rope.pairing == Pairing::split_half)) {
        EXPECT_TRUE(matches_oracle(device, filling(device, call)));
      }
    }
  }
}

// The instances for the newer families, in both layouts, and the general ones that take what those leave.
void reach_family_instances(const Device& device, DType dtype) {
  std::vector<StepCase> steps = family_steps();
  steps.push_back({.v_dim = 128, .k_cache = DType::f16, .v_cache = DType::bf16});
  for (StepCase step : steps) {
    step.dtype = dtype;
    EXPECT_TRUE(step_matches_oracle(device, step));
    if (dtype == DType::f32) continue;
    // Many tokens are slow to emulate, so they come with one head.
    step.q_heads = step.kv_heads = 1;
    step.tokens = filling(device, {}).seq;
    EXPECT_TRUE(step_matches_oracle(device, step));
  }
  EXPECT_TRUE(moved_keys_match_oracle(device, {.v_dim = 128, .format = "nvfp4"}, false));
}

// Aligned, the backward pass takes the vector kernel. Misaligned, it and the forward pass are scalar.
void reach_backward_and_scalar_kernels(const Device& device, Scenario s) {
  s.q_norm = NormChoice{.layer_norm = true};
  s.out_layout = Layout::bshd;
  s.aligned_extras = true;
  for (const int misalignment : {0, 1}) {
    s.misalignment = misalignment;
    EXPECT_TRUE(matches_oracle(device, s));
    EXPECT_TRUE(gradients_match_oracle(device, s));
  }
}

void reach_scorers(const Device& device, DType dtype, Pairing pairing) {
  for (const int head_dim : {64, 128, 32, 6}) {
    const DecayCase decay{{head_dim, pairing, 1e4}, Keys::real, 70, 60, true, 0, dtype, 7, 1};
    EXPECT_TRUE(matches_oracle(device, decay, {16}));
  }
}

// Other tests hold these kernels' results. They are only launched here, so that the count below is of all.
void launch_the_rest(const Device& device) {
  const Rope rope({.head_dim = 2, .pairing = Pairing::split_half, .theta = 1e4});
  Workspace space(device);
  std::vector<Tensor> rows;
  for (const DType dtype : {DType::f32, DType::f16, DType::bf16, DType::f8_e4m3, DType::i64})
    rows.push_back(space.array(dtype, 2).view({1, 2}));
  const Rope rope16({.head_dim = 16, .pairing = Pairing::split_half, .theta = 1e4});
  const Tensor codes = space.array(DType::i8, 16).view({1, 1, 16}),
               scale = space.array(DType::f32, 1).view({1, 1});
  space.run([&](const Backend& on) {
    for (int i = 0; i < 3; ++i) write_table(rope, {rows[i]}, on);
    for (const Tensor& row : rows) permute(rope, {row, Pairing::interleaved, -1}, on);
    shift(rope16, {codes, 1, {}, {}, scale}, on);
    first_negative(rope, {10, static_cast<int64_t*>(rows.back().data)}, on);
  });
}

TEST_P(EveryKernel, IsReachedAndMatchesTheOracle) {
  for (const Pairing pairing : kPairings) {
    const RopeOptions rope{128, pairing, 1e4};
    for (const DType dtype : kFloatDTypes) {
      reach_token_kernel(device(), {.rope = rope, .dtype = dtype});
      reach_backward_and_scalar_kernels(device(), {.rope = rope, .dtype = dtype});
      reach_scorers(device(), dtype, pairing);
    }
  }
  for (const DType dtype : kFloatDTypes) reach_family_instances(device(), dtype);
  EXPECT_TRUE(matches_oracle(device(), DecayCase{.num_keys = 9}, {4}));
  EXPECT_TRUE(attention_matches_oracle(device(), {}));
  launch_the_rest(device());
  if (device().is_cuda() && device().transport->kernels_not_launched != nullptr) {
    EXPECT_EQ(device().transport->kernels_not_launched(), 0U);
  }
}

}  // namespace
}  // namespace ropekit::test
