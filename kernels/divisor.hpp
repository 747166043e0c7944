// Division by a number that is known before the launch.
#pragma once

#include <cstdint>

#include "ropekit/detail/portable.hpp"

namespace ropekit::detail::gpu {

// Division in two instructions, where a GPU would take about twenty. The divisor and the dividends are below
// 2^31.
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
