// What is particular to the host path: threads, and the caller's floating-point modes.
#include <atomic>
#include <bit>
#include <cfenv>
#include <cmath>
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
       {Scenario{.batch = 2, .seq = 283}, Scenario{.batch = 2, .seq = 283, .layout = Layout::bhsd},
        Scenario{.call = Call::cache, .seq = 401, .k_norm = NormChoice{}, .fp8 = DType::f8_e4m3},
        Scenario{.call = Call::cache,
        .seq = 401,
        .q_norm = NormChoice{.across_heads = true},
        .k_norm = NormChoice{.layer_norm = true},
        .fp8 = DType::i8,
        .token_scales = true}}) {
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

// The gradients of the input, the weight and the bias, one after another. Huge terms that cancel across the
// tokens make even an f64 sum depend on its order.
std::vector<float> gradients(bool layer_norm, const Host& host) {
  constexpr int64_t kTokens = 1701, kHeads = 8, kDim = 128, kSize = kTokens * kHeads * kDim;
  const Rope rope(
      {.head_dim = kDim, .pairing = Pairing::interleaved, .inv_freq = std::vector(kDim / 2, 0.0)});
  const int64_t channels = layer_norm ? kDim : kHeads * kDim;
  std::vector<float> x(kSize), upstream(kSize), ones(channels, 1), results(kSize + 2 * channels);
  for (int64_t i = 0; i < kSize; ++i) {
    const int64_t token = i / (kHeads * kDim);
    x[i] = std::sin(static_cast<float>(i % (kHeads * kDim)));
    upstream[i] = token == 500 ? 0x1p50F : token == 1200 ? -0x1p50F : std::cos(static_cast<float>(i));
  }
  const auto heads = [](float* data) { return Tensor(data, DType::f32, {kTokens, kHeads, kDim}); };
  const auto list = [channels](float* data) { return Tensor(data, DType::f32, {channels}); };
  BackwardArgs args{{.q = heads(x.data())},
                    {heads(upstream.data()), heads(results.data()), list(&results[kSize])}};
  if (layer_norm) {
    args.forward.q_layer_norm = LayerNorm{list(ones.data()), list(ones.data())};
    args.q.of_bias = list(&results[kSize + channels]);
  } else {
    args.forward.q_norm = RmsNorm{.weight = list(ones.data()), .across_heads = true};
  }
  std::vector<char> scratch(rotate_backward_size(rope, args, host), -1);
  args.scratch = scratch.data();
  args.scratch_bytes = scratch.size();
  rotate_backward(rope, args, host);
  return results;
}

TEST(Threads, TheirNumberChangesNoBitOfAGradient) {
  for (const bool layer_norm : {false, true}) {
    const std::vector<float> alone = gradients(layer_norm, {});
    for (const int threads : {2, 7}) {
      int tasks = 0;
      EXPECT_TRUE(gradients(layer_norm, {threads, upward_pool, &tasks}) == alone);
      EXPECT_EQ(tasks, threads);
    }
    EXPECT_TRUE(gradients(layer_norm, {.threads = 3}) == alone);
  }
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

// Every upper half of an f32 is tried, on and around each tie.
TEST(Fp8Codes, VectorsRoundAsSingleValuesDo) {
  std::vector<float> values;
  for (uint32_t upper = 0; upper <= 0xFFFF; ++upper) {
    for (const uint32_t lower : {0, 1, 0xFFFF}) values.push_back(std::bit_cast<float>(upper << 16 | lower));
  }
  const Rope rope({.head_dim = 2, .pairing = Pairing::split_half, .theta = 1e4});
  const int64_t heads = std::ssize(values) / 64;
  const int32_t slot = 0;
  const float one = 1;
  for (const DType dtype : kFp8DTypes) {
    const auto codes = [&](const Host& host) {
      float k[2] = {};
      uint8_t k_codes[2];
      std::vector<uint8_t> v_codes(values.size());
      const Tensor scale(&one, DType::f32, {1});
      rotate_and_cache(rope,
                       {.k = Tensor(k, DType::f32, {1, 1, 2}),
                        .v = Tensor(values.data(), DType::f32, {1, heads, 64}),
                        .cache{Tensor(k_codes, dtype, {1, 1, 1, 2}),
                               Tensor(v_codes.data(), dtype, {1, 1, heads, 64}), scale, scale},
                        .slots = Tensor(&slot, DType::i32, {1})},
                       host);
      return v_codes;
    };
    for (const Simd simd : {Simd::avx2, Simd::avx512, Simd::neon}) {
      if (name(simd) == nullptr) continue;
      EXPECT_TRUE(codes({.simd = simd}) == codes({.simd = Simd::portable}))
          << name(simd) << ", " << name(dtype);
    }
  }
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
