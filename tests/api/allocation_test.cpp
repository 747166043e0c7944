// A program of its own, since it replaces operator new.
#include <gtest/gtest.h>
#include <ucontext.h>

#include <algorithm>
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

// One call of each path of the host back end.
struct EveryCall {
  void operator()() {
    usual_calls();
    widest_norm();
  }

  // It has a frame of its own, so that the other calls' arguments do not count towards its stack.
  [[gnu::noinline]] void widest_norm() {
    const Tensor k(keys.data(), DType::f32, {1, 256, 64}), codes(others.data(), DType::i8, {1, 1, 256, 64});
    rotate_and_cache(
        rope,
        {.k = k,
         .cache{.k = codes, .k_token_scales = Tensor(ids.data() + 4000, DType::f32, {1, 1, 256})},
         .slots = Tensor(&slot, DType::i32, {1}),
         .k_norm = RmsNorm{.gain = Gain::none, .across_heads = true}},
        Host{});
  }

  [[gnu::noinline]] void usual_calls() {
    const Tensor k(keys.data(), DType::f32, {5000, 64}), other(others.data(), DType::f32, {5000, 64});
    const Tensor cache(rows.data(), DType::f32, {1, 1, 1, 64}), codes(rows.data(), DType::i8, {1, 1, 1, 64});
    const Tensor slots(&slot, DType::i32, {1}), scales(&scale, DType::f32, {1, 1, 1});
    const RmsNorm norm{.gain = Gain::none}, across{.gain = Gain::none, .across_heads = true};
    rotate(rope, {.k = k, .positions = 2'000'000'000}, Host{});
    rotate(rope,
           {.q = other,
            .k = k,
            .positions = Tensor(ids.data(), DType::f32, {5000}),
            .q_norm = across,
            .k_layer_norm = LayerNorm{}},
           Host{});
    rotate(rope, {.k = k, .k_out = Tensor(others.data(), DType::f8_e4m3, {5000, 64})}, Host{});
    shift(rope, {k, -5}, Host{});
    rotate_and_cache(rope, {.k = k, .cache{cache}, .slots = slots, .k_norm = norm}, Host{});
    rotate_and_cache(rope, {.k = k, .cache{.k = codes, .k_token_scales = scales}, .slots = slots}, Host{});
    shift(rope, {.k = codes, .delta = -5, .token_scales = scales}, Host{});
    const Pages pages{&page_format("nvfp4"), 4};
    const Tensor memory(others.data(), DType::u8, {1, 288}), one(ids.data(), DType::f32, {1});
    rotate_and_cache(rope,
                     {.k = k,
                      .v = k,
                      .cache = PagedCache::from_pages(memory, pages, one, one),
                      .slots = slots,
                      .v_layer_norm = LayerNorm{},
                      .write_k = false},
                     Host{});
    convert(rope, rope, {.k = memory, .slots = slots, .pages = pages}, Host{});
    rotate_backward(rope,
                    {.forward{.k = k, .k_norm = RmsNorm{Tensor(ids.data(), DType::f32, {64})}},
                     .k{k, other, Tensor(rows.data(), DType::f32, {64})},
                     .scratch = scratch.data(),
                     .scratch_bytes = scratch.size()},
                    Host{});
    write_table(rope, {k}, Host{});
    permute(rope, {k, Pairing::interleaved}, Host{});
  }

  Rope rope{{.head_dim = 64, .pairing = Pairing::split_half, .theta = 1e4}};
  std::vector<float> keys = std::vector(5000 * 64, 1.0F), others = keys, ids = std::vector(5000, 0.5F),
                     rows = std::vector(64, 0.0F);
  std::vector<char> scratch = std::vector<char>(1 << 16);
  int32_t slot = 0;
  float scale = 0;
};

TEST(Memory, AHostCallOnOneThreadAllocatesNothing) {
  const int at_start = allocations;
  EveryCall calls;
  const int before = allocations;
  ASSERT_GT(before, at_start);
  calls();
  EXPECT_EQ(allocations, before);
}

// The calls run on a painted stack, and the lowest byte that changes shows how deep they went.
TEST(Memory, AHostCallUsesUnder100KiBOfStack) {
  static EveryCall calls;
  calls();  // The dynamic linker takes stack of its own the first time.
  std::vector<char> stack(1 << 20, 'p');
  ucontext_t caller{}, painted{};
  ASSERT_EQ(getcontext(&painted), 0);
  painted.uc_stack = {.ss_sp = stack.data(), .ss_flags = 0, .ss_size = stack.size()};
  painted.uc_link = &caller;
  makecontext(
      &painted, [] { calls(); }, 0);
  ASSERT_EQ(swapcontext(&caller, &painted), 0);
  const auto used = stack.end() - std::ranges::find_if(stack, [](char byte) { return byte != 'p'; });
  RecordProperty("bytes", static_cast<int>(used));
  EXPECT_LT(used, 100 << 10);
}

}  // namespace ropekit
