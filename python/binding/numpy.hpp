// Reads a NumPy array's fields directly. That saves the call to `__dlpack__` and its allocations, and for the
// dtypes of ml_dtypes, which NumPy does not export, a failed export as well. On one token, `apply_and_cache_`
// was measured to take 0.7 us longer without it in f32, and 18 us longer in bf16.
#pragma once

#include <Python.h>

#include <optional>

#include "ropekit/cpp/tensor.hpp"

namespace ropekit::python {

// Gives nothing for any other object, and for an array that is unusual or that a call would refuse. DLPack
// then exports it, or says why it cannot.
std::optional<Tensor> plain_numpy_array(PyObject* object, bool will_write);

}  // namespace ropekit::python
