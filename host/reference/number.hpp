// The oracle's arithmetic, which shares nothing with the fast paths.
#pragma once

#include <complex>
#include <cstdint>

#include "ropekit/cpp/tensor.hpp"

namespace ropekit::detail::reference {

using Real = long double;
using Complex = std::complex<Real>;

// e^(i * position * frequency), good to 1e-18 at every position.
Complex turn(int64_t position, double frequency);

// Element `index` of a contiguous array of any floating dtype, or of bytes.
Real load(const void* data, DType dtype, int64_t index = 0);

// Rounds once, to nearest even. FP8 and FP4 saturate, and the others overflow to infinity. A value for an
// integer or for e8m0 must fit it.
void store(void* data, DType dtype, int64_t index, Real value);

}  // namespace ropekit::detail::reference
