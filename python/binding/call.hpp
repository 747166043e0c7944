// One call's arguments, read in order. They are flat because a torch op's are: the schemas in
// ropekit/torch.py list the same arguments in the same order, and ropekit/_arguments.py lays them out.
#pragma once

#include <vector>

#include "python/binding/array.hpp"
#include "ropekit/ropekit.hpp"

namespace ropekit::python {

// An argument that is None, or past the last one given, is absent or zero.
class Call {
 public:
  // The arguments start with a stream's address or None, and then a Rope or an array of its bytes. They come
  // as one tuple, which nanobind passes faster than *args.
  explicit Call(const nb::tuple& arguments);

  Tensor read(const char* name) { return array(name, Access::read); }
  Tensor written(const char* name) { return array(name, Access::write); }

  template <class T>
  T scalar() {
    const nb::handle value = next();
    return value.is_none() ? T{} : nb::cast<T>(value);
  }

  // Takes the last arguments: threads, backend, dependent_launch and fault.
  Backend backend();

  // Calls an operation of the C++ API where the arrays are, without the GIL.
  template <class Operation, class Args>
  auto run(const Operation& operation, const Args& args) {
    const Backend where = backend();
    const nb::gil_scoped_release unlocked;
    return operation(rope_, args, where);
  }

 private:
  nb::handle next();
  Tensor array(const char* name, Access access);

  const nb::tuple& arguments_;
  size_t taken_ = 0;
  nb::handle stream_;
  Rope rope_;
  std::vector<Array> arrays_;
  const char* first_name_ = nullptr;  // Of the array that decides the device.
};

// "reference", the name of a SIMD target, or empty for the best one.
Backend cpu_backend(const std::string& name, int threads);

// What `backend` may be on this machine.
std::vector<std::string> backend_names();

}  // namespace ropekit::python
