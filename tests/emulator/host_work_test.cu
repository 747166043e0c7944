// What a call asks of the CUDA runtime besides its launch. The emulator keeps a history of that.
#include <cuda_runtime.h>

#include <cstdlib>
#include <string>

#include "tests/gpu/gpu_fixture.hpp"

namespace ropekit::test {
namespace {

using HostWork = GpuFixture;

TEST_F(HostWork, ACallOnAnotherDeviceCreatesNoContextOnTheCurrentOne) {
  float* head = upload(ones());
  emulator::history() = {};
  rotate(rope_, {head_at(head), {}, 7}, Cuda{nullptr, 1});
  EXPECT_EQ(emulator::history().devices_with_a_context, std::set{1});
}

TEST_F(HostWork, OnlyAFirstCallAsksAboutTheDevice) {
  float* head = upload(ones());
  const Cuda dependent{nullptr, {}, nullptr, true};
  rotate(rope_, {head_at(head)}, dependent);
  emulator::history() = {};
  rotate(rope_, {head_at(head)}, dependent);
  shift(rope_, {head_at(head), 3}, dependent);
  EXPECT_EQ(emulator::history().queries, 0);
}

TEST_F(HostWork, AWarmUpLoadsKernelsOnItsOwnDeviceAndLaunchesNone) {
  float* head = upload(ones());
  emulator::history() = {};
  warm_up(Cuda{nullptr, 1});
  const emulator::History warm = emulator::history();
  EXPECT_TRUE(warm.launched_kernels.empty());
  EXPECT_EQ(warm.devices_with_a_context.count(0), 0U);

  rotate(rope_, {head_at(head)}, Cuda{nullptr, 1, nullptr, true});
  EXPECT_EQ(emulator::history().queries, warm.queries);
  EXPECT_EQ(warm.loaded_kernels.count(*emulator::history().launched_kernels.begin()), 1U);
}

// The reason that a rotation on CUDA gives for not running, on a machine whose driver has this version.
std::string refusal_with_driver(const Rope& rope, const Tensor& head, const char* version) {
  setenv("ROPEKIT_EMULATED_DRIVER", version, 1);
  const ropekit_rotate_args args = *detail::RawRotateArgs({head, {}, 7}).get();
  ropekit_error error{};
  EXPECT_EQ(ropekit_rotate(rope.get(), &args, Backend(Cuda{}).get(), &error), ROPEKIT_UNAVAILABLE);
  EXPECT_EQ(ropekit_cuda_device_count(), 0);
  unsetenv("ROPEKIT_EMULATED_DRIVER");
  return error.message;
}

TEST_F(HostWork, AnOldDriverIsNamedAsTheReason) {
  float* head = upload(ones());
  const std::string reason = refusal_with_driver(rope_, head_at(head), "11080");
  const std::string expected =
      "driver is too old: it supports CUDA 11.8, but this ropekit was built with CUDA " +
      std::to_string(CUDART_VERSION / 1000) + ".";
  EXPECT_NE(reason.find(expected), std::string::npos) << reason;
  EXPECT_EQ(download(head), ones());
}

TEST_F(HostWork, AMissingDriverIsNotCalledOld) {
  EXPECT_EQ(refusal_with_driver(rope_, head_at(upload(ones())), "0"),
            "no GPU can be used: no NVIDIA driver was found (libcuda.so.1)");
}

}  // namespace
}  // namespace ropekit::test
