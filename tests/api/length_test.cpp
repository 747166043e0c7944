// A Rope that depends on the length is refused past its valid lengths, and works up to them.
#include <cmath>
#include <vector>

#include "ropekit/device.cuh"
#include "tests/support/device.hpp"
#include "tests/support/refusal.hpp"

namespace ropekit::test {
namespace {

class Lengths : public ::testing::Test {
 protected:
  // `call(position, backend)` must pass at the last valid position, and be refused at the next.
  template <class Call>
  void expect_limit(const Call& call, bool seen_without_reading) {
    call(99, Host{});
    const std::vector<float> before = memory_;
    std::vector<Backend> backends{Host{}, Reference{}};
    if (seen_without_reading) backends.emplace_back(Cuda{});
    for (const Backend& on : backends)
      EXPECT_TRUE(refused([&] { call(100, on); }, "up to a length of 100; build it with a seq_len"));
    EXPECT_EQ(memory_, before);
  }

  Tensor at(int first, std::initializer_list<int64_t> shape) { return {&memory_[first], DType::f32, shape}; }

  const Rope rope_ = Rope::from_parameters(
      {.head_dim = 4, .pairing = Pairing::split_half, .theta = 1e4, .pair_axis = {0, 1}},
      R"({"rope_type": "dynamic", "factor": 4, "original_max_position_embeddings": 100})");
  std::vector<float> memory_ = std::vector(2000, 0.5F);
};

TEST_F(Lengths, RunsOfPositionsAreRefusedOnEveryBackEnd) {
  const Tensor k = at(0, {3, 4});
  const int32_t zero = 0;
  const Tensor list(&zero, DType::i32, {1});
  expect_limit([&](int64_t p, const Backend& on) { rotate(rope_, {.k = k, .positions = p - 2}, on); }, true);
  expect_limit(
      [&](int64_t p, const Backend& on) {
        rotate_and_cache(rope_, {.k = k, .positions = p - 2, .cache{at(100, {1, 1, 1, 4})}, .slots = list},
                         on);
      },
      true);
  expect_limit(
      [&](int64_t p, const Backend& on) {
        rotate_backward(rope_, {.forward{.k = k, .positions = p - 2}, .k{at(100, {3, 4}), at(200, {3, 4})}},
                        on);
      },
      true);
  expect_limit([&](int64_t p, const Backend& on) { write_table(rope_, {k, p - 2}, on); }, true);
  expect_limit(
      [&](int64_t p, const Backend& on) {
        scores(rope_, {.options{.num_keys = p + 1}, .scores = at(0, {200})}, on);
      },
      true);
  expect_limit(
      [&](int64_t p, const Backend& on) {
        buckets(rope_, {.options{.num_keys = 1, .query_position = p}, .bucket_size = 200}, on);
      },
      true);
  expect_limit(
      [&](int64_t p, const Backend& on) {
        const Tensor x = at(0, {p + 1, 1, 4});
        attention_mass(rope_, {.q = x, .k = x, .edges = list, .mass = at(1000, {1, 1})}, on);
      },
      true);
  EXPECT_TRUE(refused([&] { rotate(rope_, {.k = k, .positions = INT64_MAX}, Host{}); }, "seq_len"));
}

TEST_F(Lengths, IndicesAreReadOnTheHost) {
  const auto at_positions = [&](const Positions& positions, const Backend& on) {
    rotate(rope_, {.k = at(0, {2, 4}), .positions = positions}, on);
  };
  expect_limit(
      [&](int64_t p, const Backend& on) {
        const int64_t ids[] = {0, -5000, p, 1};  // Only the second axis goes past.
        at_positions(Tensor(ids, DType::i64, {2, 2}), on);
      },
      false);
  expect_limit(
      [&](int64_t p, const Backend& on) {
        const double ids[] = {0, p == 99 ? 99 : 99.25};
        at_positions(Tensor(ids, DType::f64, {2}), on);
      },
      false);
  expect_limit(
      [&](int64_t p, const Backend& on) {
        const int64_t boundaries[] = {0, 1, 2}, offsets[] = {p, 0};
        at_positions(Positions::ragged(Tensor(boundaries, DType::i64, {3}), Tensor(offsets, DType::i64, {2})),
                     on);
      },
      false);
}

TEST_F(Lengths, ATableHasNoLimit) {
  const Tensor k = at(0, {1, 4});
  rotate(rope_, {.k = k, .positions = 150, .table = at(100, {200, 4})}, Host{});
  EXPECT_EQ(memory_[2], 0.5F * 0.5F + 0.5F * 0.5F);
}

TEST_F(Lengths, NoShiftOrDistanceSpansMoreThanThem) {
  const Tensor k = at(0, {1, 2, 1, 4});
  shift(rope_, {k, -99}, Host{});
  EXPECT_NEAR(memory_[2], 0.5 * (std::cos(99.0) - std::sin(99.0)), 1e-6);
  for (const int64_t sign : {1, -1}) {
    expect_limit([&](int64_t p, const Backend& on) { shift(rope_, {k, sign * p}, on); }, true);
    expect_limit(
        [&](int64_t p, const Backend& on) {
          const int64_t slots[] = {-1, 1},
                        deltas[] = {5000, 0, 5000, sign * (p - 1)};  // Padding has no limit.
          shift(rope_, {k, sign, Tensor(deltas, DType::i64, {2, 2}), Tensor(slots, DType::i64, {2})}, on);
        },
        false);
  }
  expect_limit(
      [&](int64_t p, const Backend& on) {
        scores(rope_, {.options{.num_keys = 10, .query_position = 9 - p}, .scores = at(0, {10})}, on);
      },
      true);
}

TEST_F(Lengths, ADeviceRopeGivesNoAnglePastThem) {
  const DeviceRope device(rope_);
  EXPECT_TRUE(device.is_valid_at(99));
  EXPECT_NEAR(device.angle(0, 99).cos, std::cos(99.0), 1e-6);
  EXPECT_FALSE(device.is_valid_at(100));
  EXPECT_TRUE(refused([&] { static_cast<void>(device.angle(0, 100)); }, "seq_len"));
}

}  // namespace
}  // namespace ropekit::test
