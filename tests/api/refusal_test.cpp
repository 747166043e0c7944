// Bad input gets an error that names its cause, and nothing is written.
#include <cmath>

#include "tests/api/refusal_fixture.hpp"

namespace ropekit::test {
namespace {

TEST_F(Refusal, BrokenTensors) {
  EXPECT_REFUSED(rotate, rotation(), a.q = a.k = {}, "q and k are both absent");
  EXPECT_REFUSED(rotate, rotation(), a.k.data = nullptr, "k has shape [3, 2, 8], but its data is null");
  EXPECT_REFUSED(rotate, rotation(), a.k.data = static_cast<char*>(a.k.data) + 2,
                 "k is not aligned to its 4-byte");
  EXPECT_REFUSED(rotate, rotation(), a.q.dtype = 0, "q has dtype unset, but must be f32, f16 or bf16");
  EXPECT_REFUSED(rotate, rotation(), a.q.dtype = 77, "q has dtype unknown");
  EXPECT_REFUSED(rotate, rotation(), a.q.dtype = ROPEKIT_F64, "q has dtype f64");
  EXPECT_REFUSED(rotate, rotation(), a.q.rank = 5, "q has rank 5");
  EXPECT_REFUSED(rotate, rotation(), a.q.rank = 1, "q has shape [3], but must be [tokens, heads * head_dim]");
  EXPECT_REFUSED(rotate, rotation(), a.q.shape[1] = -4, "no extent may be negative");
  EXPECT_REFUSED(rotate, rotation(), a.q.shape[0] = INT64_MAX, "overflows a count");
  EXPECT_REFUSED(rotate, rotation(), a.q.strides[0] = INT64_MAX / 4, "overflow the address space");
  EXPECT_REFUSED(rotate, rotation(), a.q.strides[0] = INT64_MIN, "overflow the address space");
  EXPECT_REFUSED(rotate, rotation(), a.q.strides[0] = -(int64_t{1} << 54), "overflow the address space");
  EXPECT_REFUSED(rotate, rotation(), a.q.strides[2] = 2, "q has a last stride of 2");
  EXPECT_REFUSED(rotate, rotation(), a.q.shape[1] = 65537, "the limit is 65536");
  EXPECT_REFUSED(rotate, rotation(), a.q.shape[0] = int64_t{1} << 32, "the limit is 2^31 tokens");
}

TEST_F(Refusal, MismatchedTensors) {
  EXPECT_REFUSED(rotate, rotation(), a.k = at(100, {3, 2, 6}),
                 "k has head_dim 6, but this Rope was built for 8");
  EXPECT_REFUSED(rotate, rotation(), a.k = at(100, {3, 12}), "k has 12 channels, which is not whole heads");
  EXPECT_REFUSED(rotate, rotation(), a.k.dtype = ROPEKIT_F16, "k has dtype f16, but q has f32");
  EXPECT_REFUSED(rotate, rotation(), a.k.shape[0] = 2, "their tokens must match");
  EXPECT_REFUSED(rotate, rotation(), a.q_out = at(600, {3, 2, 8}), "their heads must match");
  EXPECT_REFUSED(rotate, rotation(), a.q_out = at(600, {3, 4, 8}, DType::bf16), "q_out has dtype bf16");
  EXPECT_REFUSED(rotate, rotation(), a.k_out = std::exchange(a.k, {}), "k_out is given without k");
  EXPECT_REFUSED(rotate, rotation(), a.table = at(600, {5, 4}), "must be [rows, rotary_dim] = [5, 8]");
  EXPECT_REFUSED(rotate, rotation(), a.table = at(600, {0, 8}), "table has no rows");
}

TEST_F(Refusal, Overlaps) {
  EXPECT_REFUSED(rotate, rotation(), a.k.data = &memory_[95], "q is written, but overlaps k");
  EXPECT_REFUSED(rotate, rotation(), a.q.strides[0] = 0, "q is written, but overlaps itself");
  EXPECT_REFUSED(rotate, rotation(), a.q.strides[1] = 7, "q is written, but overlaps itself");
  EXPECT_REFUSED(rotate, rotation(), a.q_out = at(1, {3, 4, 8}), "q_out is written, but overlaps q");
  EXPECT_REFUSED(rotate, rotation(), a.table = at(140, {4, 8}), "k is written, but overlaps table");
  EXPECT_REFUSED(rotate, rotation(), a.positions = at(7, {3}, DType::i32), "overlaps positions");
  EXPECT_REFUSED(rotate, rotation(), a.k_norm = RmsNorm{at(0, {8})}, "overlaps k_norm.weight");
  EXPECT_REFUSED(rotate_and_cache, step(), a.cache.v.data = &memory_[363],
                 "cache.k is written, but overlaps cache.v");
  EXPECT_REFUSED(rotate_and_cache, step(), a.v.data = a.k.data, "k is written, but overlaps v");
  EXPECT_REFUSED(rotate_and_cache, fp8_step(), a.cache.v_scale = at(301, {1}), "overlaps v_scale");
  auto* word = reinterpret_cast<uint32_t*>(&memory_[5]);
  EXPECT_TRUE(refused([&] { rotate(rope_, rotation(), Cuda{.fault = word}); }, "overlaps fault"));
}

TEST_F(Refusal, Positions) {
  EXPECT_REFUSED(rotate, rotation(), a.positions = at(600, {3}, DType::f16),
                 "positions has dtype f16, but must be f32, i32, i64 or f64");
  EXPECT_REFUSED(rotate, rotation(), a.positions = indices({4}), "the input has 3 tokens");
  EXPECT_REFUSED(rotate, rotation(), a.positions = indices({3, 3}), "this Rope has 1 position axis");
  EXPECT_REFUSED(rotate, rotation(), a.positions = indices({1, 1, 3}), "must be [tokens] or [axes, tokens]");
  EXPECT_REFUSED(rotate, rotation(), a.positions.offsets = indices({1}), "but not both");
  EXPECT_REFUSED(rotate, rotation(), a.positions = Positions::ragged(indices({0})),
                 "must be [sequences + 1]");
  EXPECT_REFUSED(rotate, rotation(), a.positions = Positions::ragged(indices({3}), indices({3})),
                 "[sequences] = [2]");
  const RotateArgs batched{.q = at(0, {2, 3, 1, 8})};
  EXPECT_REFUSED(rotate, batched, a.positions = indices({3, 3}), "the batch is 2");
  EXPECT_REFUSED(rotate, batched, a.positions = Positions::per_sequence(indices({3})), "[sequences] = [2]");
  EXPECT_REFUSED(rotate, batched, a.positions = Positions::ragged(indices({3})),
                 "cu_seqlens needs flat tokens");
}

TEST_F(Refusal, Norms) {
  RotateArgs normed = rotation();
  normed.k_norm = RmsNorm{at(600, {8})};
  EXPECT_REFUSED(rotate, normed, a.k_norm->weight = {}, "k_norm.weight is required");
  EXPECT_REFUSED(rotate, normed, a.k_norm->weight.shape[0] = 16, "must be [head_dim] = [8]");
  EXPECT_REFUSED(rotate, normed, a.k_norm->weight.dtype = ROPEKIT_F16, "k_norm.weight has dtype f16");
  EXPECT_REFUSED(rotate, normed, a.k_norm->gain = Gain::none, "the gain is none");
  EXPECT_REFUSED(rotate, normed, a.k_norm->gain = {}, "k_norm.gain is 0");
  EXPECT_REFUSED(rotate, normed, a.k_norm->eps = -1, "k_norm.eps is -1");
  EXPECT_REFUSED(rotate, normed, a.k_norm->eps = NAN, "k_norm.eps is nan");
  EXPECT_REFUSED(rotate, normed, a.inverse = true, "inverse cannot be combined with a norm");
  EXPECT_REFUSED(rotate, normed, a.k = {}, "k_norm is given without k");
}

TEST_F(Refusal, Caches) {
  EXPECT_REFUSED(rotate_and_cache, step(), a.k = {}, "k is required");
  EXPECT_REFUSED(rotate_and_cache, step(), a.slots = {}, "slots is required");
  EXPECT_REFUSED(rotate_and_cache, step(), a.cache.k = {}, "cache.k is required");
  EXPECT_REFUSED(rotate_and_cache, step(), a.cache.v = {}, "v is given without cache.v");
  EXPECT_REFUSED(rotate_and_cache, step(), a.v = {}, "cache.v is given without v");
  EXPECT_REFUSED(rotate_and_cache, step(), a.slots.shape[0] = 4, "there are only 3 tokens");
  EXPECT_REFUSED(rotate_and_cache, step(), a.cache.k.shape[2] = 1, "heads, dim] = [2, 2, 2, 8]");
  EXPECT_REFUSED(rotate_and_cache, step(), a.cache.k.shape[3] = 4, "heads, dim] = [2, 2, 2, 8]");
  EXPECT_REFUSED(rotate_and_cache, step(), a.cache.v.shape[0] = 1, "heads, dim] = [2, 2, 2, 6]");
  EXPECT_REFUSED(rotate_and_cache, step(), a.cache.v.shape[3] = 4,
                 "v has head_dim 6, but its cache holds heads of 4");
  EXPECT_REFUSED(rotate_and_cache, step(), a.cache.k.dtype = ROPEKIT_I32,
                 "must be f32, f16, bf16, f8_e4m3, f8_e5m2 or i8");
  EXPECT_REFUSED(rotate_and_cache, step(), a.cache.v.dtype = ROPEKIT_F8_E5M2, "v_scale is required");
  EXPECT_REFUSED(rotate_and_cache, step(), a.v.dtype = ROPEKIT_BF16, "v has dtype bf16");
  EXPECT_REFUSED(rotate_and_cache, step(), a.cache.k_scale = at(500, {1}), "only an FP8 cache is scaled");
  EXPECT_REFUSED(rotate_and_cache, fp8_step(), a.cache.v_scale = {}, "v_scale is required");
  EXPECT_REFUSED(rotate_and_cache, fp8_step(), a.cache.k_scale.shape[0] = 3, "one for each of 2 heads");
}

TEST_F(Refusal, AScaleOutOfRangeOnTheHost) {
  for (const float scale : {0.0F, 1e-30F, -1.0F, INFINITY, NAN}) {
    memory_[501] = scale;
    EXPECT_TRUE(refused([&] { rotate_and_cache(rope_, fp8_step(), Host{}); }, "k_scale[1] is"));
    EXPECT_EQ(memory_[0], 0.5F);
  }
}

TEST_F(Refusal, ShiftsTablesAndPermutations) {
  const ShiftArgs moved{at(0, {2, 2, 1, 8}), 1, {}, indices({3})};
  EXPECT_REFUSED(shift, moved, a.k = at(0, {4, 1, 8}), "must be [blocks, block_size, heads, dim]");
  EXPECT_REFUSED(shift, moved, a.deltas = indices({2}), "deltas has shape [2]");
  const WriteTableArgs table{at(0, {3, 8})};
  EXPECT_REFUSED(write_table, table, a.table.shape[1] = 4, "[rows, rotary_dim] = [3, 8]");
  EXPECT_REFUSED(write_table, table, a.table.strides[0] = 4, "overlaps itself");
  const PermuteArgs rows{at(0, {16, 3}), Pairing::interleaved, 0};
  EXPECT_REFUSED(permute, rows, a.to = Pairing::unset, "interleaved or split_half");
  EXPECT_REFUSED(permute, rows, a.axis = 2, "axis is 2");
  EXPECT_REFUSED(permute, rows, a.axis = -1, "whole heads of 8");
  EXPECT_REFUSED(permute, rows, a.output = at(100, {16, 2}), "output has shape [16, 2]");
  EXPECT_REFUSED(permute, rows, a.output = at(3, {16, 3}), "overlaps input");
}

TEST_F(Refusal, BackEnds) {
  const auto on = [this](const Backend& backend) {
    return [=, this] { rotate(rope_, rotation(), backend); };
  };
  EXPECT_TRUE(refused(on(Host{.threads = -1}), "threads is -1"));
  EXPECT_TRUE(refused(on(Host{.simd = name(Simd::neon) != nullptr ? Simd::avx2 : Simd::neon}),
                      "this CPU or build lacks"));
  EXPECT_TRUE(refused(on(Cuda{.device = -2}), "device is -2"));
  EXPECT_TRUE(
      refused(on(Cuda{.device = 4096}), cuda_device_count() == 0 ? "no GPU can be used" : "device is 4096"));
}

TEST_F(Refusal, TheCApiChecksItsPointers) {
  auto valid = detail::sized<ropekit_rotate_args>();
  valid.q = at(0, {1, 8});
  ropekit_backend backend = *Backend(Host{}).get();
  ropekit_error error;
  const auto outcome = [&](const ropekit_rope* rope, const ropekit_rotate_args* args) {
    return std::string(ropekit_rotate(rope, args, &backend, &error) == ROPEKIT_OK ? "ok" : error.message);
  };
  EXPECT_EQ(outcome(rope_.get(), &valid), "ok");
  EXPECT_EQ(outcome(nullptr, &valid), "rope is null");
  EXPECT_EQ(outcome(rope_.get(), nullptr), "args is null");
  EXPECT_EQ(ropekit_rotate(rope_.get(), &valid, nullptr, nullptr), ROPEKIT_INVALID_ARGUMENT);
  backend.kind = 0;
  EXPECT_EQ(outcome(rope_.get(), &valid).find("backend.kind is 0"), 0U);
}

}  // namespace
}  // namespace ropekit::test
