// A Python array, seen through DLPack as a ropekit::Tensor.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <memory>
#include <optional>
#include <string>

#include "python/binding/dlpack.hpp"
#include "ropekit/cpp/tensor.hpp"

namespace ropekit::python {

namespace nb = nanobind;

// A GPU's ordinal, or nothing for the CPU.
using Device = std::optional<int>;

std::string describe(Device device);

enum class Access { read, write };

// The dtype of a uint8 array, which only a serialized Rope may have. The C API lacks it.
constexpr ropekit_dtype kBytes = -1;

[[noreturn]] void refuse_dtype(nb::handle object, const char* name);

// Keeps the memory alive, and never copies it. It is made and destroyed under the GIL. nb::ndarray is
// slower, and tells the producer of no stream and the caller of no reason.
class Array {
 public:
  // `name` is for errors. `stream` is None, or the address of the CUDA stream that will touch the memory.
  Array(nb::handle object, const char* name, Access access, nb::handle stream);

  [[nodiscard]] const Tensor& tensor() const { return tensor_; }
  [[nodiscard]] Device device() const { return device_; }

  // The stream on which the array's library is working, or the default stream if it does not say.
  [[nodiscard]] void* current_stream() const;

 private:
  struct Release {
    void operator()(dlpack::ManagedTensor* managed) const {
      if (managed->deleter != nullptr) managed->deleter(managed);
    }
  };

  void import_by_protocol(nb::handle object, const char* name, Access access, nb::handle stream);
  void import_extension_dtype(nb::handle object, const char* name, Access access);
  void view(const nb::dlpack::dltensor& source, uint64_t flags, const char* name, Access access);

  const dlpack::Exchange* exchange_ = nullptr;
  std::unique_ptr<dlpack::ManagedTensor, Release> exchanged_;
  nb::object capsule_;  // Never consumed, so releasing it releases the tensor.
  Tensor tensor_;
  Device device_;
};

}  // namespace ropekit::python
