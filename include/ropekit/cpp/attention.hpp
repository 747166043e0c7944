// Where softmax attention goes, by distance. ropekit/c/attention.h describes the fields.
#pragma once

#include <cstddef>
#include <cstdint>

#include "ropekit/c/attention.h"
#include "ropekit/cpp/backend.hpp"
#include "ropekit/cpp/rope.hpp"
#include "ropekit/cpp/tensor.hpp"

namespace ropekit {

struct AttentionMassArgs {
  Tensor q{};
  Tensor k{};
  Tensor edges{};
  Tensor queries{};
  int64_t sinks = 0;
  int64_t window = 0;
  double scale = 0;
  Tensor mass{};
  Tensor sink{};
  void* scratch = nullptr;
  size_t scratch_bytes = 0;
};

namespace detail {

inline ropekit_attention_mass_args to_c(const AttentionMassArgs& args) {
  return {sizeof(ropekit_attention_mass_args),
          args.q,
          args.k,
          args.edges,
          args.queries,
          args.sinks,
          args.window,
          args.scale,
          args.mass,
          args.sink,
          args.scratch,
          args.scratch_bytes};
}

}  // namespace detail

// Returns the bytes of scratch that `attention_mass` needs on this back end.
inline size_t attention_mass_size(const Rope& rope, const AttentionMassArgs& args, const Backend& backend) {
  const ropekit_attention_mass_args raw = detail::to_c(args);
  size_t bytes = 0;
  detail::call(ropekit_attention_mass_size, rope.get(), &raw, backend.get(), &bytes);
  return bytes;
}

inline void attention_mass(const Rope& rope, const AttentionMassArgs& args, const Backend& backend) {
  const ropekit_attention_mass_args raw = detail::to_c(args);
  detail::call(ropekit_attention_mass, rope.get(), &raw, backend.get());
}

}  // namespace ropekit
