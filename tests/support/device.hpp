// What lets one suite run on every back end: a device, and arrays that live on it.
#pragma once

#include <gtest/gtest.h>

#include <cstddef>
#include <deque>
#include <functional>
#include <string>
#include <vector>

#include "ropekit/ropekit.hpp"
#include "tests/support/gpu_skip.hpp"

namespace ropekit::test {

// Memory that the host cannot address.
struct Transport {
  void* (*allocate)(size_t bytes);
  void (*release)(void* data);
  void (*copy)(void* to, const void* from, size_t bytes);
  void (*synchronize)();
  int (*multiprocessors)();
  // Counts the library's kernels that this process has not launched. Only the emulator can tell.
  size_t (*kernels_not_launched)() = nullptr;
};

struct Device {
  std::string name;
  Backend backend;
  const Transport* transport = nullptr;  // Null on the CPU.

  [[nodiscard]] bool is_cuda() const { return transport != nullptr; }
  [[nodiscard]] bool is_oracle() const { return backend.get()->kind == ROPEKIT_BACKEND_REFERENCE; }
};

inline void PrintTo(const Device& device, std::ostream* stream) { *stream << device.name; }

// The devices of this executable. Each links its own definition.
std::vector<Device> devices();

inline Device oracle() { return {"oracle", Reference{}}; }
inline Device portable() { return {"portable", Host{.simd = Simd::portable}}; }

// The fixture of a parity suite. ROPEKIT_ON_EVERY_DEVICE(Name) declares one.
class OnDevice : public ::testing::TestWithParam<Device> {
 protected:
  void SetUp() override {
    if (device().is_cuda()) skip_without_gpu();
  }
  static const Device& device() { return GetParam(); }
};

// NOLINTBEGIN(bugprone-macro-parentheses): the argument names a class.
#define ROPEKIT_ON_EVERY_DEVICE(suite)                                               \
  class suite : public ::ropekit::test::OnDevice {};                                 \
  INSTANTIATE_TEST_SUITE_P(, suite, ::testing::ValuesIn(::ropekit::test::devices()), \
                           ::testing::PrintToStringParamName())
// NOLINTEND(bugprone-macro-parentheses)

// Elements that a test reads and writes on the host, and views that point to their copy on the device.
class Array {
 public:
  // Exactly `size` elements, with every bit set: NaN, or -1.
  Array(const Device& device, DType dtype, int64_t size);
  ~Array();
  Array(const Array&) = delete;
  Array& operator=(const Array&) = delete;

  [[nodiscard]] DType dtype() const { return dtype_; }
  [[nodiscard]] int64_t size() const { return std::ssize(bytes_) / size_of(dtype_); }
  [[nodiscard]] const std::vector<std::byte>& bytes() const { return bytes_; }

  [[nodiscard]] double get(int64_t index) const;
  [[nodiscard]] uint64_t bits(int64_t index) const;
  [[nodiscard]] std::vector<double> values() const;
  void set(int64_t index, double value);  // Rounds as the oracle does.
  void set_bits(int64_t index, uint64_t value);

  [[nodiscard]] Tensor view(std::initializer_list<int64_t> shape, std::initializer_list<int64_t> strides = {},
                            int64_t first = 0) const;
  [[nodiscard]] Tensor list() const { return view({size()}); }

 private:
  friend class Workspace;

  DType dtype_;
  std::vector<std::byte> bytes_;
  const Transport* transport_;
  void* data_;
};

// The arrays of one test.
class Workspace {
 public:
  explicit Workspace(Device device) : device_(std::move(device)) {}

  [[nodiscard]] const Backend& backend() const { return device_.backend; }

  Array& array(DType dtype, int64_t size) { return arrays_.emplace_back(device_, dtype, size); }
  Array& array_of(DType dtype, const std::vector<double>& values);

  // Sends every array to the device, makes the calls, and fetches every array, even if they throw. Returns
  // the fault word.
  uint32_t run(const std::function<void(const Backend&)>& calls);

 private:
  Device device_;
  std::deque<Array> arrays_;
};

}  // namespace ropekit::test
