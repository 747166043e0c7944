// The inner loop of real content: a few keys, loaded and rotated once, against each head of a bundle.
#if defined(ROPEKIT_SIMD_DOTS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef ROPEKIT_SIMD_DOTS_INL
#undef ROPEKIT_SIMD_DOTS_INL
#else
#define ROPEKIT_SIMD_DOTS_INL
#endif

#include <algorithm>

#include "host/simd/access-inl.hpp"
#include "host/simd/key_chunks.hpp"
#include "host/simd/scorer.hpp"

HWY_BEFORE_NAMESPACE();
namespace ropekit::detail::simd::HWY_NAMESPACE {

inline constexpr int kRealRound = kMostRoundScores / kMostBlockHeads;
inline constexpr int kChunk = 2 * kLanes;  // Floats.
inline constexpr int kMostDotKeys = 4;
inline constexpr int kChunksPerSum = 16;  // A longer f32 sum could outgrow the error bound.

// Consecutive keys.
struct KeyRun {
  const char* key;
  int64_t stride;
  int64_t ahead;        // Bytes from a key to the one to prefetch.
  const float* angles;  // [key][chunk][cos, sin][lane]
  float* scores;
  int count;
};

// One bundle.
struct Dots {
  int64_t key_offset;  // Bytes to its key head.
  const float* query;  // [head][chunk][x, y][lane]
  int score_offset;
  int heads;
};

#if ROPEKIT_VECTORS
template <class D>
HWY_INLINE auto add_blocks(D d, hn::Vec<D> v) {
  if constexpr (hn::MaxLanes(d) > 4) {
    const hn::Half<D> half;
    return add_blocks(half, hn::LowerHalf(half, v) + hn::UpperHalf(half, v));
  } else {
    return v;
  }
}

// The sum of each of four vectors, by a transpose that adds as it goes.
HWY_INLINE void sum_each_of_four(const Floats<Full>* v, float* sums) {
  const Full d;
  const hn::Repartition<double, Full> d64;
  const auto ab = hn::BitCast(d64, hn::InterleaveLower(d, v[0], v[1]) + hn::InterleaveUpper(d, v[0], v[1]));
  const auto cd = hn::BitCast(d64, hn::InterleaveLower(d, v[2], v[3]) + hn::InterleaveUpper(d, v[2], v[3]));
  const auto low = hn::BitCast(d, hn::InterleaveLower(d64, ab, cd));
  store(Tag<4>(), add_blocks(d, low + hn::BitCast(d, hn::InterleaveUpper(d64, ab, cd))), sums);
}
#else
HWY_INLINE void sum_each_of_four(const float* v, float* sums) { std::copy_n(v, 4, sums); }
#endif

template <class T, ChunkForm kForm, int kHeads, int kKeys>
struct DotBlock {
  static constexpr int kSums = kHeads * kKeys;

  // Chunks [first, end) of each dot product, as sums[head * kKeys + key].
  static HWY_INLINE void sum(const KeyChunks& layout, const KeyRun& run, const T* const (&key)[kKeys],
                             const float* const (&query)[kHeads], int first, int end, float* sums) {
    const Full d;
    const int rotary = layout.rotary;
    Floats<Full> lanes[kSums];
    HWY_UNROLL(8)
    for (auto& lane : lanes) lane = splat(d, 0.0F);
    for (int64_t c = first; c < end; ++c) {
      const KeyChunks::Chunk chunk = layout.chunks[c];
      Floats<Full> x[kKeys], y[kKeys];
      HWY_UNROLL(4)
      for (int k = 0; k < kKeys; ++k) {
        if (kLanes > 1) prefetch(key[k], run.ahead + c * kChunk * int{sizeof(T)}, kChunk * sizeof(T));
        load_pairs<kForm == ChunkForm::even_odd>(d, key[k] + chunk.x, 0, chunk.y - chunk.x, x[k], y[k]);
      }
      if (c < rotary) {
        HWY_UNROLL(4)
        for (int k = 0; k < kKeys; ++k) {
          const float* angle = run.angles + (k * rotary + c) * kChunk;
          rotate_lanes(x[k], y[k], load(d, angle), load(d, angle + kLanes));
        }
      }
      HWY_UNROLL(8)
      for (int i = 0; i < kSums; ++i) {
        const float* q = query[i / kKeys] + c * kChunk;
        lanes[i] = mul_add(y[i % kKeys], load(d, q + kLanes), mul_add(x[i % kKeys], load(d, q), lanes[i]));
      }
    }
    HWY_UNROLL(2)
    for (int i = 0; i < kSums; i += 4) sum_each_of_four(lanes + i, sums + i);
  }

  // Places past the last key or head repeat it, and are dropped.
  static void run(const KeyChunks& layout, const KeyRun& given, const Dots* bundles, int count) {
    const KeyRun run = given;  // A copy that the stores cannot alias.
    const auto chunks = static_cast<int>(layout.chunks.size());
    for (const Dots* bundle = bundles; bundle < bundles + count; ++bundle) {
      const T* key[kKeys];
      const float* query[kHeads];
      for (int k = 0; k < kKeys; ++k) {
        key[k] = reinterpret_cast<const T*>(run.key + std::min(k, run.count - 1) * run.stride +
                                            bundle->key_offset);
      }
      for (int h = 0; h < kHeads; ++h)
        query[h] = bundle->query + std::min(h, bundle->heads - 1) * chunks * kChunk;

      double totals[kSums] = {};
      for (int first = 0; first < chunks; first += kChunksPerSum) {
        float sums[kSums];
        sum(layout, run, key, query, first, std::min(first + kChunksPerSum, chunks), sums);
        for (int i = 0; i < kSums; ++i) totals[i] += sums[i];
      }
      float* scores = run.scores + bundle->score_offset;
      HWY_UNROLL(8)
      for (int i = 0; i < kSums; ++i) {
        const int h = i / kKeys, k = i % kKeys;
        if (h < bundle->heads && k < run.count) scores[h * kRealRound + k] = static_cast<float>(totals[i]);
      }
    }
  }
};

struct DotsLoop {
  void (*run)(const KeyChunks& layout, const KeyRun& run, const Dots* bundles, int count);
  int keys;  // The most in a run.
};

template <class T, ChunkForm kForm>
DotsLoop pick_dots(int heads) {
  if (heads == 1) return {DotBlock<T, kForm, 1, kMostDotKeys>::run, kMostDotKeys};
  return {DotBlock<T, kForm, kBundleHeads, 2>::run, 2};
}

inline DotsLoop pick_dots(DType dtype, ChunkForm form, int heads) {
  return with_float_type(dtype, [=]<class T>(T) {
    return form == ChunkForm::apart ? pick_dots<T, ChunkForm::apart>(heads)
                                    : pick_dots<T, ChunkForm::even_odd>(heads);
  });
}

}  // namespace ropekit::detail::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
