#pragma once

#include <cstdint>
#include <optional>

#include "ropekit/cpp/error.hpp"

namespace ropekit {

enum class Simd : ropekit_simd {
  best = 0,
  portable = ROPEKIT_SIMD_PORTABLE,
  avx2 = ROPEKIT_SIMD_AVX2,
  avx512 = ROPEKIT_SIMD_AVX512,
  neon = ROPEKIT_SIMD_NEON,
};

// Returns the target's name, or null if this CPU cannot run it.
inline const char* name(Simd simd) { return ropekit_simd_name(static_cast<ropekit_simd>(simd)); }

inline int cuda_device_count() { return ropekit_cuda_device_count(); }

// Lets a long call on the CPU be stopped. It then throws an Error whose status is `cancelled`.
struct Cancel {
  int32_t (*requested)(void* data) = nullptr;
  void* data = nullptr;
};

// Runs a call on the CPU, with vector instructions. ropekit_backend describes the fields of all three back
// ends.
struct Host {
  int threads = 0;
  ropekit_parallel_for parallel_for = nullptr;
  void* pool = nullptr;
  Simd simd = Simd::best;
  Cancel cancel{};
};

// Runs a call on a GPU.
struct Cuda {
  void* stream = nullptr;  // A cudaStream_t.
  std::optional<int> device{};
  uint32_t* fault = nullptr;
  bool dependent_launch = false;
};

// Runs a call slowly in long double, to check the other back ends against.
struct Reference {
  Cancel cancel{};
};

// Holds a Host, a Cuda or a Reference. Each converts implicitly, so a call takes any of them.
class Backend {
 public:
  Backend(const Host& host) {
    raw_.kind = ROPEKIT_BACKEND_HOST;
    raw_.threads = host.threads;
    raw_.parallel_for = host.parallel_for;
    raw_.pool = host.pool;
    raw_.simd = static_cast<ropekit_simd>(host.simd);
    raw_.cancelled = host.cancel.requested;
    raw_.cancel_data = host.cancel.data;
  }

  Backend(const Cuda& cuda) {
    raw_.kind = ROPEKIT_BACKEND_CUDA;
    raw_.stream = cuda.stream;
    raw_.has_device = cuda.device.has_value();
    raw_.device = cuda.device.value_or(0);
    raw_.fault = cuda.fault;
    raw_.dependent_launch = cuda.dependent_launch;
  }

  Backend(const Reference& reference) {
    raw_.kind = ROPEKIT_BACKEND_REFERENCE;
    raw_.cancelled = reference.cancel.requested;
    raw_.cancel_data = reference.cancel.data;
  }

  [[nodiscard]] const ropekit_backend* get() const { return &raw_; }

 private:
  ropekit_backend raw_ = detail::sized<ropekit_backend>();
};

// Loads every kernel onto a GPU now, so that no later call waits for that.
inline void warm_up(const Backend& backend) { detail::call(ropekit_warm_up, backend.get()); }

}  // namespace ropekit
