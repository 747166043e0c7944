// How far keys drift when each of many shifts rounds them again. Prints a Markdown table.
#include <cmath>
#include <cstdio>
#include <numeric>
#include <random>
#include <vector>

#include "host/reference/number.hpp"
#include "ropekit/ropekit.hpp"

using namespace ropekit;
namespace reference = ropekit::detail::reference;

constexpr int64_t kKeys = 256, kHeadDim = 128, kSize = kKeys * kHeadDim;

// Keys as a cache holds them. Without token scales, every scale stays at 1.
struct Keys {
  DType dtype;
  bool token_scales;
  std::optional<Pages> pages{};  // With these, `dtype` is e2m1, and V's codes and scales follow K's.
  std::vector<float> stored = std::vector<float>(kSize);
  std::vector<float> scales = std::vector(kKeys, 1.0F);

  [[nodiscard]] Tensor codes() {
    if (pages) return {stored.data(), DType::u8, {1, 4 * kSize}};
    return {stored.data(), dtype, {1, kKeys, 1, kHeadDim}};
  }
  [[nodiscard]] Tensor scale_view() {
    return token_scales ? Tensor(scales.data(), DType::f32, {1, kKeys, 1}) : Tensor();
  }
  [[nodiscard]] double at(int64_t i) const {
    const auto scale =
        pages ? reference::load(stored.data(), DType::f8_e4m3, kSize / 2 + i / 16) : scales[i / kHeadDim];
    return static_cast<double>(reference::load(stored.data(), dtype, i) * scale);
  }
};

static void fill(Keys& keys, const Rope& rope) {
  std::mt19937 random(1);
  std::normal_distribution normal;
  if (!keys.token_scales && !keys.pages) {
    for (int64_t i = 0; i < kSize; ++i) reference::store(keys.stored.data(), keys.dtype, i, normal(random));
    return;
  }
  std::vector<float> values(kSize);
  for (float& value : values) value = static_cast<float>(normal(random));
  std::vector<int64_t> slots(kKeys);
  std::iota(slots.begin(), slots.end(), 0);
  const Tensor k(values.data(), DType::f32, {kKeys, kHeadDim}), one(keys.scales.data(), DType::f32, {1});
  rotate_and_cache(rope,
                   {.k = k,
                    .v = keys.pages ? k : Tensor(),
                    .cache = keys.pages ? PagedCache::from_pages(keys.codes(), *keys.pages, one, one)
                                        : PagedCache{.k = keys.codes(), .k_token_scales = keys.scale_view()},
                    .slots = Tensor(slots.data(), DType::i64, {kKeys}),
                    .write_k = false},
                   Host{});
}

// The RMS error over the keys' RMS, after `shifts` moves of `delta` each.
static double drift(Keys keys, int shifts, int delta) {
  const Rope rope({.head_dim = kHeadDim, .pairing = Pairing::split_half, .theta = 5e5});
  fill(keys, rope);
  std::vector<double> exact(kSize);
  for (int64_t i = 0; i < kSize; ++i) exact[i] = keys.at(i);
  for (int i = 0; i < shifts; ++i)
    shift(rope, {.k = keys.codes(), .delta = delta, .token_scales = keys.scale_view(), .pages = keys.pages},
          Host{});
  shift(rope, {Tensor(exact.data(), DType::f64, {kKeys, kHeadDim}), int64_t{shifts} * delta}, Reference{});
  double error = 0, signal = 0;
  for (int64_t i = 0; i < kSize; ++i) {
    error += std::pow(keys.at(i) - exact[i], 2);
    signal += exact[i] * exact[i];
  }
  return std::sqrt(error / signal);
}

int main() try {
  std::puts("| dtype | Delta | 1 shift | 10 | 100 | 1,000 |\n|---|---|---|---|---|---|");
  for (const Keys& keys : {Keys{DType::f32, false},
                           {DType::f16, false},
                           {DType::bf16, false},
                           {DType::f8_e4m3, false},
                           {DType::f8_e5m2, false},
                           {DType::i8, true},
                           {DType::f8_e4m3, true},
                           {DType::f4_e2m1, false, Pages{&page_format("nvfp4"), kKeys}}}) {
    for (const int delta : {-1, -512}) {
      std::printf("| %s%s | %d |", name(keys.dtype), keys.token_scales ? ", token scales" : "", delta);
      for (const int shifts : {1, 10, 100, 1000}) std::printf(" %.1e |", drift(keys, shifts, delta));
      std::puts("");
    }
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
