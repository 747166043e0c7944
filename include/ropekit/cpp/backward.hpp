// The gradients of `rotate`. ropekit/c/backward.h describes the fields.
#pragma once

#include <cstddef>

#include "ropekit/c/backward.h"
#include "ropekit/cpp/rotate.hpp"

namespace ropekit {

// The gradients that belong to Q, or to K. The first is read, and the others are written.
struct Gradients {
  Tensor of_output{};
  Tensor of_input{};
  Tensor of_weight{};
  Tensor of_bias{};
};

struct BackwardArgs {
  RotateArgs forward{};
  Gradients q{};
  Gradients k{};
  void* scratch = nullptr;
  size_t scratch_bytes = 0;
};

namespace detail {

template <class Function, class... Outputs>
void call_backward(Function function, const Rope& rope, const BackwardArgs& args, const Backend& backend,
                   Outputs*... outputs) {
  const RawRotateArgs forward(args.forward);
  const ropekit_rotate_backward_args raw{sizeof raw,       forward.get(),    args.q.of_output,
                                         args.k.of_output, args.q.of_input,  args.k.of_input,
                                         args.q.of_weight, args.k.of_weight, args.q.of_bias,
                                         args.k.of_bias,   args.scratch,     args.scratch_bytes};
  call(function, rope.get(), &raw, backend.get(), outputs...);
}

}  // namespace detail

// Returns the bytes of scratch that `rotate_backward` needs on this back end.
inline size_t rotate_backward_size(const Rope& rope, const BackwardArgs& args, const Backend& backend) {
  size_t bytes = 0;
  detail::call_backward(ropekit_rotate_backward_size, rope, args, backend, &bytes);
  return bytes;
}

inline void rotate_backward(const Rope& rope, const BackwardArgs& args, const Backend& backend) {
  detail::call_backward(ropekit_rotate_backward, rope, args, backend);
}

}  // namespace ropekit
