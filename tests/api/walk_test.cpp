// The ways in which the host path walks a call: by blocks of pairs, batches of heads and tiles of tokens.
#include <bit>
#include <cmath>
#include <cstring>
#include <functional>
#include <random>

#include "ropekit/detail/minifloat.hpp"
#include "tests/support/scenario.hpp"

namespace ropekit::test {
namespace {

std::vector<Device> vector_targets() {
  std::vector<Device> targets;
  for (const Simd simd : {Simd::avx2, Simd::avx512, Simd::neon}) {
    if (name(simd) != nullptr) targets.push_back({name(simd), Host{.simd = simd}});
  }
  return targets;
}

// This reaches each unrolled size, and each way in which a slice can end.
TEST(Walks, EveryNumberOfPairsMatchesTheOracle) {
  for (const Device& device : vector_targets()) {
    for (int pairs = 1; pairs <= 128; pairs += pairs < 64 ? 1 : 16) {
      for (const DType dtype : kFloatDTypes) {
        for (const Pairing pairing : kPairings) {
          Scenario scenario{
              .rope{2 * pairs, pairing, 1e4}, .dtype = dtype, .seq = 2, .q_heads = 2, .k_heads = 1};
          ASSERT_TRUE(matches_oracle(device, scenario));
          scenario.layout = Layout::bhsd;
          ASSERT_TRUE(matches_oracle(device, scenario));
          scenario.q_norm = NormChoice{};
          ASSERT_TRUE(matches_oracle(device, scenario));
        }
      }
    }
  }
}

TEST(Walks, ATileMayRunAlongABatchOfSingleTokens) {
  for (const PositionForm positions : {PositionForm::ids, PositionForm::offsets}) {
    EXPECT_TRUE(
        matches_oracle({"best", Host{}},
                       {.rope{8, Pairing::split_half, 1e4}, .batch = 150, .seq = 1, .positions = positions}));
  }
}

TEST(Walks, ANormTakesSeveralBatchesOfHeads) {
  for (const NormChoice& norm : {NormChoice{}, {.across_heads = true}, {.layer_norm = true}}) {
    EXPECT_TRUE(matches_oracle({"best", Host{}},
                               {.seq = 2, .q_heads = 67, .k_heads = 33, .q_norm = norm, .k_norm = norm}));
  }
}

// A head far from zero makes its whole batch take a second pass.
TEST(Walks, AHeadsLayerNormDoesNotDependOnItsNeighbours) {
  constexpr int kDim = 70;
  const Rope rope({.head_dim = kDim, .pairing = Pairing::interleaved, .theta = 1e4});
  const auto first_head = [&](float mean_of_second) {
    std::vector<float> values(2 * kDim);
    for (int i = 0; i < 2 * kDim; ++i)
      values[i] = std::sin(static_cast<float>(i * i)) + (i < kDim ? 0.2F : mean_of_second);
    rotate(
        rope,
        {.q = Tensor(values.data(), DType::f32, {1, 2, kDim}), .positions = 5, .q_layer_norm = LayerNorm{}},
        Host{});
    return std::vector(values.begin(), values.begin() + kDim);
  };
  EXPECT_EQ(first_head(0), first_head(1e4));
}

// Only a separate output of over 32 MiB that starts on a cache line is written past the caches.
TEST(Walks, AStreamedOutputHasTheBitsOfAnyOther) {
  constexpr int64_t kHeads = 33, kDim = 128, kBytes = kHeads * kDim * 4 * 1990;
  std::vector<uint16_t> input(kBytes / 2), room(kBytes + 128);
  for (size_t i = 0; i < input.size(); ++i) input[i] = static_cast<uint16_t>(0x3C00 + i % 509);
  uint16_t* on_a_line = room.data() + -reinterpret_cast<uintptr_t>(room.data()) % 64 / 2;
  uint16_t* off_a_line = on_a_line + kBytes / 2 + 2;
  for (const Device& device : vector_targets()) {
    for (const DType dtype : kFloatDTypes) {
      for (const Pairing pairing : kPairings) {
        const Rope rope({.head_dim = kDim, .pairing = pairing, .theta = 1e4});
        const auto heads = [&](uint16_t* data) {
          return Tensor(data, dtype, {kBytes / size_of(dtype) / kHeads / kDim, kHeads, kDim});
        };
        const RotateArgs forward{.q = heads(input.data()), .q_norm = RmsNorm{.gain = Gain::none}};
        const std::function<void(const Tensor&)> calls[] = {
            [&](const Tensor& out) { rotate(rope, {.q = forward.q, .q_out = out}, device.backend); },
            [&](const Tensor& out) {
              rotate(rope, {.q = forward.q, .q_out = out, .q_norm = forward.q_norm}, device.backend);
            },
            [&](const Tensor& out) {
              rotate_backward(rope, {.forward = forward, .q{forward.q, out}}, device.backend);
            }};
        for (const auto& call : calls) {
          call(heads(on_a_line));
          call(heads(off_a_line));
          EXPECT_EQ(std::memcmp(on_a_line, off_a_line, kBytes), 0) << device.name << ", " << name(dtype);
        }
      }
    }
  }
}

// It rounds an estimate where it can. Any 16 bits are an input here, and the angles are long enough to
// overflow.
TEST(Walks, ThePortableTargetRoundsEachPairAsAFusedMultiplyAddDoes) {
  constexpr int kPairs = 100, kTokens = 2000;
  const Rope rope({.head_dim = 2 * kPairs, .pairing = Pairing::interleaved, .theta = 1e4});
  std::mt19937 random(1);
  std::vector<float> table(2 * kPairs * kTokens);
  for (float& entry : table) entry = std::uniform_real_distribution<float>(-3, 3)(random);
  std::vector<uint16_t> input(table.size());
  // A pair's members have about the same size, so that their products often cancel.
  for (size_t i = 0; i < input.size(); ++i)
    input[i] = static_cast<uint16_t>(i % 2 == 0 ? random() : input[i - 1] ^ (random() & 0x80FF));
  for (const DType dtype : {DType::f16, DType::bf16}) {
    const auto widen = [&](uint16_t bits) {
      return dtype == DType::f16 ? detail::F16{bits}.widen() : std::bit_cast<float>(uint32_t{bits} << 16);
    };
    const auto narrow = [&](float value) {
      const auto bits = std::bit_cast<uint32_t>(value);
      return dtype == DType::f16 ? detail::F16::from(value).bits
                                 : static_cast<uint16_t>((bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
    };
    std::vector<uint16_t> got = input;
    rotate(rope,
           {.q = Tensor(got.data(), dtype, {kTokens, 2 * kPairs}),
            .table = Tensor(table.data(), DType::f32, {kTokens, 2 * kPairs})},
           Host{.simd = Simd::portable});
    for (int i = 0; i < std::ssize(input); ++i) {
      const int angle = i / (2 * kPairs) * 2 * kPairs + i / 2 % kPairs;
      const float sin = i % 2 == 0 ? -table[angle + kPairs] : table[angle + kPairs];
      const float want = std::fma(widen(input[i ^ 1]), sin, widen(input[i]) * table[angle]);
      ASSERT_TRUE(std::isnan(want) ? std::isnan(widen(got[i])) : got[i] == narrow(want))
          << name(dtype) << ", element " << i;
    }
  }
}

// In a double, each of these sums falls exactly between two floats, which the true one does not.
TEST(Walks, AMultiplyAddIsRoundedOnce) {
  EXPECT_EQ(detail::multiply_add(0x1.000002p-12F, 0x1.fffffcp-13F, 0x1.000002p0F), 0x1.000002p0F);
  EXPECT_EQ(detail::multiply_add(0x1.000002p-75F, 0x1.fffffcp-76F, 0x1.00001p-129F), 0x1.00001p-129F);
}

}  // namespace
}  // namespace ropekit::test
