#include "python/binding/module.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <cstring>

#include "python/binding/operation.hpp"

namespace ropekit::python {
namespace {

PyObject* exception_for(Status status) {
  switch (status) {
    case Status::invalid_argument:
    case Status::invalid_config: return PyExc_ValueError;
    case Status::invalid_dtype: return PyExc_TypeError;
    case Status::out_of_memory: return PyExc_MemoryError;
    default: return PyExc_RuntimeError;
  }
}

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& refusal) {
    set_error(exception_for(refusal.status()), refusal);
  }
}

}  // namespace

void set_error(PyObject* type, const Error& refusal) {
  // A message may quote a path that is not UTF-8, or end in the middle of a character.
  const auto size = static_cast<Py_ssize_t>(std::strlen(refusal.what()));
  PyErr_SetObject(type, nb::steal(PyUnicode_DecodeUTF8(refusal.what(), size, "replace")).ptr());
}

}  // namespace ropekit::python

NB_MODULE(_core, module) {
  using namespace ropekit::python;
  nb::register_exception_translator(translate);
  // Ropes that a compiled graph or a cache still holds at exit are not leaks.
  nb::set_leak_warnings(false);
  module.attr("version") = ropekit_version();
  module.def("backends", backend_names, nb::call_guard<nb::gil_scoped_release>());
  module.def(
      "warm_up",
      [](std::optional<int> device) {
        ropekit::warm_up(ropekit::Cuda{nullptr, device});
      },
      nb::arg("device").none(), nb::call_guard<nb::gil_scoped_release>());
  bind_rope(module);
  bind_operation_class(module);
  bind_rotate(module);
  bind_decay(module);
  bind_direct_calls(module);
}
