// Our conversions, and the oracle's, against NVIDIA's headers.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>
#include <gtest/gtest.h>

#include "host/reference/number.hpp"
#include "host/simd/element.hpp"
#include "ropekit/detail/rotate/token_scale.hpp"

namespace ropekit::detail {
namespace {

// Every f16 and bf16 value, the ties between neighbours, and the floats next to all of those.
std::vector<float> rounding_probes() {
  std::vector<float> values;
  for (uint32_t bits = 0; bits < 65536; ++bits) {
    const auto half = bit_cast<uint32_t>(__half2float(__half_raw{static_cast<uint16_t>(bits)}));
    for (const uint32_t centre : {half, half + 0x1000, bits << 16, bits << 16 | 0x8000}) {
      for (const uint32_t near : {centre - 1, centre, centre + 1}) {
        if (!std::isnan(bit_cast<float>(near))) values.push_back(bit_cast<float>(near));
      }
    }
  }
  values.push_back(NAN);
  return values;
}

template <class Ours, class Theirs>
void expect_same_rounding(DType dtype) {
  using Bits = decltype(Ours::bits);
  for (const float value : rounding_probes()) {
    const Theirs theirs(value);
    Bits oracle = 0;
    reference::store(&oracle, dtype, 0, value);
    const Ours ours = Ours::from(value);
    const auto oracle_value = static_cast<float>(reference::load(&oracle, dtype));
    if (std::isnan(value)) {
      ASSERT_TRUE(std::isnan(ours.widen()) && std::isnan(oracle_value));
    } else {
      ASSERT_TRUE(ours.bits == bit_cast<Bits>(theirs) && oracle == ours.bits) << value;
      ASSERT_TRUE(ours.widen() == static_cast<float>(theirs) && oracle_value == ours.widen()) << value;
    }
  }
}

TEST(Rounding, AScaleIsTheTrueQuotient) {
  for (const auto& [dtype, limit] :
       {std::pair(DType::i8, 127.0F), {DType::f8_e4m3, 448.0F}, {DType::f4_e2m1, 6.0F}}) {
    for (const uint32_t binade : {bit_cast<uint32_t>(1.0F), bit_cast<uint32_t>(0x1p127F)}) {
      int wrong = 0;
      for (uint32_t mantissa = 0; mantissa < 1U << 23; ++mantissa) {
        const auto largest = bit_cast<float>(binade + mantissa);
        wrong += LargestCode::of(dtype).divide(largest) != largest / limit ? 1 : 0;
      }
      EXPECT_EQ(wrong, 0);
    }
  }
}

TEST(Rounding, E2M1IsTheOracles) {
  for (uint32_t high = 0; high < 1U << 16; ++high) {
    for (const uint32_t low : {0U, 1U, 0xFFFFU}) {
      const auto value = bit_cast<float>(high << 16 | low);
      if (std::isnan(value)) continue;
      uint8_t expected = 0;
      reference::store(&expected, DType::f4_e2m1, 0, value);
      ASSERT_EQ(E2M1::from(value).bits, expected) << value;
      ASSERT_EQ(E2M1{expected}.widen(), reference::load(&expected, DType::f4_e2m1));
    }
  }
}

TEST(Rounding, F16IsNvidias) { expect_same_rounding<F16, __half>(DType::f16); }
TEST(Rounding, Bf16IsNvidias) { expect_same_rounding<simd::BF16, __nv_bfloat16>(DType::bf16); }
TEST(Rounding, E4m3IsNvidiasSaturatingOne) { expect_same_rounding<E4M3, __nv_fp8_e4m3>(DType::f8_e4m3); }
TEST(Rounding, E5m2IsNvidiasSaturatingOne) { expect_same_rounding<E5M2, __nv_fp8_e5m2>(DType::f8_e5m2); }

}  // namespace
}  // namespace ropekit::detail
