// What is particular to the host path: threads, and the caller's floating-point modes.
#include <atomic>
#include <cfenv>
#include <thread>

#include "tests/support/scenario.hpp"

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

namespace ropekit::test {
namespace {

// A caller's pool: a thread for each task, in a rounding mode that would change our bits.
void upward_pool(void* calls, int32_t count, void (*task)(void*, int32_t), void* data) {
  *static_cast<int*>(calls) += count;
  std::vector<std::jthread> threads;
  for (int32_t i = count - 1; i >= 0; --i) {
    threads.emplace_back([=] {
      std::fesetround(FE_UPWARD);
      task(data, i);
      EXPECT_EQ(std::fegetround(), FE_UPWARD);
    });
  }
}

TEST(Threads, ACallersPoolGivesTheBitsOfOneThread) {
  for (const Scenario& scenario :
       {Scenario{.batch = 2, .seq = 71}, Scenario{.batch = 2, .seq = 71, .layout = Layout::bhsd},
        Scenario{.call = Call::cache, .seq = 101, .k_norm = NormChoice{}, .fp8 = DType::f8_e4m3}}) {
    int tasks = 0;
    EXPECT_TRUE(bytes_after({"pool", Host{3, upward_pool, &tasks}}, scenario) ==
                bytes_after({"one", Host{}}, scenario));
    EXPECT_EQ(tasks, 3);
  }
}

TEST(Threads, SmallWorkStaysOnTheCallersThread) {
  int tasks = 0;
  EXPECT_TRUE(matches_oracle({"pool", Host{8, upward_pool, &tasks}}, {}));
  EXPECT_EQ(tasks, 0);
}

std::vector<float> turned(const Rope& rope, int64_t tokens, const Host& host) {
  std::vector<float> values(tokens * 8 * 128, 0.3F);
  rotate(rope, {.q = Tensor(values.data(), DType::f32, {tokens, 8, 128})}, host);
  return values;
}

TEST(Threads, OurOwnThreadsGiveTheBitsOfOne) {
  const Rope rope({.head_dim = 128, .pairing = Pairing::split_half, .theta = 1e4});
  EXPECT_TRUE(turned(rope, 3301, {.threads = 3}) == turned(rope, 3301, {}));  // 13 MiB repays three.
}

TEST(Threads, ManyMayShareOneRope) {
  const Rope rope({.head_dim = 128, .pairing = Pairing::interleaved, .theta = 1e4});
  const std::vector<float> expected = turned(rope, 4, {});
  std::atomic<int> matches = 0;
  {
    std::vector<std::jthread> threads(16);
    for (std::jthread& thread : threads) {
      thread = std::jthread([&, copy = rope] {
        for (int i = 0; i < 20; ++i)
          matches += turned(i % 2 == 0 ? rope : copy.rotary_only(), 4, {}) == expected ? 1 : 0;
      });
    }
  }
  EXPECT_EQ(matches, 16 * 20);
}

#ifdef __x86_64__
TEST(FloatModes, FlushingSubnormalsChangesNoBitAndIsRestored) {
  constexpr unsigned kFlushAndRoundToZero = 0x8040 | 0x6000;
  const Rope rope({.head_dim = 34, .pairing = Pairing::split_half, .theta = 1e4});
  for (const Backend& backend : {Backend(Host{}), Backend(Reference{})}) {
    std::vector<float> usual(34, 1e-40F), flushing = usual;
    rotate(rope, {.q = Tensor(usual.data(), DType::f32, {1, 34}), .positions = 3}, backend);
    const unsigned saved = _mm_getcsr();
    _mm_setcsr(saved | kFlushAndRoundToZero);
    rotate(rope, {.q = Tensor(flushing.data(), DType::f32, {1, 34}), .positions = 3}, backend);
    const unsigned after = _mm_getcsr();
    _mm_setcsr(saved);
    EXPECT_EQ(after & kFlushAndRoundToZero, kFlushAndRoundToZero);
    EXPECT_EQ(flushing, usual);
    EXPECT_NE(usual[0], 0);
  }
}
#endif

}  // namespace
}  // namespace ropekit::test
