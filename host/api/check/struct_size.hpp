// Checks that a caller's struct has the layout that this library was built with.
#pragma once

#include "host/refusal.hpp"
#include "ropekit/c/rope.h"

namespace ropekit::detail {

// No field but `struct_size` may be read before this, since the caller's struct could be shorter than ours.
template <class Struct>
Struct& checked_struct(Struct* given, const char* name) {
  if (given == nullptr) refuse(name, " is null");
  if (given->struct_size != sizeof(Struct)) {
    refuse(name, ".struct_size is ", given->struct_size, ", but must be ", sizeof(Struct),
           "; set it to the struct's sizeof, and rebuild with the headers of ropekit " ROPEKIT_VERSION);
  }
  return *given;
}

// For a struct that the caller may leave out. A null pointer reads as a struct with every field unset.
template <class Struct>
const Struct& checked_struct_or_unset(const Struct* given, const char* name) {
  static constexpr Struct kUnset{};
  return given != nullptr ? checked_struct(given, name) : kUnset;
}

// Checks the sizes of the options and of the scaling that they point to. host/model checks their values.
inline const ropekit_rope_options& checked_rope_options(const ropekit_rope_options* given) {
  const ropekit_rope_options& options = checked_struct(given, "options");
  if (options.scaling != nullptr) checked_struct(options.scaling, "scaling");
  return options;
}

}  // namespace ropekit::detail
