// A call on the CPU stops when its back end's `cancel` says so. Several of these would otherwise take
// minutes.
#include <gtest/gtest.h>

#include <atomic>
#include <thread>
#include <vector>

#include "ropekit/ropekit.hpp"

namespace ropekit {
namespace {

template <class Call>
Status status_of(const Call& call) {
  try {
    call();
  } catch (const Error& error) {
    return error.status();
  }
  return Status{};
}

Rope plain_rope() { return Rope({.head_dim = 512, .pairing = Pairing::split_half, .theta = 1e4}); }

TEST(Cancel, StopsEachLongCallOnEachBackEnd) {
  const Rope rope = plain_rope();
  // As in Python, only the calling thread learns of the request.
  std::thread::id caller = std::this_thread::get_id();
  const Cancel cancel{
      [](void* id) -> int32_t { return *static_cast<std::thread::id*>(id) == std::this_thread::get_id(); },
      &caller};
  const std::vector<float> head(512, 1);
  const Tensor x(head.data(), DType::f32, {1 << 20, 1, 512}, {0, 0, 1});
  const int32_t zero = 0;
  float mass = 0;
  for (const Backend& on : {Backend(Host{.cancel = cancel}), Backend(Host{.threads = 3, .cancel = cancel}),
                            Backend(Reference{cancel})}) {
    EXPECT_EQ(status_of([&] {
                attention_mass(rope,
                               {.q = x,
                                .k = x,
                                .edges = Tensor(&zero, DType::i32, {1}),
                                .mass = Tensor(&mass, DType::f32, {1, 1})},
                               on);
              }),
              Status::cancelled);
    EXPECT_EQ(status_of([&] {
                buckets(rope, {.options{.num_keys = int64_t{1} << 31}, .bucket_size = 1 << 30}, on);
              }),
              Status::cancelled);
    EXPECT_EQ(status_of([&] { smallest_theta({.head_dim = 128, .context_length = 1 << 30}, on); }),
              Status::cancelled);
  }
}

TEST(Cancel, ACallThatAsksGivesTheSameBitsUnlessItIsStopped) {
  const Rope rope = plain_rope();
  constexpr int64_t kRows = 20000;  // The call works in pieces of 32 MiB.
  std::vector<uint16_t> plain(kRows * 512), asking(plain);
  std::atomic<int32_t> answer = 0;
  const Cancel cancel{[](void* data) -> int32_t { return *static_cast<std::atomic<int32_t>*>(data); },
                      &answer};
  const Tensor table(asking.data(), DType::bf16, {kRows, 512});
  write_table(rope, {Tensor(plain.data(), DType::bf16, {kRows, 512})}, Host{});
  write_table(rope, {table}, Host{.cancel = cancel});
  EXPECT_TRUE(plain == asking);
  answer = 1;
  EXPECT_EQ(status_of([&] { write_table(rope, {table}, Host{.cancel = cancel}); }), Status::cancelled);
  EXPECT_EQ(status_of([&] { rotate(rope, {.k = table}, Reference{cancel}); }), Status::cancelled);
}

}  // namespace
}  // namespace ropekit
