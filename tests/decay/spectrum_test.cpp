// What follows from the frequencies alone: the decay bound, and the smallest theta for a context.
#include <cmath>
#include <stdexcept>

#include "ropekit/ropekit.hpp"
#include "tests/support/refusal.hpp"

namespace ropekit::test {
namespace {

Rope rope_of(int head_dim, double theta) {
  return Rope({.head_dim = head_dim, .pairing = Pairing::split_half, .theta = theta});
}

bool stays_non_negative(int head_dim, double theta, int context) {
  for (int distance = 0; distance < context; ++distance) {
    double sum = 0;
    for (int i = 0; i < head_dim / 2; ++i) sum += std::cos(distance * std::pow(theta, -2.0 * i / head_dim));
    if (sum < 0) return false;
  }
  return true;
}

TEST(DecayBound, IsTheMeanLengthOfThePartialSums) {
  const std::vector<double> bounds = decay_bound(rope_of(128, 1e4), {0, 250, -250});
  EXPECT_DOUBLE_EQ(bounds[0], 32.5);
  EXPECT_NEAR(bounds[1], 6.548179, 1e-6);
  EXPECT_EQ(bounds[2], bounds[1]);
  // Two pairs, at 1 and 1/10.
  EXPECT_NEAR(decay_bound(rope_of(4, 100), {3})[0], (1 + 2 * std::cos(3 * 0.9 / 2)) / 2, 1e-14);
}

TEST(SmallestTheta, IsTheFirstOnTheGridToPassThoughALargerOneFails) {
  std::vector<double> grid;
  std::vector<bool> passes;
  for (int i = 0; i <= 60; ++i) {
    grid.push_back(100 * std::pow(10, i / 20.0));
    passes.push_back(stays_non_negative(32, grid.back(), 200));
  }
  const auto first = std::find(passes.begin(), passes.end(), true);
  ASSERT_NE(std::find(first, passes.end(), false), passes.end()) << "this case would not catch a bisection";
  for (const Backend& backend : {Backend(Host{}), Backend(Reference{})}) {
    const auto theta =
        smallest_theta({.head_dim = 32, .context_length = 200, .steps_per_decade = 20}, backend);
    EXPECT_DOUBLE_EQ(theta.value_or(0), grid[first - passes.begin()]);
  }
}

TEST(SmallestTheta, TriesBothEndsOfTheGridAndMayFindNone) {
  std::vector<double> tried;
  const auto record = [&](double theta, int64_t trial, int64_t trials) {
    EXPECT_EQ(trial, std::ssize(tried));
    EXPECT_EQ(trials, 4);
    tried.push_back(theta);
  };
  EXPECT_FALSE(smallest_theta({.head_dim = 128,
                               .context_length = 5000,
                               .lowest = 10,
                               .highest = 1e4,
                               .steps_per_decade = 1,
                               .progress = record},
                              Host{}));
  EXPECT_EQ(tried, (std::vector<double>{10, 100, 1e3, 1e4}));
}

TEST(SmallestTheta, TakesTheLowestWhereHalfTheHeadPassesThrough) {
  EXPECT_EQ(smallest_theta({.head_dim = 128, .rotary_dim = 64, .context_length = int64_t{1} << 31}, Host{}),
            100);
}

TEST(SmallestTheta, StopsWhenProgressThrows) {
  const auto stop = [](double, int64_t, int64_t) { throw std::domain_error("stop"); };
  EXPECT_THROW(smallest_theta({.head_dim = 8, .context_length = 9, .progress = stop}, Host{}),
               std::domain_error);
}

TEST(SmallestTheta, RefusesABadGridOrContextOrAGpu) {
  const auto refuses = [](const SmallestThetaArgs& args, const char* words, const Backend& backend = Host{}) {
    return refused([&] { smallest_theta(args, backend); }, words);
  };
  EXPECT_TRUE(refuses({.head_dim = 8}, "context_length is 0"));
  EXPECT_TRUE(refuses({.head_dim = 8, .context_length = -2}, "context_length is -2"));
  EXPECT_TRUE(refuses({.head_dim = 7, .context_length = 9}, "rotary_dim is 7"));
  EXPECT_TRUE(refuses({.head_dim = 8, .context_length = 9, .lowest = 0.5}, "lowest is 0.5"));
  EXPECT_TRUE(refuses({.head_dim = 8, .context_length = 9, .highest = 50}, "highest is 50"));
  EXPECT_TRUE(
      refuses({.head_dim = 8, .context_length = 9, .steps_per_decade = -1}, "steps_per_decade is -1"));
  EXPECT_TRUE(refuses({.head_dim = 8, .context_length = 9}, "host or reference back end", Cuda{}));
}

}  // namespace
}  // namespace ropekit::test
