// Makes one call, described by key=value arguments, on the host back end and then on CUDA. Each has its own
// copy of the same tensors, and the meter compares every tensor with its twin.
#include <cstdio>

#include "bench/meter/calls.hpp"

int main(int count, char** arguments) try {
  using namespace ropekit;
  const meter::Keys keys({arguments + 1, arguments + count});
  const meter::Tensors expected = run_call(keys, Host{});
  run_call(keys, Cuda{.dependent_launch = keys.is_set("dependent")})
      .compare_with(expected, keys.number("ulps"));
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
