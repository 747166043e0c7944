#include <cmath>
#include <limits>

#include "tests/support/decay_case.hpp"
#include "tests/support/refusal.hpp"

namespace ropekit::test {
namespace {

ROPEKIT_ON_EVERY_DEVICE(Bucketing);

enum Statistic { kMean, kMeanAbs, kRms, kMaxAbs };
constexpr int64_t kWidest = std::numeric_limits<int64_t>::max();

// The oracle's time goes with the pairs, and the shape of the buckets does not depend on them.
RopeOptions one_pair() { return {.head_dim = 2, .pairing = Pairing::split_half, .inv_freq = {0.01}}; }

// The mean of cos(d f) over `count` distances from `first` on.
double mean_cosine(double f, double first, double count) {
  return std::sin(count * f / 2) * std::cos((first + (count - 1) / 2) * f) / (count * std::sin(f / 2));
}

TEST_P(Bucketing, AllOnesDecayOnBothSidesOfTheQuery) {
  const Buckets got = StagedDecay(device(), {.num_keys = 768, .query = 384}).buckets(128);
  EXPECT_EQ(got.start, (std::vector<double>{0, 128, 256, 384}));
  EXPECT_EQ(got.count, (std::vector<double>{255, 256, 256, 1}));
  EXPECT_NEAR(got.statistics[kMeanAbs][0], 5.792489, 4e-5);
  EXPECT_NEAR(got.statistics[kMeanAbs][1], 4.094628, 4e-5);
  EXPECT_NEAR(got.statistics[kMeanAbs][2], 3.448827, 4e-5);
}

TEST_P(Bucketing, FixedContentMatchesTheOracleAtAnyBucketSize) {
  const DecayCase decay{.rope = one_pair(), .keys = Keys::fixed, .num_keys = 13000, .query = 4200};
  EXPECT_TRUE(matches_oracle(device(), decay, {1, 7, 128, 1536, 4096, 5000, kWidest}));
}

TEST_P(Bucketing, RealKeysMatchTheOracleAtAnyBucketSize) {
  const DecayCase decay{.rope = one_pair(), .keys = Keys::real, .num_keys = 900, .query = 600, .q_heads = 3};
  EXPECT_TRUE(matches_oracle(device(), decay, {1, 7, 128, 300, kWidest}));
}

// The CPU reduces runs of such buckets together, where a segment has them on one side of the query or on
// both.
TEST_P(Bucketing, SmallBucketsMatchTheOracleOnEitherSide) {
  for (const int query : {-9, 130, 700}) {
    DecayCase decay{.rope = one_pair(), .keys = Keys::fixed, .num_keys = 600, .query = query};
    EXPECT_TRUE(matches_oracle(device(), decay, {2, 3, 8, 13, 32, 33}));
    decay.keys = Keys::real;
    decay.q_heads = 2;
    EXPECT_TRUE(matches_oracle(device(), decay, {4, 15}));
  }
}

// With this many heads, a GPU thread reduces a whole segment of one head.
TEST_P(Bucketing, WholeSegmentsOfManyHeadsMatchTheOracle) {
  for (const auto& [head_dim, query] : {std::pair<int, int64_t>{128, 65}, {64, -(int64_t{1} << 31)}}) {
    const DecayCase decay{.rope = {.head_dim = head_dim, .pairing = Pairing::split_half, .theta = 1e4},
                          .keys = Keys::real,
                          .num_keys = 135,
                          .query = query,
                          .dtype = DType::bf16,
                          .q_heads = 21,
                          .kv_heads = 3};
    EXPECT_TRUE(matches_oracle(device(), decay, {query > 0 ? 48 : (int64_t{1} << 31) + 70}));
  }
}

// Enough keys that a span has three segments, even on a GPU. They are all one key, by a stride of zero.
TEST_P(Bucketing, CarriesBucketsFromOneSegmentToTheNext) {
  if (device().is_oracle()) GTEST_SKIP() << "the oracle has no segments";
  constexpr int64_t kKeys = 550000, kSize = 500;
  constexpr int64_t kBuckets = kKeys / kSize;
  StagedDecay staged(device(), {.rope = one_pair(), .keys = Keys::real, .scale = 1, .q_heads = 2});
  staged.options.num_keys = kKeys;
  staged.options.q = staged.space.array_of(DType::f32, {1, 0, -1, 0}).view({2, 2});
  staged.options.k = staged.space.array_of(DType::f32, {1, 0}).view({kKeys, 1, 2}, {0, 0, 1});
  const std::vector<double> means = staged.buckets(kSize).statistics[kMean];
  ASSERT_EQ(means.size(), 2 * kBuckets);
  for (int64_t i = 0; i < 2 * kBuckets; ++i) {
    ASSERT_NEAR(means[i], (i < kBuckets ? 1 : -1) * mean_cosine(0.01, i % kBuckets * kSize, kSize), 2e-6)
        << i;
  }
}

TEST_P(Bucketing, AQueryOutsideTheKeysLeavesTheNearBucketsEmpty) {
  const Buckets got = StagedDecay(device(), {.num_keys = 15, .query = -25}).buckets(10);
  EXPECT_EQ(got.count, (std::vector<double>{0, 0, 5, 10}));
  for (const std::vector<double>& statistic : got.statistics) EXPECT_TRUE(std::isnan(statistic[1]));
  for (const Keys keys : {Keys::fixed, Keys::real}) {
    for (const int query : {-5000, -1, 299, 300, 5000}) {
      EXPECT_TRUE(matches_oracle(device(),
                                 {.rope = one_pair(), .keys = keys, .num_keys = 300, .query = query}, {97}));
    }
  }
}

TEST_P(Bucketing, MaskedKeysBelongToNoBucket) {
  EXPECT_EQ(StagedDecay(device(), {.num_keys = 90, .query = 24, .causal = true}).buckets(10).count,
            (std::vector<double>{10, 10, 5}));
  EXPECT_TRUE(StagedDecay(device(), {.num_keys = 90, .query = -1, .causal = true}).buckets(10).count.empty());
}

TEST_P(Bucketing, ANanKeySpoilsOneOfManySmallBuckets) {
  StagedDecay staged(device(), {.rope = one_pair(), .keys = Keys::real, .num_keys = 64, .query = 63});
  staged.set_key(42, 0, 1, NAN);
  for (const std::vector<double>& statistic : staged.buckets(4).statistics) {
    for (int i = 0; i < 16; ++i) EXPECT_EQ(std::isnan(statistic[i]), i == 5) << i;
  }
}

TEST_P(Bucketing, ANanKeySpoilsOnlyItsOwnBucketAndHead) {
  StagedDecay staged(device(), {.keys = Keys::real, .num_keys = 60, .q_heads = 2, .kv_heads = 2});
  staged.set_key(23, 1, 5, NAN);
  for (const std::vector<double>& statistic : staged.buckets(20).statistics) {
    for (int i = 0; i < 6; ++i) EXPECT_EQ(std::isnan(statistic[i]), i == 4) << i;
  }
}

TEST_P(Bucketing, SquaresNeitherOverflowNorVanish) {
  for (const double magnitude : {1e-15, 1e15}) {
    EXPECT_TRUE(matches_oracle(device(), {.keys = Keys::real, .num_keys = 20, .magnitude = magnitude}, {16}));
  }
}

TEST_P(Bucketing, WritesOnlyTheOutputsThatAreGiven) {
  StagedDecay staged(device(), {.keys = Keys::fixed, .num_keys = 30, .query = -12});
  const Array& rms = staged.space.array(DType::f32, 5);
  const Array& scratch = staged.space.array(DType::i64, 64);
  staged.space.run([&](const Backend& on) {
    buckets(staged.rope,
            {.options = staged.options,
             .bucket_size = 10,
             .rms = rms.list(),
             .scratch = scratch.list().data,
             .scratch_bytes = 512},
            on);
  });
  const Buckets all = staged.buckets(10);
  for (int i = 1; i < 5; ++i) EXPECT_EQ(rms.get(i), all.statistics[kRms][i]);
}

// A running f32 sum of 2^27 of these scores would stop growing an eighth of the way in.
TEST_P(Bucketing, OneHugeBucketKeepsItsDigits) {
  if (device().is_oracle()) GTEST_SKIP() << "the oracle would take a minute";
  const bool slow = device().name == "emulated" || device().name == "portable";
  const int64_t keys = int64_t{1} << (slow ? 21 : 27);
  const auto n = static_cast<double>(keys);
  const double f = 1 / n;
  const RopeOptions rope{.head_dim = 2, .pairing = Pairing::split_half, .inv_freq = {f}};
  const Buckets got = StagedDecay(device(), {.rope = rope, .num_keys = keys, .scale = 0.5}).buckets(keys);
  EXPECT_EQ(got.count, std::vector{n});
  EXPECT_NEAR(got.statistics[kMean][0], mean_cosine(f, 0, n), 2e-6);
  EXPECT_NEAR(got.statistics[kMeanAbs][0], mean_cosine(f, 0, n), 2e-6);
  EXPECT_NEAR(got.statistics[kRms][0], std::sqrt((1 + mean_cosine(2 * f, 0, n)) / 2), 2e-6);
  EXPECT_NEAR(got.statistics[kMaxAbs][0], 1, 2e-6);
}

TEST_P(Bucketing, RepeatsExactlyAtEveryThreadCount) {
  if (device().is_oracle()) GTEST_SKIP() << "the oracle has one thread";
  // It runs the tasks last to first.
  const ropekit_parallel_for backwards = [](void*, int32_t count, void (*task)(void*, int32_t), void* data) {
    while (count > 0) task(data, --count);
  };
  const int64_t scale = device().is_cuda() ? 1 : 40;
  const RopeOptions rope{.head_dim = 32, .pairing = Pairing::split_half, .theta = 1e4};
  for (const DecayCase& decay :
       {DecayCase{.rope = rope, .keys = Keys::fixed, .num_keys = 20000 * scale, .query = 9000},
        DecayCase{.rope = rope, .keys = Keys::real, .num_keys = 100 * scale, .query = 70}}) {
    const Buckets first = StagedDecay(device(), decay).buckets(decay.num_keys / 7);
    const auto simd = static_cast<Simd>(device().backend.get()->simd);
    for (const Host& host :
         {Host{.threads = 3, .simd = simd}, Host{.parallel_for = backwards, .simd = simd}}) {
      const Device other = device().is_cuda() ? device() : Device{"threads", host};
      EXPECT_EQ(StagedDecay(other, decay).buckets(decay.num_keys / 7).statistics, first.statistics);
    }
  }
}

TEST_P(Bucketing, ScratchIsSmallAndItsSizeIsEnforced) {
  const Rope rope(one_pair());
  BucketsArgs args{.options = {.num_keys = int64_t{1} << 31}, .bucket_size = 1};
  const BucketsSize size = buckets_size(rope, args, device().backend);
  EXPECT_EQ(size.buckets, int64_t{1} << 31);
  EXPECT_EQ(size.scratch_bytes, device().is_cuda() ? 256 * 1024 : 0);
  if (!device().is_cuda()) return;
  EXPECT_TRUE(refused([&] { buckets(rope, args, device().backend); },
                      "scratch_bytes is 0, but this call needs 262144"));
  args.scratch_bytes = size.scratch_bytes;
  EXPECT_TRUE(refused([&] { buckets(rope, args, device().backend); }, "scratch is null"));
}

}  // namespace
}  // namespace ropekit::test
