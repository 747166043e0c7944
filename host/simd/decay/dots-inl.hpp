// The inner loop of real content: a few keys, loaded and rotated once, against each head of a head set.
#if defined(ROPEKIT_SIMD_DOTS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef ROPEKIT_SIMD_DOTS_INL
#undef ROPEKIT_SIMD_DOTS_INL
#else
#define ROPEKIT_SIMD_DOTS_INL
#endif

#include "host/simd/access-inl.hpp"
#include "host/simd/decay/key_chunks.hpp"
#include "host/simd/decay/scorer.hpp"

HWY_BEFORE_NAMESPACE();
namespace ropekit::detail::simd::HWY_NAMESPACE {

inline constexpr int kChunk = 2 * kLanes;  // Floats.
inline constexpr int kMostDotKeys = 4;

// Some chunks of a few keys, against each head set of a block. The keys lie evenly spaced over a segment, so
// that each is the head of its own stream through memory: 10 to 15% faster than neighbours, on Zen 1.
struct Dots {
  const char* key[kMostDotKeys];
  const int64_t* key_heads;  // For each head set, the bytes from a key to its head.
  const int* rows;           // For each head set, its first head in `scores`.
  const KeyChunks::Chunk* chunks;
  const float* angles;   // [chunk][key][cos, sin][lane]
  const float* queries;  // [head set][chunk][head][x, y][lane]
  float* scores;  // [head][kRealSegment]. A short head set writes past its heads, before the next one does.
  int64_t ahead;  // Bytes from a key to the one to prefetch.
  int64_t head_set_floats;
  int head_sets;
  int rotary;  // Chunks.
  int count;
};

#if ROPEKIT_VECTORS
HWY_INLINE void blend(Floats<Full> low, Floats<Full> high, Floats<Full>& x, Floats<Full>& y) {
  x = hn::OddEven(hn::DupEven(high), low);
  y = hn::OddEven(high, hn::DupOdd(low));
}
#else
HWY_INLINE void blend(float low, float high, float& x, float& y) {
  x = low;
  y = high;
}
#endif

// A vector that is used twice. Left alone, GCC loads it for each use, and loads are what this loop is short
// of.
HWY_INLINE Floats<Full> load_once(const float* from) {
  auto v = load(Full(), from);
#if ROPEKIT_VECTORS && HWY_ARCH_X86
  asm("" : "+v"(v.raw));
#endif
  return v;
}

template <class T, bool kInterleaved>
inline constexpr ChunkForm kFormOf = std::is_same_v<T, BF16>&& kLanes > 1
                                         ? (kInterleaved ? ChunkForm::even_odd : ChunkForm::twins)
                                         : (kInterleaved ? ChunkForm::blended : ChunkForm::apart);

template <ChunkForm kForm, class T>
HWY_INLINE void load_chunk(const T* key, KeyChunks::Chunk chunk, int twin, Floats<Full>& x, Floats<Full>& y) {
  const Full d;
  if constexpr (kForm == ChunkForm::even_odd) {
    load_even_odd(d, key + chunk.x, x, y);
  } else if constexpr (kForm == ChunkForm::twins) {
    Floats<Full> xs[2], ys[2];
    load_even_odd(d, key + chunk.x, xs[0], xs[1]);
    load_even_odd(d, key + chunk.y, ys[0], ys[1]);
    x = xs[twin];
    y = ys[twin];
  } else if constexpr (kForm == ChunkForm::blended) {
    blend(load(d, key + chunk.x), load(d, key + chunk.x + kLanes), x, y);
  } else {
    x = load(d, key + chunk.x);
    y = load(d, key + chunk.y);
  }
}

template <class T, ChunkForm kForm, int kHeads, int kKeys>
struct DotBlock {
  static constexpr int kTwins = chunks_per_load(kForm);
  using Sums = Floats<Full>[kHeads * kKeys];

  // Adds the products of the load that starts with chunk `c`.
  template <bool kRotate>
  static HWY_INLINE void add(const Dots& job, const T* const (&key)[kKeys], const float* query, int64_t c,
                             Sums& sums) {
    constexpr int kChunkBytes = kChunk * sizeof(T);
    HWY_UNROLL(4)
    for (const T* head : key)
      prefetch(head, job.ahead + c * kChunkBytes, kLanes > 1 ? kTwins * kChunkBytes : 0);
    HWY_UNROLL(2)
    for (int twin = 0; twin < kTwins; ++twin) {
      Floats<Full> x[kKeys], y[kKeys];
      HWY_UNROLL(4)
      for (int k = 0; k < kKeys; ++k) {
        load_chunk<kForm>(key[k], job.chunks[c], twin, x[k], y[k]);
        if constexpr (kRotate) {
          const float* angle = job.angles + ((c + twin) * kKeys + k) * kChunk;
          rotate_lanes(x[k], y[k], load_once(angle), load_once(angle + kLanes));
        }
      }
      HWY_UNROLL(4)
      for (int h = 0; h < kHeads; ++h) {
        const float* q = query + ((c + twin) * kHeads + h) * kChunk;
        const auto qx = load_once(q), qy = load_once(q + kLanes);
        HWY_UNROLL(4)
        for (int k = 0; k < kKeys; ++k)
          sums[h * kKeys + k] = mul_add(y[k], qy, mul_add(x[k], qx, sums[h * kKeys + k]));
      }
    }
  }

  static void run(const Dots& given) {
    const Dots job = given;  // A copy that the stores cannot alias.
    for (int head_set = 0; head_set < job.head_sets; ++head_set) {
      const T* key[kKeys];
      HWY_UNROLL(4)
      for (int k = 0; k < kKeys; ++k)
        key[k] = reinterpret_cast<const T*>(job.key[k] + job.key_heads[head_set]);
      const float* query = job.queries + head_set * job.head_set_floats;

      Sums sums;
      HWY_UNROLL(16)
      for (auto& sum : sums) sum = splat(Full(), 0.0F);
      for (int64_t c = 0; c < job.rotary; c += kTwins) add<true>(job, key, query, c, sums);
      for (int64_t c = job.rotary; c < job.count; c += kTwins) add<false>(job, key, query, c, sums);

      float scores[kHeads * kKeys];
      HWY_UNROLL(4)
      for (int i = 0; i < kHeads * kKeys; i += kFewLanes) store(Few(), sum_each(sums + i), scores + i);
      float* rows = job.scores + job.rows[head_set] * kRealSegment;
      HWY_UNROLL(16)
      for (int i = 0; i < kHeads * kKeys; ++i) rows[i * (kRealSegment / kKeys)] = scores[i];
    }
  }
};

struct DotsLoop {
  void (*run)(const Dots& job);
  int heads;  // What it computes at once.
  int keys;
  ChunkForm form;
};

template <class T, ChunkForm kForm>
DotsLoop pick_dots(int heads) {
  if (heads == 1) return {DotBlock<T, kForm, 1, kMostDotKeys>::run, 1, kMostDotKeys, kForm};
  constexpr int kKeys = kLanes == 16 ? kMostDotKeys : 2;  // Their sums take half of the registers.
  return {DotBlock<T, kForm, kSetHeads, kKeys>::run, kSetHeads, kKeys, kForm};
}

inline DotsLoop pick_dots(DType dtype, bool interleaved, int heads) {
  return with_float_type(dtype, [=]<class T>(T) {
    return interleaved ? pick_dots<T, kFormOf<T, true>>(heads) : pick_dots<T, kFormOf<T, false>>(heads);
  });
}

}  // namespace ropekit::detail::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
