// The part of the CUDA runtime that the library and the parity suite call. Every call completes at once.
#include <cuda_runtime.h>

#include <algorithm>
#include <cstdlib>

namespace {

constexpr int kDevices = 2;
// Few, so that small tests reach the plans for a full GPU as well as those for an idle one.
constexpr int kMultiprocessors = 2;

thread_local int current_device = 0;

}  // namespace

cudaError_t cudaGetDeviceCount(int* count) {
  *count = kDevices;
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int* device) {
  *device = current_device;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  if (device < 0 || device >= kDevices) return cudaErrorInvalidDevice;
  current_device = device;
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attr, int device) {
  if (attr != cudaDevAttrMultiProcessorCount) return cudaErrorNotSupported;
  if (device != current_device) return cudaErrorInvalidDevice;  // The launch that follows would go astray.
  *value = kMultiprocessors;
  return cudaSuccess;
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attr, const void* /*func*/) {
  *attr = {};
  attr->ptxVersion = 90;
  return cudaSuccess;
}

// Exactly as large as asked, so that ASan sees one byte too far, and NaN in every dtype. A huge one stays
// untouched after its start, so that it costs only addresses.
cudaError_t cudaMalloc(void** devPtr, size_t size) {
  if (posix_memalign(devPtr, 256, size) != 0) return cudaErrorMemoryAllocation;
  return cudaMemset(*devPtr, 0xFF, std::min(size, size_t{64} << 20));
}

cudaError_t cudaFree(void* devPtr) {
  std::free(devPtr);
  return cudaSuccess;
}

cudaError_t cudaMemcpy(void* dst, const void* src, size_t count, cudaMemcpyKind /*kind*/) {
  std::memcpy(dst, src, count);
  return cudaSuccess;
}

cudaError_t cudaMemset(void* devPtr, int value, size_t count) {
  std::memset(devPtr, value, count);
  return cudaSuccess;
}

cudaError_t cudaDeviceSynchronize() { return cudaSuccess; }

const char* cudaGetErrorString(cudaError_t error) {
  return error == cudaErrorInvalidConfiguration ? "invalid configuration argument"
                                                : "an emulated call failed";
}
