// The token kernel's factor on each head of Q.
#pragma once

#include "kernels/rotate/token/place.cuh"

namespace ropekit::detail::gpu {

template <class K>
class HeadFactors {
 public:
  __device__ __forceinline__ HeadFactors(const Place<K>& place, const Shares<K>& shares)
      : place_(place), shares_(shares) {}

  __device__ __forceinline__ void request() {
    if (!shares_.needs(kFactor)) return;
    const FlatHeads& factors = shares_.more().factors;
    const char* first = address_of(factors, place_.row, shares_.first_head);
    shares_.for_each_head(shares_.own_heads, [&](int h) {
      held_[h] = *reinterpret_cast<const float*>(head_at(first, h, factors));
    });
  }

  __device__ __forceinline__ void apply(int h, float* values) const {
    map_in_place<K::kValues>(values, [factor = nth(held_, h)](float x) { return multiply(x, factor); });
  }

 private:
  const Place<K>& place_;
  const Shares<K>& shares_;
  float held_[K::kHeads];
};

}  // namespace ropekit::detail::gpu
