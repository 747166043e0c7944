#include "tests/support/device.hpp"

namespace ropekit::test {

std::vector<Device> devices() {
  std::vector<Device> all{oracle()};
  for (const Simd simd : {Simd::portable, Simd::avx2, Simd::avx512, Simd::neon}) {
    if (name(simd) != nullptr) all.push_back({name(simd), Host{.simd = simd}});
  }
  return all;
}

}  // namespace ropekit::test
