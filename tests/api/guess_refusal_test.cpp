// Arguments that could be meant in two ways, or that would lose a token.
#include <algorithm>
#include <string>

#include "tests/api/refusal_fixture.hpp"

namespace ropekit::test {
namespace {

TEST_F(Refusal, AWideHeadIsNotReadAsSeveral) {
  EXPECT_REFUSED(rotate, rotation(), a.q = at(0, {3, 2, 16}), "reshape it to [batch, seq, heads, head_dim]");
  const ShiftArgs args{at(0, {2, 2, 8}), 1};
  EXPECT_REFUSED(shift, args, a.k = at(0, {2, 2, 72}), "k has head_dim 72, but this Rope was built for 8");
}

TEST_F(Refusal, HeadsBeforeTokensGetTheAdviceToTranspose) {
  const RotateArgs args{at(0, {1, 3, 4, 8}), at(100, {1, 3, 2, 8}), indices({3})};
  EXPECT_REFUSED(rotate, args, (a.q = a.q.transpose(1, 2), a.k = a.k.transpose(1, 2)), "transpose");
  EXPECT_REFUSED(rotate, args, (a.q = a.q.transpose(1, 2), a.k = a.k.transpose(1, 2), a.positions = 0),
                 "transpose");
  EXPECT_REFUSED(rotate_and_cache, step(), a.cache.k = at(300, {1, 2, 4, 8}), "transpose");
}

TEST_F(Refusal, ATableWithABatchAxis) {
  const RotateArgs args{.k = at(0, {3, 1, 2, 8}),
                        .positions = indices({3, 1}),
                        .cos = at(100, {4, 1, 4}),
                        .sin = at(200, {4, 1, 4})};
  EXPECT_REFUSED(rotate, args, (a.positions = 0, a.cos.shape[0] = a.sin.shape[0] = 3),
                 "[batch * seq, pairs]");
  expect_on_host(rotate, {.k = at(0, {1, 2, 2, 8}), .cos = at(100, {1, 2, 4}), .sin = at(200, {1, 2, 4})},
                 "[batch * seq, pairs]");
}

TEST_F(Refusal, ATableWithARowForEachTokenOfABatch) {
  const RotateArgs args{
      .k = at(0, {2, 1, 4, 8}), .positions = 1, .cos = at(100, {2, 4}), .sin = at(200, {2, 4})};
  EXPECT_REFUSED(rotate, args, a.positions = 0, "give each token its row as its position");
  // A model's whole table may happen to have as many rows as a batch has tokens.
  EXPECT_NO_THROW(
      rotate(rope_, {.k = at(0, {2, 2, 1, 8}), .cos = at(100, {4, 4}), .sin = at(200, {4, 4})}, Host{}));
}

TEST_F(Refusal, IdsOfAnotherShapeGetAdvice) {
  const RotateArgs args{.k = at(0, {3, 1, 3, 8}), .positions = indices({3, 1})};
  EXPECT_REFUSED(rotate, args, a.positions = indices({3}), "pass [batch, 1]");
  const Rope rope({.head_dim = 4, .pairing = Pairing::split_half, .theta = 1e4, .pair_axis = {0, 1}});
  EXPECT_TRUE(refused(
      [&] {
        rotate(rope, {.k = at(0, {3, 4}), .positions = indices({3, 2})}, Host{});
      },
      "transpose it so that they come first"));
}

TEST_F(Refusal, ALastStrideThatWasLeftUnset) {
  RotateArgs args{.k = at(0, {2, 3, 1, 8}), .positions = Tensor(kIndices, DType::i32, {2, 3}, {1, 0})};
  EXPECT_REFUSED(rotate, args, a.positions.ids.strides[3] = 0, "strides [1, 0], which end in 0");
  args.positions.ids = {args.positions.ids.data, ROPEKIT_I32, 2, {2, 3}, {0, 1}};  // The batch may broadcast.
  EXPECT_REFUSED(rotate, args, a.positions.ids.strides[1] = 0, "ropekit_dense_tensor");
}

TEST_F(Refusal, StridesThatWereLeftUnset) {
  const auto unset = [](ropekit_tensor& tensor) { std::ranges::fill(tensor.strides, 0); };
  EXPECT_REFUSED(rotate_and_cache, step(), unset(a.slots), "ropekit_dense_tensor");
  EXPECT_REFUSED(rotate_and_cache, step(), a.slots.strides[0] = 0, "every token the same slot");
  EXPECT_REFUSED(rotate_and_cache, fp8_step(), unset(a.cache.k_scale), "ropekit_dense_tensor");
  RotateArgs broadcast = rotation();
  broadcast.positions = Tensor(kIndices, DType::i32, {3}, {0});
  EXPECT_REFUSED(rotate, broadcast, unset(a.positions.ids), "ropekit_dense_tensor");
}

TEST_F(Refusal, SlotsOfABatch) {
  static constexpr int32_t kSlots[] = {0, 1, 2, 3, 4, 5, 6, 7};
  const RotateAndCacheArgs args{
      .k = at(0, {2, 3, 1, 8}), .cache{at(100, {2, 4, 1, 8})}, .slots = Tensor(kSlots, DType::i32, {2, 3})};
  EXPECT_REFUSED(rotate_and_cache, args, a.slots = indices({3}), "only the first 3 of the batch's 6 tokens");
  EXPECT_REFUSED(rotate_and_cache, args, a.slots = indices({2}), "only the first 2 of the batch's 6 tokens");
  EXPECT_REFUSED(rotate_and_cache, args, a.slots.shape[0] = 1, "must be [batch, seq] = [2, 3]");
  EXPECT_REFUSED(rotate_and_cache, args, a.slots.strides[0] = 4, "pass a contiguous copy");
}

// The cache is larger than one window of the check's bitmap, and many slots share a place in their windows.
TEST(Slots, ARepeatIsFoundAnywhereInALargeCache) {
  const Rope rope({.head_dim = 2, .pairing = Pairing::split_half, .theta = 1e4});
  constexpr int64_t kWindow = 1 << 19;
  std::vector<uint8_t> cache(2 * 4 * kWindow);
  std::vector<int64_t> slots{-1, -1};
  for (const int64_t window : {3, 0, 1}) {
    for (const int64_t place : {kWindow - 1, int64_t{0}, int64_t{64}, int64_t{63}})
      slots.push_back(window * kWindow + place);
  }
  const auto call = [&] {
    shift(rope,
          {.k = Tensor(cache.data(), DType::f8_e4m3, {4, kWindow, 1, 2}),
           .delta = 1,
           .slots = Tensor(slots.data(), DType::i64, {std::ssize(slots)})},
          Host{});
  };
  call();
  slots.push_back(0);
  for (int i = 2; i < 14; ++i) {
    slots.back() = slots[i];
    const std::string words = "slots[" + std::to_string(i) + "] and slots[14] are both";
    EXPECT_TRUE(refused(call, words.c_str()));
  }
}

TEST(DenseTensor, HasRowMajorStrides) {
  const float data = 0;
  const int64_t shape[] = {2, 3, 5, 7, 1};
  const ropekit_tensor tensor = ropekit_dense_tensor(&data, ROPEKIT_F32, 4, shape);
  EXPECT_EQ(std::vector(tensor.strides, tensor.strides + 4), (std::vector<int64_t>{105, 35, 7, 1}));
  EXPECT_EQ(ropekit_dense_tensor(&data, ROPEKIT_F32, 5, shape).rank, 5);
  EXPECT_LT(ropekit_dense_tensor(&data, ROPEKIT_F32, 1, nullptr).rank, 0);
}

}  // namespace
}  // namespace ropekit::test
