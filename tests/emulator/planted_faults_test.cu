// The emulator is evidence only if it can fail. Each kernel here passes, and is caught once its fault is
// switched on.
#include <cuda_runtime.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <numeric>
#include <vector>

namespace {

constexpr int kThreads = 64;

using Kernel = void (*)(float*, bool);

// Runs one block over the values 0, 1, 2, ...
std::vector<float> run(Kernel kernel, bool faulty) {
  std::vector<float> values(kThreads);
  std::iota(values.begin(), values.end(), 0.0F);
  void* data = nullptr;
  cudaMalloc(&data, kThreads * sizeof(float));
  cudaMemcpy(data, values.data(), kThreads * sizeof(float), cudaMemcpyDefault);
  const cudaLaunchConfig_t config{1, kThreads, 0, nullptr, nullptr, 0};
  EXPECT_EQ(cudaLaunchKernelEx(&config, kernel, static_cast<float*>(data), faulty), cudaSuccess);
  cudaMemcpy(values.data(), data, kThreads * sizeof(float), cudaMemcpyDefault);
  cudaFree(data);
  return values;
}

__global__ void read_vector(float* data, bool misaligned) {
  if (threadIdx.x == 0) data[0] = reinterpret_cast<const float4*>(data + (misaligned ? 1 : 4))->w;
}

TEST(EmulatorDeathTest, CatchesAMisalignedLoad) {
  EXPECT_EQ(run(read_vector, false)[0], 7);
  EXPECT_DEATH(run(read_vector, true), "");
}

__global__ void leave_early(float* /*data*/, bool diverge) {
  if (diverge && threadIdx.x == 5) return;
  __syncthreads();
}

__global__ void swap_neighbours(float* data, bool diverge) {
  if (diverge && threadIdx.x == 5) return;
  data[threadIdx.x] = __shfl_xor_sync(~0U, data[threadIdx.x], 1);
}

TEST(EmulatorDeathTest, CatchesADivergentBarrierOrShuffle) {
  run(leave_early, false);
  EXPECT_EQ(run(swap_neighbours, false)[34], 35);
  EXPECT_DEATH(run(leave_early, true), "divergent");
  EXPECT_DEATH(run(swap_neighbours, true), "divergent");
}

TEST(Emulator, EnforcesTheLaunchLimits) {
  for (const cudaLaunchConfig_t& config : {cudaLaunchConfig_t{0, 32, 0, nullptr, nullptr, 0},
                                           cudaLaunchConfig_t{dim3(1, 70000), 32, 0, nullptr, nullptr, 0},
                                           cudaLaunchConfig_t{1, dim3(33, 32), 0, nullptr, nullptr, 0},
                                           cudaLaunchConfig_t{1, 32, 49 << 10, nullptr, nullptr, 0}}) {
    EXPECT_EQ(cudaLaunchKernelEx(&config, leave_early, nullptr, false), cudaErrorInvalidConfiguration);
  }
}

__global__ void reverse(float* data, bool skip_barrier) {
  const float mine = data[threadIdx.x];
  if (!skip_barrier) __syncthreads();
  data[kThreads - 1 - threadIdx.x] = mine;
}

#ifndef ROPEKIT_EMULATOR_TSAN
TEST(Emulator, AMissingBarrierChangesTheResult) {
  EXPECT_EQ(run(reverse, false)[0], kThreads - 1);
  EXPECT_NE(run(reverse, true)[0], kThreads - 1);
}
#else
// Threads take turns in order, so this one gives the right result even without its second barrier.
__global__ void reuse_buffer(float* data, bool skip_barrier) {
  __shared__ float buffer[kThreads];
  buffer[threadIdx.x] = data[threadIdx.x];
  __syncthreads();
  data[threadIdx.x] = buffer[kThreads - 1];
  if (!skip_barrier) __syncthreads();
  buffer[threadIdx.x] = data[threadIdx.x] + buffer[threadIdx.x];
}

TEST(EmulatorDeathTest, CatchesAMissingBarrier) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  for (const Kernel kernel : {reverse, reuse_buffer}) {
    EXPECT_EQ(run(kernel, false)[0], kThreads - 1);
    EXPECT_DEATH((run(kernel, true), std::exit(0)), "data race");
  }
}
#endif

#ifdef ROPEKIT_EMULATOR_ASAN
__global__ void read_global(float* data, bool overrun) {
  data[threadIdx.x] = data[threadIdx.x + (overrun ? 1 : 0)];
}

__global__ void write_shared(float* data, bool overrun) {
  __shared__ float buffer[kThreads];
  buffer[threadIdx.x + (overrun ? 1 : 0)] = data[threadIdx.x];
  __syncthreads();
  data[threadIdx.x] = buffer[threadIdx.x];
}

TEST(EmulatorDeathTest, CatchesAnOverrunOfOneElement) {
  for (const Kernel kernel : {read_global, write_shared}) {
    EXPECT_EQ(run(kernel, false)[3], 3);
    EXPECT_DEATH(run(kernel, true), "buffer-overflow|out of bounds");
  }
}
#endif

}  // namespace
