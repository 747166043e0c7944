// Where a CUDA call runs. Like every .hpp file here, this needs no CUDA header.
#pragma once

#include <cstdint>

namespace ropekit::detail::gpu {

inline constexpr int kCurrentDevice = -1;

struct Target {
  void* stream;
  int device;
  uint32_t* fault;
  bool dependent_launch;
};

// All that a launch plan may know of the device.
struct DeviceLimits {
  int multiprocessors;
};

int device_count() noexcept;

}  // namespace ropekit::detail::gpu
