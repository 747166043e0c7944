#include "kernels/driver.hpp"

#include <dlfcn.h>

#include <string>

#include "ropekit/cpp/error.hpp"

namespace ropekit::detail::gpu {
namespace {

template <class Function>
void find(void* library, const char* name, Function& function) {
  if (library != nullptr) function = reinterpret_cast<Function>(dlsym(library, name));
  if (function == nullptr)
    throw Error(Status::unavailable, std::string("NVIDIA's driver, libcuda.so.1, has no ") + name);
}

}  // namespace

const Driver& driver() {
  static const Driver found = [] {
    void* library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
    Driver calls{};
    find(library, "cuDeviceGet", calls.get_device);
    find(library, "cuDevicePrimaryCtxRetain", calls.retain_primary_context);
    find(library, "cuCtxPushCurrent_v2", calls.push_context);
    find(library, "cuCtxPopCurrent_v2", calls.pop_context);
    return calls;
  }();
  return found;
}

// The runtime may have unloaded a driver that was too old for it, so this loads the driver again.
int driver_version() {
  void* library = dlopen("libcuda.so.1", RTLD_LAZY);
  if (library == nullptr) return 0;
  int version = 0;
  const auto get = reinterpret_cast<decltype(&cuDriverGetVersion)>(dlsym(library, "cuDriverGetVersion"));
  if (get != nullptr) get(&version);
  dlclose(library);
  return version;
}

}  // namespace ropekit::detail::gpu
