// Division by a number that is known before the launch.
#pragma once

#include <cstdint>

#include "ropekit/detail/portable.hpp"

namespace ropekit::detail::gpu {

// Division by a multiply and a shift, since a GPU takes about a hundred instructions for a 64-bit one.
// Exact for any dividend from 0 to 2^63 - 1.
class Divisor {
 public:
  struct Result {
    int64_t quotient;
    int64_t remainder;
  };

  Divisor() = default;
  explicit Divisor(int64_t value) : value_(greater<int64_t>(value, 1)) {
    const auto divisor = static_cast<uint64_t>(value_);
    while (uint64_t{1} << shift_ < divisor) ++shift_;
    magic_ =
        static_cast<uint64_t>((static_cast<__uint128_t>((uint64_t{1} << shift_) - divisor) << 64) / divisor) +
        1;
  }

  [[nodiscard]] ROPEKIT_HD Result divide(int64_t dividend) const {
    const auto n = static_cast<uint64_t>(dividend);
#ifdef __CUDA_ARCH__
    const uint64_t high = __umul64hi(n, magic_);
#else
    const auto high = static_cast<uint64_t>(static_cast<__uint128_t>(n) * magic_ >> 64);
#endif
    const auto quotient = static_cast<int64_t>((high + n) >> shift_);
    return {quotient, dividend - quotient * value_};
  }

 private:
  uint64_t magic_ = 1;
  int64_t value_ = 1;
  int32_t shift_ = 0;
};

// The same in two instructions, for a divisor and dividends below 2^31.
class alignas(8) ShortDivisor {
 public:
  ShortDivisor() = default;
  explicit ShortDivisor(int64_t value) : value_(static_cast<uint32_t>(greater<int64_t>(value, 1))) {
    while (uint64_t{1} << shift_ < value_) ++shift_;
    shift_ += 31;
    magic_ = static_cast<uint32_t>(((uint64_t{1} << shift_) + value_ - 1) / value_);
  }

  [[nodiscard]] ROPEKIT_HD uint32_t quotient(uint32_t dividend) const {
    return static_cast<uint32_t>(uint64_t{dividend} * magic_ >> shift_);
  }
  [[nodiscard]] ROPEKIT_HD uint32_t value() const { return value_; }

 private:
  uint32_t magic_ = 1;
  uint32_t shift_ = 0;
  uint32_t value_ = 1;
};

}  // namespace ropekit::detail::gpu
