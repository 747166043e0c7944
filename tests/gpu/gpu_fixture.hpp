// One f32 head on the device. This is C++17, for nvcc.
#pragma once

#include <cuda_runtime_api.h>

#include <vector>

#include "ropekit/ropekit.hpp"
#include "tests/support/gpu_skip.hpp"

namespace ropekit::test {

class GpuFixture : public ::testing::Test {
 protected:
  static constexpr int kHeadDim = 128;

  void SetUp() override { skip_without_gpu(); }
  void TearDown() override {
    for (void* data : memory_) cudaFree(data);
  }

  static std::vector<float> ones() { return std::vector<float>(kHeadDim, 1); }
  static Tensor head_at(float* data) { return {data, DType::f32, {1, kHeadDim}}; }

  template <class T>
  T* upload(const std::vector<T>& values) {
    EXPECT_EQ(cudaMalloc(&memory_.emplace_back(), values.size() * sizeof(T)), cudaSuccess);
    EXPECT_EQ(cudaMemcpy(memory_.back(), values.data(), values.size() * sizeof(T), cudaMemcpyDefault),
              cudaSuccess);
    EXPECT_EQ(cudaDeviceSynchronize(), cudaSuccess);
    return static_cast<T*>(memory_.back());
  }

  static std::vector<float> download(const float* head) {
    std::vector<float> values(kHeadDim);
    EXPECT_EQ(cudaDeviceSynchronize(), cudaSuccess);
    EXPECT_EQ(cudaMemcpy(values.data(), head, kHeadDim * sizeof(float), cudaMemcpyDefault), cudaSuccess);
    return values;
  }

  // Ones, rotated at each position in turn.
  [[nodiscard]] std::vector<float> on_host(const std::vector<int64_t>& positions) const {
    std::vector<float> head = ones();
    for (const int64_t position : positions) rotate(rope_, {head_at(head.data()), {}, position}, Host{});
    return head;
  }

  const Rope rope_{{kHeadDim, Pairing::split_half, 1e4}};

 private:
  std::vector<void*> memory_;
};

}  // namespace ropekit::test
