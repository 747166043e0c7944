// The part of DLPack 1.3's ABI that nanobind does not declare: the table of C functions by which an array
// type exports its arrays and names its current stream. For a torch tensor, that takes a twentieth of the
// time of `__dlpack__`, and orders no streams, so it is safe while a graph is being captured.
#pragma once

#include <nanobind/ndarray.h>

#include <cstdint>

namespace ropekit::python::dlpack {

struct Version {
  uint32_t major;
  uint32_t minor;
};

struct ManagedTensor {
  static constexpr uint64_t kReadOnly = 1;

  Version version;
  void* owner;
  void (*deleter)(ManagedTensor*);
  uint64_t flags;
  nanobind::dlpack::dltensor tensor;
};

// Each function gives 0, or sets a Python error.
struct Exchange {
  Version version;
  const Exchange* older;
  void* allocate;
  int (*export_tensor)(void* object, ManagedTensor** tensor);
  void* import_tensor;
  void* borrow_tensor;
  int (*current_stream)(int32_t device_type, int32_t device_id, void** stream);
};

}  // namespace ropekit::python::dlpack
