// Scores of fixed content, as the matrix product that ropekit/detail/decay/fixed_weights.hpp derives.
#include "host/simd/decay/aligned_floats.hpp"
#include "host/simd/decay/scorer.hpp"
#include "host/simd/highway.hpp"
#include "ropekit/detail/decay/fixed_weights.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "host/simd/decay/fixed_scores.cpp"
#include <hwy/foreach_target.h>

#include "host/simd/angles-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ropekit::detail::simd::HWY_NAMESPACE {
namespace {

// The sums of six tiles by a few vectors of offsets fill three quarters of the registers.
constexpr int kTiles = 6;
constexpr int kVectors = kLanes == 16 ? 4 : 2;
constexpr int kPanel = kVectors * kLanes;
constexpr int kReach = 128;  // Keys on each side of a tile's middle. A guess: 64 KiB of table at 64 pairs.
constexpr int kTile = 2 * kReach;
static_assert(kTiles * kTile <= kMostSegmentScores);

using Sums = Floats<Full>[kTiles][kVectors];
using TileWeights = float[kTiles][2 * kMaxPairs];  // Real parts, then imaginary parts.

// sums[t][u] = sum over pairs of weights[t][first + pair] * panel[pair][u].
HWY_INLINE void multiply(const TileWeights& weights, int first, const float* panel, int pairs, Sums& sums) {
  const Full d;
  HWY_UNROLL(24)
  for (int i = 0; i < kTiles * kVectors; ++i) sums[i / kVectors][i % kVectors] = splat(d, 0.0F);
  for (int pair = 0; pair < pairs; ++pair) {
    Floats<Full> offsets[kVectors];
    HWY_UNROLL(4)
    for (int v = 0; v < kVectors; ++v) offsets[v] = load(d, panel + pair * kPanel + v * kLanes);
    HWY_UNROLL(6)
    for (int tile = 0; tile < kTiles; ++tile) {
      const auto weight = splat(d, weights[tile][first + pair]);
      HWY_UNROLL(4)
      for (int v = 0; v < kVectors; ++v) sums[tile][v] = mul_add(weight, offsets[v], sums[tile][v]);
    }
  }
}

HWY_INLINE Floats<Full> reversed(Floats<Full> lanes) {
#if ROPEKIT_VECTORS
  return hn::Reverse(Full(), lanes);
#else
  return lanes;
#endif
}

class FixedScorer final : public Scorer {
 public:
  FixedScorer(const Spec& spec, const Content& content, int64_t query)
      : halves_(spec), offsets_(2 * kReach * spec.pairs), query_(query) {
    shape = {kTiles * kTile, HeadSets::of(content, 1), spec.pairs / 2 + 4};
    for (uint64_t& step : halves_.step) step /= 2;
    weigh(spec, content);
    float angles[2 * kMaxPairs];
    for (int u = 0; u < kReach; ++u) {
      write_angles(halves_, {{2 * u + 1}}, 1, {1, 1}, angles);
      float* column = offsets_.data() + u / kPanel * kPanel * 2 * spec.pairs + u % kPanel;
      for (int row = 0; row < 2 * spec.pairs; ++row) column[row * kPanel] = angles[row];
    }
  }

  void score(int64_t first, Range /*keys*/, const HeadBlock& /*block*/, float* scores) const override {
    const Full d;
    const int pairs = halves_.pairs;
    HWY_ALIGN TileWeights weights;
    for (int tile = 0; tile < kTiles; ++tile) turn_weights(first - query_ + tile * kTile, weights[tile]);
    const auto plain = splat(d, plain_);
    for (int u = 0; u < kReach; u += kPanel) {
      const float* panel = offsets_.data() + u * 2 * pairs;
      Sums even, odd;
      multiply(weights, 0, panel, pairs, even);
      multiply(weights, pairs, panel + pairs * kPanel, pairs, odd);
      HWY_UNROLL(24)
      for (int i = 0; i < kTiles * kVectors; ++i) {
        const int tile = i / kVectors, vector = i % kVectors, offset = u + vector * kLanes;
        float* middle = scores + tile * kTile + kReach;
        const auto both = even[tile][vector] + plain;
        store(d, both - odd[tile][vector], middle + offset);
        store(d, reversed(both + odd[tile][vector]), middle - offset - kLanes);
      }
    }
  }

 private:
  void weigh(const Spec& spec, const Content& content) {
    const FixedWeights<ReadElement> weights{Channels::of(spec), content, {content.dtype}};
    for (int pair = 0; pair < spec.pairs; ++pair) {
      const Weight weight = weights.of_pair(pair);
      real_[pair] = weight.real;
      imaginary_[pair] = weight.imaginary;
    }
    plain_ = static_cast<float>(weights.of_plain(0, 1));
  }

  // g for the tile that starts at this signed distance.
  void turn_weights(int64_t start, float* turned) const {
    const int pairs = halves_.pairs;
    write_angles(halves_, {{2 * start + kTile - 1}}, 1, {1, 1}, turned);
    for_lanes(0, pairs, [&](auto d, int i) ROPEKIT_INLINE_LAMBDA {
      auto real = load(d, real_ + i);
      auto imaginary = load(d, imaginary_ + i);
      rotate_lanes(real, imaginary, load(d, turned + i), load(d, turned + pairs + i));
      store(d, real, turned + i);
      store(d, imaginary, turned + pairs + i);
    });
  }

  Spec halves_;            // A tile's middle lies between two keys, so positions count halves.
  AlignedFloats offsets_;  // [panel][each pair's cosine, then each pair's sine][offset]
  int64_t query_;
  float real_[kMaxPairs] = {};
  float imaginary_[kMaxPairs] = {};
  float plain_ = 0;  // What the pass-through channels add.
};

std::unique_ptr<Scorer> make_fixed_scorer(const Spec& spec, const Content& content, int64_t query) {
  return std::make_unique<FixedScorer>(spec, content, query);
}

}  // namespace
}  // namespace ropekit::detail::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ropekit::detail::simd {

std::unique_ptr<Scorer> fixed_scorer(ropekit_simd simd, const Spec& spec, const Content& content,
                                     int64_t query) {
  return ROPEKIT_FOR_TARGET(simd, make_fixed_scorer)(spec, content, query);
}

}  // namespace ropekit::detail::simd
#endif
