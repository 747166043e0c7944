#include "tests/support/refusal.hpp"

#include <algorithm>
#include <cmath>
#include <vector>

#include "ropekit/ropekit.hpp"

namespace ropekit::test {
namespace {

// A sound call of 10 keys in 4 buckets, with 4 query heads on 2 key heads, for a test to spoil.
class DecayRefusal : public ::testing::Test {
 protected:
  static constexpr float kUntouched = 7;

  ::testing::AssertionResult refuses(const std::string& words) {
    return unwritten(refused([&] { buckets(rope, args, Host{}); }, words));
  }
  ::testing::AssertionResult refuses_scores(const Tensor& to, const std::string& words) {
    return unwritten(refused([&] { scores(rope, {args.options, to}, Host{}); }, words));
  }
  [[nodiscard]] Tensor input(std::initializer_list<int64_t> shape, DType dtype = DType::f32) const {
    return {in.data(), dtype, shape};
  }

  const Rope rope{{.head_dim = 8, .pairing = Pairing::split_half, .theta = 1e4}};
  std::vector<float> in = std::vector<float>(1000, 1);
  std::vector<float> out = std::vector<float>(100, kUntouched);
  std::vector<int64_t> counts = std::vector<int64_t>(4);
  BucketsArgs args{.options = {.num_keys = 10, .q = input({4, 8}), .k = input({10, 2, 8})},
                   .bucket_size = 3,
                   .count = Tensor(counts.data(), DType::i64, {4}),
                   .mean = Tensor(out.data(), DType::f32, {4, 4})};

 private:
  ::testing::AssertionResult unwritten(const ::testing::AssertionResult& refusal) {
    if (std::ranges::count(out, kUntouched) == std::ssize(out) && counts[0] == 0) return refusal;
    return ::testing::AssertionFailure() << "an output was written";
  }
};

TEST_F(DecayRefusal, TheUnspoiledCallSucceeds) {
  buckets(rope, args, Host{});
  EXPECT_EQ(counts, (std::vector<int64_t>{3, 3, 3, 1}));
}

TEST_F(DecayRefusal, NamesABucketSizeBelowOne) {
  for (const int size : {0, -4}) {
    args.bucket_size = size;
    EXPECT_TRUE(refuses("bucket_size is " + std::to_string(size) + ", but must be at least 1"));
    EXPECT_TRUE(refused([&] { buckets_size(rope, args, Host{}); }, "bucket_size"));
  }
}

TEST_F(DecayRefusal, NamesACountOrPositionOutOfRange) {
  args.options = {.num_keys = -1};
  EXPECT_TRUE(refuses("num_keys is -1, but must be from 0 to 2^31"));
  args.options = {.num_keys = (int64_t{1} << 31) + 1};
  EXPECT_TRUE(refuses("num_keys is 2147483649"));
  args.options = {.num_keys = 1, .query_position = INT64_MIN};
  EXPECT_TRUE(refuses("query_position is -9223372036854775808, but must be within +-2^31"));
  EXPECT_TRUE(refused([&] { first_negative(rope, {-1, counts.data()}, Host{}); }, "limit is -1"));
  EXPECT_TRUE(refused([&] { first_negative(rope, {5, nullptr}, Host{}); }, "distance is null"));
  EXPECT_TRUE(refused([&] { decay_bound(rope, {0, INT64_MAX}); }, "each must be within +-2^32"));
}

TEST_F(DecayRefusal, NamesAScaleThatIsNoPositiveF32) {
  for (const double scale : {-1.0, double{NAN}, 1e39, 1e-60}) {
    args.options.scale = scale;
    EXPECT_TRUE(refuses("must be positive, and within the range of f32"));
  }
}

TEST_F(DecayRefusal, NamesHeadsThatDoNotMatch) {
  args.options.k = input({10, 3, 8});
  EXPECT_TRUE(refuses("q has 4 heads, which must be a multiple of k's 3"));
  args.options.k = input({10, 0, 8});
  EXPECT_TRUE(refuses("a multiple of k's 0"));
  args.options.k = input({10, 2, 6});
  EXPECT_TRUE(refuses("k has head_dim 6, but this Rope was built for 8"));
  args.options.k = input({9, 2, 8});
  EXPECT_TRUE(refuses("k has shape [9, 2, 8], but num_keys is 10"));
  args.options.k = input({10, 2, 8}, DType::bf16);
  EXPECT_TRUE(refuses("q has dtype f32 and k has bf16"));
  args.options.k = Tensor(in.data(), DType::f32, {10, 2, 8}, {32, 16, 2});
  EXPECT_TRUE(refuses("k has a last stride of 2"));
}

TEST_F(DecayRefusal, NamesAMixOfFixedAndRealContent) {
  args.options.q = input({8});
  EXPECT_TRUE(refuses("they must be [head_dim] each, or [q_heads, head_dim] and"));
  args.options.q = {};
  EXPECT_TRUE(refuses("so q must be given"));
  args.options = {.num_keys = 10, .rotated = true};
  EXPECT_TRUE(refuses("rotated is for real keys"));
}

TEST_F(DecayRefusal, NamesAnOutputThatIsTooSmall) {
  EXPECT_TRUE(refuses_scores({out.data(), DType::f32, {4, 9}},
                             "scores has shape [4, 9], but needs room for 10 keys"));
  EXPECT_TRUE(refuses_scores({out.data(), DType::f32, {40}}, "a row for each query head"));
  EXPECT_TRUE(refuses_scores({}, "scores is required"));
  args.rms = Tensor(&out[50], DType::f32, {4, 3});
  EXPECT_TRUE(refuses("rms has shape [4, 3], but needs room for 4 buckets"));
  args.count.shape[0] = 3;
  EXPECT_TRUE(refuses("count has shape [3], but needs room for 4 buckets"));
}

TEST_F(DecayRefusal, NamesAnOutputOfTheWrongDtype) {
  EXPECT_TRUE(refuses_scores({out.data(), DType::f64, {4, 10}}, "scores has dtype f64, but must be f32"));
  args.count.dtype = ROPEKIT_I32;
  EXPECT_TRUE(refuses("count has dtype i32, but must be i64"));
}

TEST_F(DecayRefusal, NamesOutputsThatOverlap) {
  EXPECT_TRUE(refuses_scores(input({4, 10}), "overlap"));
  args.rms = Tensor(&out[15], DType::f32, {4, 4});
  EXPECT_TRUE(refuses("overlap"));
}

}  // namespace
}  // namespace ropekit::test
