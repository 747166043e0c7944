// DLPack can make a call wait for an array's library, but not the library for the call. This does that.
#pragma once

#include <span>

#include "python/binding/array.hpp"

namespace ropekit::python {

// Makes each stream on which the arrays' libraries work wait for what has been launched on the call's stream.
// A library could otherwise read a result too early, or reuse a dropped array's memory under the kernel. The
// arrays are on one GPU. The host does not wait.
void order_libraries_after_call(std::span<const Array> arrays);

}  // namespace ropekit::python
