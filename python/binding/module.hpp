// The parts of ropekit._core. ropekit/_core.pyi lists what they define.
#pragma once

#include <nanobind/nanobind.h>

#include "ropekit/cpp/error.hpp"

namespace ropekit::python {

void bind_rope(nanobind::module_& module);
void bind_rotate(nanobind::module_& module);
void bind_decay(nanobind::module_& module);
void bind_direct_calls(nanobind::module_& module);

// Sets a Python error of the given type, with the refusal's message.
void set_error(PyObject* type, const Error& refusal);

}  // namespace ropekit::python
