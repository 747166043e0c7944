#pragma once

#include <stdexcept>
#include <string>

#include "ropekit/c/types.h"
#include "ropekit/cpp/fwd.hpp"

namespace ropekit {

enum class Status : ropekit_status {
  invalid_argument = ROPEKIT_INVALID_ARGUMENT,
  invalid_dtype = ROPEKIT_INVALID_DTYPE,
  invalid_config = ROPEKIT_INVALID_CONFIG,
  unavailable = ROPEKIT_UNAVAILABLE,
  cuda_error = ROPEKIT_CUDA_ERROR,
  out_of_memory = ROPEKIT_OUT_OF_MEMORY,
  cancelled = ROPEKIT_CANCELLED,
  internal_error = ROPEKIT_INTERNAL_ERROR,
};

class Error : public std::runtime_error {
 public:
  Error(Status status, const std::string& message) : std::runtime_error(message), status_(status) {}

  [[nodiscard]] Status status() const noexcept { return status_; }

 private:
  Status status_;
};

namespace detail {

// Calls a function of the C API, supplying its last argument, and throws if it fails.
template <class Function, class... Args>
void call(Function function, Args... args) {
  ropekit_error error;
  const ropekit_status status = function(args..., &error);
  if (status != ROPEKIT_OK) throw Error(static_cast<Status>(status), error.message);
}

// Returns a zeroed struct of the C API, with its size filled in.
template <class Struct>
Struct sized() {
  Struct value{};
  value.struct_size = sizeof value;
  return value;
}

}  // namespace detail
}  // namespace ropekit
