// What an instance of the token kernel is compiled for, and how its steps ask what is needed.
#pragma once

#include "kernels/rotate/head_share.cuh"
#include "kernels/rotate/token/params.hpp"

namespace ropekit::detail::gpu {

// An `Instance` as a type. Every step of the kernel takes one as its template parameter `K`.
template <class T, int kVectorWidth, bool kAtDecode, Features kCompiled>
struct Compiled {
  static constexpr Features kFeatures = kCompiled;
  static constexpr bool kDecode = kAtDecode;
  static constexpr int kWidth = kVectorWidth;
  static constexpr int kValues = 2 * kWidth;
  static constexpr int kHeads = kDecode ? 1 : most_team_heads(kWidth, sizeof(T));
  static constexpr bool kHoldsCodes = sizeof(T) == 1;  // The input is FP8 or int8, which only a shift takes.
  using Element = T;
  using Packed = PackedShare<T, kWidth>;
  using Params = TokenParams<kFeatures>;

  static ROPEKIT_HD constexpr bool has(Features any) { return (kFeatures & any) != 0; }
};

// What a call or an operand needs.
template <class K>
class Needs {
 public:
  __device__ __forceinline__ explicit Needs(uint32_t needed) : needed_(needed) {}

  // Whether any of these is needed. It is a constant if the instance has none of them.
  __device__ __forceinline__ bool operator()(Features any) const {
    return K::has(any) && opaque(needed_ & in_one_word(any & K::kFeatures)) != 0;
  }

 private:
  uint32_t needed_;
};

}  // namespace ropekit::detail::gpu
