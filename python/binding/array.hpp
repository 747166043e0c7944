// A Python array, seen through DLPack as a ropekit::Tensor.
#pragma once

#include <dlpack/dlpack.h>
#include <nanobind/nanobind.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "ropekit/cpp/tensor.hpp"

namespace ropekit::python {

namespace nb = nanobind;

// A GPU's ordinal, or nothing for the CPU.
using Device = std::optional<int>;

// The address of a CUDA stream. Zero is the legacy default stream.
using Stream = uintptr_t;

std::string describe(Device device);

enum class Access { read, write };

// A call that only moves elements takes them as opaque. Any dtype then stands as one of ropekit's that has
// the same size.
enum class Elements { numbers, opaque };

// An Array keeps its memory alive and never copies it. It must be made and destroyed under the GIL.
// nanobind's own ndarray is slower, cannot name a stream, and does not say why it refuses an array.
class Array {
 public:
  // `name` appears in error messages. If `stream` is given, the array's library is asked to make that stream
  // wait for its pending work. Otherwise the array is to be used on its library's current stream.
  Array(nb::handle object, const char* name, Access access, std::optional<Stream> stream,
        Elements elements = Elements::numbers);

  [[nodiscard]] const Tensor& tensor() const { return tensor_; }
  [[nodiscard]] Device device() const { return device_; }
  [[nodiscard]] bool is_torch() const { return is_torch_; }

  // The stream on which a GPU array may be used.
  [[nodiscard]] Stream stream() const { return stream_; }

  // The stream on which its library works, and so reuses its memory.
  [[nodiscard]] Stream library_stream() const { return library_stream_; }

 private:
  struct Release {
    void operator()(DLManagedTensorVersioned* managed) const {
      if (managed->deleter != nullptr) managed->deleter(managed);
    }
  };

  void import_by_exchange(const DLPackExchangeAPI& exchange, nb::handle object, const char* name,
                          Access access);
  void import_by_method(nb::handle object, const char* name, Access access);
  void import_ml_dtype(nb::handle object, const char* name, Access access);
  void view(const DLTensor& source, uint64_t flags, const char* name, Access access);

  // One of these two keeps the memory. `owner_` is the array itself, or its capsule. That is never marked as
  // consumed, so it frees its tensor itself.
  std::unique_ptr<DLManagedTensorVersioned, Release> exchanged_;
  nb::object owner_;
  Tensor tensor_;
  Device device_;
  Stream stream_ = 0;
  Stream library_stream_ = 0;
  Elements elements_;
  bool is_torch_ = false;
};

}  // namespace ropekit::python
