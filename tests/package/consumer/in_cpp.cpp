#include <cstdio>
#include <ropekit/device.cuh>
#include <ropekit/ropekit.hpp>

int main() try {
  const ropekit::Rope rope({4, ropekit::Pairing::split_half, 1e4});
  float q[4] = {1, 0, 0, 0};
  ropekit::rotate(rope, {ropekit::Tensor(q, ropekit::DType::f32, {1, 4}), {}, 1}, ropekit::Host{});
  std::printf("%.4f %.4f\n", q[0], ropekit::DeviceRope(rope).angle(0, 1).sin);
} catch (const std::exception& error) {
  std::puts(error.what());
}
