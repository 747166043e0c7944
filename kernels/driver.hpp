// The few calls of NVIDIA's driver that the CUDA runtime has no equivalent for.
#pragma once

#include <cuda.h>

namespace ropekit::detail::gpu {

struct Driver {
  decltype(&cuDeviceGet) get_device;
  decltype(&cuDevicePrimaryCtxRetain) retain_primary_context;
  decltype(&cuCtxPushCurrent) push_context;
  decltype(&cuCtxPopCurrent) pop_context;
};

// The runtime must have loaded the driver already. Linking to it would stop ropekit from loading without one.
const Driver& driver();

// The latest CUDA that the installed driver supports, such as 12040 for 12.4, or zero if there is no driver.
int driver_version();

}  // namespace ropekit::detail::gpu
