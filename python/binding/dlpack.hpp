// The part of DLPack 1.3's ABI that nanobind does not declare.
#pragma once

#include <nanobind/ndarray.h>

#include <cstdint>

namespace ropekit::python::dlpack {

struct Version {
  uint32_t major;
  uint32_t minor;
};

constexpr uint64_t kReadOnly = 1;
constexpr uint64_t kCopied = 2;

struct ManagedTensor {
  Version version;
  void* owner;
  void (*deleter)(ManagedTensor*);
  uint64_t flags;
  nanobind::dlpack::dltensor tensor;
};

// An array type's table of C functions, each of which gives 0 or sets a Python error. For a torch tensor this
// is much faster than `__dlpack__`, and orders no streams, so it is safe while a graph is being captured.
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
