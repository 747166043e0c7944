// Stands in for the CUDA runtime. It is one H100, whose memory is shared with device.py, which runs each
// launch. A call of the runtime that is not here fails to link, by name.
#include "bench/meter/runtime.hpp"

#include <cuda_runtime_api.h>
#include <sys/mman.h>

#include <cstdlib>
#include <fstream>
#include <iterator>
#include <map>
#include <sstream>
#include <stdexcept>
#include <vector>

namespace ropekit::meter {
namespace {

constexpr int kMultiprocessors = 132;

const char* pipe_named(const char* variable) {
  const char* path = std::getenv(variable);
  if (path == nullptr) throw std::runtime_error("this program runs only under scripts/meter");
  return path;
}

// Calls a method of device.py's Device, with one line each way. If the meter has given up, so does the
// program.
std::vector<int64_t> send(const std::string& request) {
  static std::ofstream requests(pipe_named("METER_REQUESTS"));
  static std::ifstream replies(pipe_named("METER_REPLIES"));
  requests << request << '\n' << std::flush;
  std::string line;
  if (!getline(replies, line)) std::_Exit(1);
  std::istringstream numbers(line);
  return {std::istream_iterator<int64_t>(numbers), {}};
}

template <class... Words>
std::vector<int64_t> ask(const Words&... words) {
  std::ostringstream request;
  ((request << words << ' '), ...);
  return send(request.str());
}

// A kernel's mangled name, by the address of its host function.
std::string& symbol_of(const void* kernel) {
  static std::map<const void*, std::string> symbols;
  return symbols[kernel];
}

cudaError_t launch(const void* kernel, dim3 grid, dim3 block, void** arguments, size_t shared_bytes) {
  std::ostringstream bytes;
  for (const int64_t size : ask("parameter_sizes", symbol_of(kernel))) {
    const auto* argument = static_cast<const uint8_t*>(*arguments++);
    for (int64_t i = 0; i < size; ++i) bytes << int{argument[i]} << ' ';
  }
  ask("launch", symbol_of(kernel), CUDART_VERSION, grid.x, grid.y, grid.z, block.x, block.y, block.z,
      shared_bytes, bytes.str());
  return cudaSuccess;
}

}  // namespace

void* allocate(size_t bytes, Traffic traffic) {
  const std::vector<int64_t> place = ask("allocate", bytes, traffic == Traffic::counted);
  const int64_t address = place[0], file = place[1], offset = place[2];
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the meter chooses the address.
  void* data = mmap(reinterpret_cast<void*>(address), bytes + 1, PROT_READ | PROT_WRITE,
                    MAP_SHARED | MAP_FIXED_NOREPLACE, static_cast<int>(file), offset);
  if (data == MAP_FAILED) throw std::bad_alloc();
  return data;
}

void compare(const void* allocation, const void* expected, DType dtype, int ulps) {
  ask("compare", name(dtype), allocation, expected, ulps);
}

// Functions with C linkage are the same in every namespace.
extern "C" {

cudaError_t cudaGetDeviceCount(int* count) {
  *count = 1;
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int* device) {
  *device = 0;
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attr, int /*device*/) {
  if (attr != cudaDevAttrMultiProcessorCount) return cudaErrorNotSupported;
  *value = kMultiprocessors;
  return cudaSuccess;
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attr, const void* /*func*/) {
  *attr = {};
  attr->ptxVersion = 90;
  return cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* numBlocks, const void* func,
                                                                   int blockSize, size_t dynamicSMemSize,
                                                                   unsigned /*flags*/) {
  *numBlocks = static_cast<int>(ask("occupancy", symbol_of(func), blockSize, dynamicSMemSize)[0]);
  return cudaSuccess;
}

cudaError_t cudaLaunchKernel(const void* func, dim3 gridDim, dim3 blockDim, void** args, size_t sharedMem,
                             cudaStream_t /*stream*/) {
  return launch(func, gridDim, blockDim, args, sharedMem);
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* config, const void* func, void** args) {
  return launch(func, config->gridDim, config->blockDim, args, config->dynamicSmemBytes);
}

const char* cudaGetErrorString(cudaError_t /*error*/) { return "the meter's runtime lacks this"; }

// nvcc's host code calls these to register its kernels.
// NOLINTBEGIN(bugprone-reserved-identifier): the names are CUDA's.
void** __cudaRegisterFatBinary(void* /*binary*/) { return nullptr; }
void __cudaRegisterFatBinaryEnd() {}
void __cudaUnregisterFatBinary() {}
void __cudaInitModule() {}
void __cudaRegisterVar() {}
void __cudaRegisterFunction(void** /*binary*/, const void* kernel, char* /*function*/, const char* symbol) {
  symbol_of(kernel) = symbol;
}

// It refers to these too, but calls them only for a launch with <<<...>>>, which nothing here uses.
cudaError_t __cudaPopCallConfiguration() { return cudaErrorNotSupported; }
cudaError_t __cudaGetKernel() { return cudaErrorNotSupported; }
cudaError_t __cudaLaunchKernel() { return cudaErrorNotSupported; }
// NOLINTEND(bugprone-reserved-identifier)

}  // extern "C"
}  // namespace ropekit::meter
