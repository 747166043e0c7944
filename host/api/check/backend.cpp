#include "host/api/check/backend.hpp"

namespace ropekit::detail {
namespace {

constexpr int kMaxThreads = 4096;
constexpr int kPoolTasks = 64;

simd::Target checked_host(const ropekit_backend& backend) {
  if (backend.kind != ROPEKIT_BACKEND_HOST)
    return {0, 0, nullptr, nullptr, {backend.cancelled, backend.cancel_data}};
  if (backend.threads < 0 || backend.threads > kMaxThreads) {
    refuse("threads is ", backend.threads, ", but must be from 0 to ", kMaxThreads);
  }
  if (backend.simd < 0 || backend.simd > ROPEKIT_SIMD_NEON)
    refuse("simd is ", backend.simd, ", which is no target");
  if (backend.simd != 0 && !simd::supported(backend.simd)) {
    fail(Status::unavailable, "simd is ", simd::name(backend.simd), ", which this CPU or build lacks");
  }
  const int unset_threads = backend.parallel_for != nullptr ? kPoolTasks : 1;
  return {backend.simd != 0 ? backend.simd : simd::best(),
          backend.threads != 0 ? backend.threads : unset_threads,
          backend.parallel_for,
          backend.pool,
          {backend.cancelled, backend.cancel_data}};
}

gpu::Target checked_cuda(const ropekit_backend& backend) {
  if (backend.has_device != 0 && backend.device < 0)
    refuse("device is ", backend.device, ", but cannot be negative");
  if (backend.has_device == 0 && backend.device != 0)
    refuse("device is ", backend.device, ", so set has_device");
  return {backend.stream, backend.has_device != 0 ? backend.device : gpu::kCurrentDevice, backend.fault,
          backend.dependent_launch != 0};
}

}  // namespace

Target checked_target(const ropekit_backend* backend) {
  const ropekit_backend& given = checked_struct(backend, "backend");
  if (given.kind < ROPEKIT_BACKEND_HOST || given.kind > ROPEKIT_BACKEND_REFERENCE)
    refuse("backend.kind is ", given.kind, ", but must be host, cuda or reference");
  const bool cuda = given.kind == ROPEKIT_BACKEND_CUDA;
  return {given.kind, checked_host(given), cuda ? checked_cuda(given) : gpu::Target{},
          cuda && given.fault != nullptr ? Tensor(given.fault, DType::i32, {}) : Tensor()};
}

}  // namespace ropekit::detail
