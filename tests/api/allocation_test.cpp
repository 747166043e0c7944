// A program of its own, since it replaces operator new.
#include <gtest/gtest.h>

#include <cstdlib>
#include <vector>

#include "ropekit/ropekit.hpp"

static int allocations = 0;

[[gnu::noinline]] void* operator new(size_t bytes) {
  ++allocations;
  return std::malloc(bytes);
}
[[gnu::noinline]] void operator delete(void* data) noexcept { std::free(data); }
[[gnu::noinline]] void operator delete(void* data, size_t /*bytes*/) noexcept { std::free(data); }

namespace ropekit {

TEST(Memory, AHostCallOnOneThreadAllocatesNothing) {
  const int at_start = allocations;
  const Rope rope({.head_dim = 64, .pairing = Pairing::split_half, .theta = 1e4});
  std::vector<float> keys(5000 * 64, 1), rows(64);
  const int32_t slot = 0;
  const Tensor k(keys.data(), DType::f32, {5000, 64}), cache(rows.data(), DType::f32, {1, 1, 1, 64});
  const int before = allocations;
  ASSERT_GT(before, at_start);
  rotate(rope, {.k = k, .positions = 2'000'000'000}, Host{});
  shift(rope, {k, -5}, Host{});
  rotate_and_cache(
      rope,
      {.k = k, .cache{cache}, .slots = Tensor(&slot, DType::i32, {1}), .k_norm = RmsNorm{.gain = Gain::none}},
      Host{});
  write_table(rope, {k}, Host{});
  permute(rope, {k, Pairing::interleaved}, Host{});
  EXPECT_EQ(allocations, before);
}

}  // namespace ropekit
