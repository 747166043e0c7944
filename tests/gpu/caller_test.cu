// What a caller sees around a launch. This runs on the emulator too; on a GPU it is built with
// --use_fast_math.
#include <cuda_runtime.h>

#include "ropekit/device.cuh"
#include "tests/gpu/gpu_fixture.hpp"
#include "tests/support/refusal.hpp"

namespace ropekit::test {
namespace {

using Caller = GpuFixture;

__global__ void callers_kernel(const __grid_constant__ DeviceRope rope, float* head, int64_t position,
                               bool inverse) {
  const auto pair = static_cast<int>(threadIdx.x);
  const Angle angle = rope.angle(pair, position);
  DeviceRope::rotate(head[rope.x_channel(pair)], head[rope.y_channel(pair)],
                     inverse ? DeviceRope::inverse(angle) : angle);
}

TEST_F(Caller, ItsOwnKernelGetsOurBitsFromDeviceCuh) {
  for (const Pairing pairing : {Pairing::interleaved, Pairing::split_half}) {
    for (const float value : {0.3F, 1e-40F}) {
      const bool inverse = pairing == Pairing::interleaved;
      const Rope rope({kHeadDim, pairing, 1e4, 96, 8, {}, 1.2});
      std::vector<float> expected(kHeadDim, value);
      float* head = upload(expected);
      RotateArgs args{head_at(expected.data()), {}, 2'000'000'000};
      args.inverse = inverse;
      rotate(rope, args, Host{});
      const cudaLaunchConfig_t config{1, 48, 0, nullptr, nullptr, 0};
      ASSERT_EQ(
          cudaLaunchKernelEx(&config, callers_kernel, DeviceRope(rope), head, args.positions.start, inverse),
          cudaSuccess);
      EXPECT_EQ(download(head), expected);
    }
  }
}

TEST_F(Caller, TheCurrentDeviceIsLeftAsItWas) {
  const int devices = cuda_device_count();
  EXPECT_TRUE(refused(
      [&] {
        rotate(rope_, {head_at(upload(ones()))}, Cuda{nullptr, devices});
      },
      "but the GPUs are 0 to"));
  if (devices < 2) GTEST_SKIP() << "one GPU";
  cudaSetDevice(1);
  float* head = upload(ones());
  cudaSetDevice(0);
  rotate(rope_, {head_at(head), {}, 7}, Cuda{nullptr, 1});
  int current = -1;
  cudaGetDevice(&current);
  EXPECT_EQ(current, 0);
  cudaSetDevice(1);
  EXPECT_EQ(download(head), on_host({7}));
  cudaSetDevice(0);
}

TEST_F(Caller, AChainOfDependentLaunchesKeepsItsOrder) {
  float* head = upload(ones());
  std::vector<int64_t> positions;
  while (positions.size() < 200) {
    positions.push_back(static_cast<int64_t>(positions.size()));
    rotate(rope_, {head_at(head), {}, positions.back()}, Cuda{nullptr, {}, nullptr, true});
  }
  EXPECT_EQ(download(head), on_host(positions));
}

__global__ void set_ids_and_slots(int32_t* ids, int32_t* slots, int step) {
  ids[0] = step;
  slots[0] = step % 2;
}

// An engine's decode step, whose ids and slots come from the kernel before it. Two steps also follow each
// other.
TEST_F(Caller, AChainOfDependentFusedStepsSeesEachOnesIdsAndSlots) {
  constexpr int kRow = 8 * kHeadDim, kSize = 8 * kRow;  // Q, K, and two rows of cache.
  const auto step = [this](uint16_t* data, int32_t* ids, int32_t* slots, const Backend& backend) {
    RotateAndCacheArgs args{Tensor(data, DType::bf16, {1, 4 * kRow}),
                            Tensor(data + 4 * kRow, DType::bf16, {1, kRow})};
    args.positions = Tensor(ids, DType::i32, {1});
    args.cache.k = Tensor(data + 6 * kRow, DType::bf16, {1, 2, 8, kHeadDim});
    args.slots = Tensor(slots, DType::i32, {1});
    for (int twice = 0; twice < 2; ++twice) rotate_and_cache(rope_, args, backend);
  };
  std::vector<uint16_t> expected(kSize, 0x3F80), got(kSize);
  uint16_t* data = upload(expected);
  int32_t *ids = upload<int32_t>({0}), *slots = upload<int32_t>({0});
  for (int32_t id = 1; id <= 20; ++id) {
    const cudaLaunchConfig_t config{1, 1, 0, nullptr, nullptr, 0};
    ASSERT_EQ(cudaLaunchKernelEx(&config, set_ids_and_slots, ids, slots, id), cudaSuccess);
    step(data, ids, slots, Cuda{nullptr, {}, nullptr, true});
    int32_t slot = id % 2;
    step(expected.data(), &id, &slot, Host{});
  }
  ASSERT_EQ(cudaMemcpy(got.data(), data, kSize * sizeof got[0], cudaMemcpyDefault), cudaSuccess);
  EXPECT_EQ(got, expected);
}

class NoFaultWordDeathTest : public GpuFixture {};

// A trap spoils its process's use of the GPU, so it gets a process of its own.
TEST_F(NoFaultWordDeathTest, ABadIndexTraps) {
  ::testing::GTEST_FLAG(death_test_style) = "threadsafe";
  const Rope rope({kHeadDim, Pairing::split_half, 1e4});
  const auto store_in = [&](int32_t slot) {
    RotateAndCacheArgs args;
    args.k = head_at(upload(ones()));
    args.cache.k = Tensor(upload(ones()), DType::f32, {1, 1, 1, kHeadDim});
    args.slots = Tensor(upload(std::vector{slot}), DType::i32, {1});
    rotate_and_cache(rope, args, Cuda{});
    if (cudaDeviceSynchronize() != cudaSuccess) {
      std::fputs("a kernel trapped", stderr);
      std::abort();
    }
  };
  store_in(0);
  EXPECT_DEATH(store_in(1), "a kernel trapped");
}

}  // namespace
}  // namespace ropekit::test
