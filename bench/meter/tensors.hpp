// The tensors of one run of a call. Two runs that ask for the same tensors in the same order get the same
// values.
#pragma once

#include <initializer_list>
#include <vector>

#include "bench/meter/runtime.hpp"

namespace ropekit::meter {

class Tensors {
 public:
  using Extents = std::initializer_list<int64_t>;

  // Each tensor of `values` starts this many bytes into its allocation.
  explicit Tensors(int misalignment) : misalignment_(misalignment) {}

  // Random activations, outputs and caches, whose bytes count as moved.
  Tensor values(DType dtype, Extents extents) { return filled(dtype, extents, Traffic::counted); }
  // The same for tables and weights, whose bytes do not.
  Tensor constants(DType dtype, Extents extents) { return filled(dtype, extents, Traffic::set_aside); }
  // Integers below `limit` in a scattered order, which repeat only once all have been used.
  Tensor indices(DType dtype, Extents extents, int64_t limit);
  Tensor scale(float value);

  // Holds every byte to its twin in `expected`.
  void compare_with(const Tensors& expected, int ulps) const;

 private:
  struct Allocation {
    char* data;
    DType dtype;
  };

  Tensor filled(DType dtype, Extents extents, Traffic traffic);
  Tensor blank(DType dtype, Extents extents, Traffic traffic);

  int misalignment_;
  std::vector<Allocation> allocations_;
};

// Writes one element of a tensor of integers or floats. `index` counts elements from the tensor's start.
void set_element(const Tensor& tensor, int64_t index, double value);

}  // namespace ropekit::meter
