// Bad FP8 outputs and token scales get an error, and nothing is written.
#include <cmath>

#include "tests/api/refusal_fixture.hpp"

namespace ropekit::test {
namespace {

TEST_F(Refusal, Fp8Outputs) {
  RotateArgs args = rotation();
  args.q_out = at(600, {3, 4, 8}, DType::f8_e4m3);
  args.q_out_scale = at(700, {4});
  EXPECT_REFUSED(rotate, args, a.q_out = at(600, {3, 4, 8}), "only an FP8 q_out is scaled");
  EXPECT_REFUSED(rotate, args, a.k_out_scale = at(700, {}), "only an FP8 k_out is scaled");
  EXPECT_REFUSED(rotate, args, a.k_out = at(800, {3, 2, 8}, DType::i8), "k_out has dtype i8");
  EXPECT_REFUSED(rotate, args, a.q_out_scale.shape[0] = 2, "one for each of 4 heads");
  EXPECT_REFUSED(rotate, args, a.q_out_scale.dtype = ROPEKIT_BF16, "q_out_scale has dtype bf16");
  EXPECT_REFUSED(rotate, args, a.q_out.data = a.q.data, "q_out is written, but overlaps q");
  EXPECT_REFUSED(rotate, args, a.q_out_scale = at(601, {}), "q_out is written, but overlaps q_out_scale");

  RotateAndCacheArgs cached = step();
  cached.q_out = args.q_out;
  cached.q_out_scale = args.q_out_scale;
  EXPECT_REFUSED(rotate_and_cache, cached, a.q = {}, "q_out is given without q");
  EXPECT_REFUSED(rotate_and_cache, cached, a.q_out.shape[1] = 2, "their heads must match");
  EXPECT_REFUSED(rotate_and_cache, cached, a.q_out.data = a.cache.k.data,
                 "q_out is written, but overlaps cache.k");
  for (const float scale : {0.0F, -1.0F, INFINITY, NAN}) {
    memory_[703] = scale;
    expect_on_host(rotate, args, "q_out_scale[3] is");
    expect_on_host(rotate_and_cache, cached, "q_out_scale[3] is");
  }
}

TEST_F(Refusal, TokenScales) {
  RotateAndCacheArgs args = fp8_step();
  args.cache = {args.cache.k, args.cache.v, {}, {}, at(600, {2, 2, 2}), at(700, {2, 2, 2})};
  EXPECT_REFUSED(rotate_and_cache, args, a.cache.k_scale = at(500, {}),
                 "give k_scale or k_token_scales, but not both");
  EXPECT_REFUSED(rotate_and_cache, args, a.cache.v_token_scales = {},
                 "cache.v is FP8 and has no v_token_scales");
  EXPECT_REFUSED(rotate_and_cache, args, a.v = a.cache.v = {}, "v_token_scales is given without cache.v");
  EXPECT_REFUSED(rotate_and_cache, args, a.cache.k_token_scales.shape[2] = 1,
                 "[blocks, block_size, heads] or [batch, seq, heads] = [2, 2, 2]");
  EXPECT_REFUSED(rotate_and_cache, args, a.cache.v_token_scales.dtype = ROPEKIT_F16,
                 "v_token_scales has dtype f16");
  EXPECT_REFUSED(rotate_and_cache, args, a.cache.k.dtype = a.cache.v.dtype = ROPEKIT_F8_E5M2,
                 "must be i8 or f8_e4m3, and not f8_e5m2");
  EXPECT_REFUSED(rotate_and_cache, args, a.cache.k_token_scales.strides[1] = 0,
                 "k_token_scales is written, but overlaps itself");
  EXPECT_REFUSED(rotate_and_cache, args, a.cache.v_token_scales = a.cache.k_token_scales,
                 "k_token_scales is written, but overlaps v_token_scales");
  args.cache.k.dtype = args.cache.v.dtype = ROPEKIT_I8;
  EXPECT_REFUSED(rotate_and_cache, args, a.cache.k_token_scales = {},
                 "k_token_scales is required, since cache.k is i8");
}

TEST_F(Refusal, ShiftsWithTokenScales) {
  const ShiftArgs args{.k = at(0, {3, 2, 8}, DType::i8), .delta = 5, .token_scales = at(600, {3, 2})};
  EXPECT_REFUSED(shift, args, a.token_scales = {}, "token_scales is required, since k is i8");
  EXPECT_REFUSED(shift, args, a.k.dtype = ROPEKIT_BF16, "k must be i8 or f8_e4m3, and not bf16");
  EXPECT_REFUSED(shift, args, a.token_scales.shape[1] = 1, "[tokens, heads] = [3, 2]");
  EXPECT_REFUSED(shift, args, a.token_scales.dtype = ROPEKIT_F16, "token_scales has dtype f16");
  EXPECT_REFUSED(shift, args, a.token_scales = at(1, {3, 2}), "k is written, but overlaps token_scales");
}

}  // namespace
}  // namespace ropekit::test
