// How the token kernel reads an operand's input and writes its output, which both lie by token.
#pragma once

#include "kernels/rotate/token/place.cuh"

namespace ropekit::detail::gpu {

template <class K>
class Activations {
 public:
  using Packed = typename K::Packed;

  __device__ __forceinline__ Activations(const Place<K>& place, const Shares<K>& shares)
      : place_(place), shares_(shares) {}

  __device__ __forceinline__ void load(Packed* held) {
    first_ = first_share_in(shares_.operand.in);
    shares_.for_each_head(shares_.own_heads, [&](int h) {
      held[h] = Packed::load(head_at(first_, h, shares_.operand.in), gap_bytes(),
                             shares_.needs(kActivationsByWords));
    });
    if (!K::kDecode) turn_to_output();  // That frees the registers that hold the place.
  }

  // Only the first `heads` of the thread's heads are stored.
  __device__ __forceinline__ void collect(int heads) {
    stored_ = !K::has(kCache) || shares_.needs(kOutput) ? heads : 0;
    if (K::kDecode) turn_to_output();
  }

  __device__ __forceinline__ void store(int h, const Packed& packed) const {
    if (h < stored_)
      packed.store(head_at(first_, h, shares_.operand.out), gap_bytes(), shares_.needs(kActivationsByWords));
  }

 private:
  static constexpr unsigned kSize = sizeof(typename K::Element);

  [[nodiscard]] __device__ __forceinline__ char* first_share_in(const FlatHeads& heads) const {
    return address_of(heads, place_.row, shares_.first_head) + shares_.channel * kSize;
  }
  __device__ __forceinline__ void turn_to_output() {
    if (shares_.needs(kSeparateOutput)) first_ = first_share_in(shares_.operand.out);
  }
  [[nodiscard]] __device__ __forceinline__ unsigned gap_bytes() const { return shares_.gap * kSize; }

  const Place<K>& place_;
  const Shares<K>& shares_;
  char* first_;  // This thread's share of its first head: in the input, and then in the output.
  int stored_;   // The heads that have an output.
};

}  // namespace ropekit::detail::gpu
