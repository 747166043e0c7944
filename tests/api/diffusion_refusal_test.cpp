// Bad fractional positions, tables, norms and gradients get an error, and nothing is written.
#include <cmath>

#include "tests/api/refusal_fixture.hpp"

namespace ropekit::test {
namespace {

TEST_F(Refusal, FractionalPositions) {
  RotateArgs args = rotation();
  args.positions = at(600, {3});
  EXPECT_REFUSED(rotate, args, a.table = at(700, {4, 8}), "a table's rows need i32 or i64");
  EXPECT_REFUSED(rotate, args, a.cos = a.sin = at(700, {4, 4}), "a table's rows need i32 or i64");
  EXPECT_REFUSED(shift, ShiftArgs{at(0, {3, 1, 8})}, a.deltas = at(600, {3}), "deltas has dtype f32");
  for (const float bad : {NAN, INFINITY, -3e9F}) {
    memory_[602] = bad;
    expect_on_host(rotate, args, "token 2 has position");
  }
}

TEST_F(Refusal, CosinesAndSines) {
  RotateArgs args = rotation();
  args.cos = at(600, {4, 4});
  args.sin = at(700, {4, 1, 4});
  EXPECT_REFUSED(rotate, args, a.table = at(800, {4, 8}), "a packed table, or its cos and sin, but not both");
  EXPECT_REFUSED(rotate, args, a.cos = {}, "the table's cos is required");
  EXPECT_REFUSED(rotate, args, a.sin = {}, "the table's sin is required");
  EXPECT_REFUSED(rotate, args, a.sin.dtype = ROPEKIT_F16, "the table's sin has dtype f16");
  EXPECT_REFUSED(rotate, args, a.cos = at(600, {4}), "[rows, pairs] or [rows, heads, pairs]");
  EXPECT_REFUSED(rotate, args, a.cos = at(600, {4, 8}), "this Rope has 4 pairs");
  EXPECT_REFUSED(rotate, args, a.sin = at(700, {4, 4, 4}), "k has 2 heads");
  EXPECT_REFUSED(rotate, args, a.sin.shape[0] = 5, "their rows must match");
  EXPECT_REFUSED(rotate, args, a.cos.shape[0] = a.sin.shape[0] = 0, "table has no rows");
  EXPECT_REFUSED(rotate, args, a.sin = at(140, {4, 4}), "k is written, but overlaps the table's sin");
  args.cos.shape[0] = args.sin.shape[0] = 3;
  expect_on_host(rotate, args, "table has 3 rows");
}

TEST_F(Refusal, NormsAcrossHeads) {
  RotateArgs args = rotation();
  args.k_norm = RmsNorm{.weight = at(600, {16}), .across_heads = true};
  EXPECT_REFUSED(rotate, args, a.k_norm->weight.shape[0] = 8, "must be [heads * head_dim] = [16]");
  EXPECT_REFUSED(rotate, args, a.k_norm->after_rotation = true, "k_norm cannot come after the rotation");
  EXPECT_REFUSED(rotate, args, a.k.shape[1] = 2049, "across 16392 channels; the limit is 16384");
}

TEST_F(Refusal, LayerNorms) {
  RotateArgs args = rotation();
  args.k_layer_norm = LayerNorm{at(600, {8}), at(700, {8})};
  EXPECT_REFUSED(rotate, args, a.k_layer_norm->bias.shape[0] = 16, "k_norm.bias has shape [16]");
  EXPECT_REFUSED(rotate, args, a.k_layer_norm->bias.dtype = ROPEKIT_F16, "k_norm.bias has dtype f16");
  EXPECT_REFUSED(rotate, args, a.k_layer_norm->bias.strides[0] = 2, "k_norm.bias has a last stride of 2");
  EXPECT_REFUSED(rotate, args, a.k_layer_norm->bias = at(0, {8}), "overlaps k_norm.bias");
  EXPECT_REFUSED(rotate, args, a.k_norm = RmsNorm{at(600, {8})},
                 "an RMS norm and a layer norm are both given");
  EXPECT_REFUSED(rotate, args, a.k = {}, "k_norm is given without k");
}

// The C++ layer cannot express these.
TEST_F(Refusal, NormOptionsInC) {
  const auto with_options = [](const Rope& rope, const std::pair<Tensor, ropekit_norm_options>& given,
                               const Backend& backend) {
    ropekit_rotate_args args{};
    args.struct_size = sizeof args;
    args.q = given.first;
    args.q_norm.gain = ROPEKIT_GAIN_NONE;
    args.q_norm_options = &given.second;
    detail::call(ropekit_rotate, rope.get(), &args, backend.get());
  };
  std::pair args(at(0, {3, 4, 8}), ropekit_norm_options{});
  args.second.struct_size = sizeof args.second;
  args.second.layer_norm = 1;
  args.second.bias = at(600, {8});
  EXPECT_REFUSED(+with_options, args, a.second.across_heads = 1, "works on each head and not across heads");
  EXPECT_REFUSED(+with_options, args, a.second.layer_norm = 0, "only a layer norm has a bias");
  EXPECT_REFUSED(+with_options, args, a.second.struct_size = 0, "q_norm_options.struct_size is 0");
}

TEST_F(Refusal, Gradients) {
  BackwardArgs args{rotation(),
                    {at(200, {3, 4, 8}), at(300, {3, 4, 8})},
                    {at(400, {3, 2, 8}), at(500, {3, 2, 8}), at(620, {8}), at(630, {8})},
                    &memory_[1000],
                    3000};
  args.forward.k_layer_norm = LayerNorm{at(600, {8}), at(610, {8})};
  EXPECT_REFUSED(rotate_backward, args, a.q.of_output = {}, "q_out_grad is required");
  EXPECT_REFUSED(rotate_backward, args, a.k.of_input = {}, "k_grad is required");
  EXPECT_REFUSED(rotate_backward, args, a.forward.q = {}, "q_out_grad is given without q");
  EXPECT_REFUSED(rotate_backward, args, a.q.of_input.dtype = ROPEKIT_F16,
                 "q_grad has dtype f16, but q has f32");
  EXPECT_REFUSED(rotate_backward, args, a.k.of_output.shape[0] = 2, "their tokens must match");
  EXPECT_REFUSED(rotate_backward, args, a.k.of_input.shape[1] = 1, "their heads must match");
  EXPECT_REFUSED(rotate_backward, args, a.q.of_weight = at(640, {8}),
                 "q_weight_grad is given without q_norm.weight");
  EXPECT_REFUSED(rotate_backward, args, a.forward.k_layer_norm->bias = {},
                 "k_bias_grad is given without k_norm.bias");
  EXPECT_REFUSED(rotate_backward, args, a.k.of_weight.dtype = ROPEKIT_BF16, "k_weight_grad has dtype bf16");
  EXPECT_REFUSED(rotate_backward, args, a.k.of_bias.shape[0] = 4, "k_bias_grad has shape [4]");
  EXPECT_REFUSED(rotate_backward, args, a.forward.inverse = true, "inverse cannot be combined with a norm");
  EXPECT_REFUSED(rotate_backward, args, a.q.of_input = a.q.of_output,
                 "q_grad is written, but overlaps q_out_grad");
  EXPECT_REFUSED(rotate_backward, args, a.k.of_input = a.forward.k, "k_grad is written, but overlaps k");
  EXPECT_REFUSED(rotate_backward, args, a.k.of_bias = a.k.of_weight, "overlaps k_bias_grad");
  EXPECT_REFUSED(rotate_backward, args, a.scratch_bytes = 8, "as rotate_backward_size says");
  EXPECT_REFUSED(rotate_backward, args, a.scratch = nullptr, "scratch is null");
  EXPECT_REFUSED(rotate_backward, args, a.scratch = &memory_[1002], "scratch must be aligned to 16 bytes");
  EXPECT_REFUSED(rotate_backward, args, a.scratch = &memory_[300], "q_grad is written, but overlaps scratch");
  args.forward.positions = at(700, {3});
  memory_[701] = NAN;
  expect_on_host(rotate_backward, args, "token 1 has position");
}

TEST_F(Refusal, TheBackwardPassChecksItsPointers) {
  const detail::RawRotateArgs forward({.q = at(0, {1, 8})});
  ropekit_rotate_backward_args args{};
  args.struct_size = sizeof args;
  args.q_out_grad = at(100, {1, 8});
  args.q_grad = at(200, {1, 8});
  const Backend host = Host{};
  EXPECT_TRUE(refused([&] { detail::call(ropekit_rotate_backward, rope_.get(), &args, host.get()); },
                      "forward is null"));
  args.forward = forward.get();
  EXPECT_TRUE(
      refused([&] { detail::call(ropekit_rotate_backward_size, rope_.get(), &args, host.get(), nullptr); },
              "scratch_bytes is null"));
}

}  // namespace
}  // namespace ropekit::test
