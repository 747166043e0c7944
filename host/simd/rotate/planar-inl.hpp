// Walking every channel of some heads with one body, whether the channel belongs to a pair or passes through.
//
// The outer loop is over blocks of channels, and the inner one over heads. A block's angles and gains then
// stay in registers, and no size of head needs a loop of its own.
#if defined(ROPEKIT_SIMD_PLANAR_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef ROPEKIT_SIMD_PLANAR_INL
#undef ROPEKIT_SIMD_PLANAR_INL
#else
#define ROPEKIT_SIMD_PLANAR_INL
#endif

#include "host/simd/access-inl.hpp"
#include "host/simd/rotate/norm_loops.hpp"
#include "ropekit/detail/channels.hpp"

HWY_BEFORE_NAMESPACE();
namespace ropekit::detail::simd::HWY_NAMESPACE {

// Two values that arithmetic treats alike, such as the first and the second members of some pairs.
template <class V>
struct Both {
  V x, y;
};

template <class V>
HWY_INLINE Both<V> operator+(Both<V> a, Both<V> b) {
  return {a.x + b.x, a.y + b.y};
}
template <class V>
HWY_INLINE Both<V> operator-(Both<V> a, Both<V> b) {
  return {a.x - b.x, a.y - b.y};
}
template <class V>
HWY_INLINE Both<V> operator*(Both<V> a, Both<V> b) {
  return {a.x * b.x, a.y * b.y};
}
template <class V>
HWY_INLINE Both<V> mul_add(Both<V> a, Both<V> b, Both<V> c) {
  return {mul_add(a.x, b.x, c.x), mul_add(a.y, b.y, c.y)};
}
template <class V>
HWY_INLINE Both<V> neg_mul_add(Both<V> a, Both<V> b, Both<V> c) {
  return {neg_mul_add(a.x, b.x, c.x), neg_mul_add(a.y, b.y, c.y)};
}

// Each gives one vector, with all the products added up.
template <class V>
HWY_INLINE V add_products(V a, V b, V sum) {
  return mul_add(a, b, sum);
}
template <class V, class Sum>
HWY_INLINE Sum add_products(Both<V> a, Both<V> b, Sum sum) {
  return add_products(a.y, b.y, add_products(a.x, b.x, sum));
}
template <class V>
HWY_INLINE V products(V a, V b) {
  return a * b;
}
template <class V>
HWY_INLINE auto products(Both<V> a, Both<V> b) {
  return add_products(a.y, b.y, products(a.x, b.x));
}

// A tag for two full vectors, which halve a loop's own instructions. They follow one another, or else hold
// the even and the odd elements, into which bf16 unpacks most cheaply.
template <bool kEvenOdd>
struct Two {};

using TwoVectors = Both<Floats<Full>>;

template <bool kEvenOdd>
HWY_INLINE TwoVectors splat(Two<kEvenOdd>, float value) {
  return {splat(Full(), value), splat(Full(), value)};
}
template <bool kEvenOdd, class T>
HWY_INLINE TwoVectors load(Two<kEvenOdd>, const T* from) {
  TwoVectors values{};
  load_pairs<kEvenOdd>(Full(), from, 0, kLanes, values.x, values.y);
  return values;
}
template <bool kEvenOdd, class T>
HWY_INLINE void store(Two<kEvenOdd>, TwoVectors values, T* to) {
  store_pairs<kEvenOdd>(Full(), values.x, values.y, to, 0, kLanes);
}
template <class T>
HWY_INLINE void load_even_odd(Two<false>, const T* from, TwoVectors& even, TwoVectors& odd) {
  load_even_odd(Full(), from, even.x, odd.x);
  load_even_odd(Full(), from + 2 * kLanes, even.y, odd.y);
}
template <class T>
HWY_INLINE void store_even_odd(Two<false>, TwoVectors even, TwoVectors odd, T* to) {
  store_even_odd(Full(), even.x, odd.x, to);
  store_even_odd(Full(), even.y, odd.y, to + 2 * kLanes);
}

// The tag of one of a tag's vectors.
template <class D>
using VectorOf = std::conditional_t<(kLanesOf<D> > kLanes), Full, D>;

// The pairs from `index` on that a tag holds. `read` and `write` take a head in its own pairing. A planar
// array has an entry for each channel too, but its rotary slice is always in split halves.
template <class D, bool kInterleaved>
struct PairBlock {
  using Lanes = VectorOf<D>;
  using Values = Both<Floats<D>>;
  static constexpr int kCount = kLanesOf<D>;
  int64_t index, pairs, offset;

  [[nodiscard]] HWY_INLINE Values all(float value) const { return {splat(D(), value), splat(D(), value)}; }
  template <bool kNeighbours = kInterleaved, class T>
  [[nodiscard]] HWY_INLINE Values read(const T* head) const {
    Values values{};
    load_pairs<kNeighbours>(D(), head + offset, index, pairs, values.x, values.y);
    return values;
  }
  template <bool kNeighbours = kInterleaved, class T>
  HWY_INLINE void write(Values values, T* head) const {
    store_pairs<kNeighbours>(D(), values.x, values.y, head + offset, index, pairs);
  }
  [[nodiscard]] HWY_INLINE Values read_planar(const float* head) const { return read<false>(head); }
  HWY_INLINE void write_planar(Values values, float* head) const { write<false>(values, head); }

  // Gives the cosines as `x`, and the sines as `y`.
  [[nodiscard]] HWY_INLINE Values read_angles(const float* angles) const {
    return {load(D(), angles + index), load(D(), angles + pairs + index)};
  }
  static HWY_INLINE Values turn(Values v, Values angles) {
    rotate_lanes(v.x, v.y, angles.x, angles.y);
    return v;
  }
  // The transpose of `turn`.
  static HWY_INLINE Values turn_back(Values v, Values angles) {
    rotate_lanes(v.y, v.x, angles.x, angles.y);
    return v;
  }
  // A gain and a turn as one matrix for each pair, by its rows. A gain before the turn belongs to a column.
  template <bool kGainAfter>
  static HWY_INLINE Both<Values> fold(Values gain, Values angles) {
    return {{angles.x * gain.x, angles.y * (kGainAfter ? gain.x : gain.y)},
            {angles.y * (kGainAfter ? gain.y : gain.x), angles.x * gain.y}};
  }
  static HWY_INLINE Values times(Both<Values> matrix, Values v) {
    return {neg_mul_add(v.y, matrix.x.y, v.x * matrix.x.x), mul_add(v.x, matrix.y.x, v.y * matrix.y.y)};
  }
  static HWY_INLINE Values add_times(Both<Values> matrix, Values v, Values sum) {
    return {neg_mul_add(v.y, matrix.x.y, mul_add(v.x, matrix.x.x, sum.x)),
            mul_add(v.x, matrix.y.x, mul_add(v.y, matrix.y.y, sum.y))};
  }
  static HWY_INLINE Values add_transposed(Both<Values> matrix, Values v, Values sum) {
    return {mul_add(v.y, matrix.y.x, mul_add(v.x, matrix.x.x, sum.x)),
            neg_mul_add(v.x, matrix.x.y, mul_add(v.y, matrix.y.y, sum.y))};
  }
  // Writes a head of the run's output, and prefetches a later one unless the run streams.
  template <class T>
  HWY_INLINE void write_output(Values values, const HeadRun& run, int head) const {
    T* to = run.output<T>(head);
    constexpr int kRun = (kInterleaved ? 2 : 1) * kCount;
    if constexpr (kCount > kLanes && kRun * sizeof(T) >= 64) {
      if (run.streams) {
        HWY_ALIGN T lines[2 * kCount];  // They stay in registers.
        store_pairs<kInterleaved>(D(), values.x, values.y, lines, 0, kCount);
        return stream_pairs<kInterleaved, kCount>(lines, to, index, pairs);
      }
    }
    fetch(to, run.out_ahead);
    write(values, to);
  }
  // Over a head's blocks, this covers the bytes that lie `ahead` of it.
  template <class T>
  HWY_INLINE void fetch(const T* head, int64_t ahead) const {
    if constexpr (kCount >= 4) prefetch(head + offset + 2 * index, ahead, 2 * kCount * sizeof(T));
  }
};

// The same for channels that pass through.
template <class D>
struct PlainBlock {
  using Lanes = VectorOf<D>;
  using Values = Floats<D>;
  static constexpr int kCount = kLanesOf<D>;
  int64_t index;

  [[nodiscard]] HWY_INLINE Values all(float value) const { return splat(D(), value); }
  template <class T>
  [[nodiscard]] HWY_INLINE Values read(const T* head) const {
    return load(D(), head + index);
  }
  template <class T>
  HWY_INLINE void write(Values values, T* head) const {
    store(D(), values, head + index);
  }
  [[nodiscard]] HWY_INLINE Values read_planar(const float* head) const { return read(head); }
  HWY_INLINE void write_planar(Values values, float* head) const { write(values, head); }

  [[nodiscard]] HWY_INLINE Values read_angles(const float* /*angles*/) const { return all(0); }
  static HWY_INLINE Values turn(Values v, Values /*angles*/) { return v; }
  static HWY_INLINE Values turn_back(Values v, Values /*angles*/) { return v; }
  template <bool kGainAfter>
  static HWY_INLINE Values fold(Values gain, Values /*angles*/) {
    return gain;
  }
  static HWY_INLINE Values times(Values gain, Values v) { return v * gain; }
  static HWY_INLINE Values add_times(Values gain, Values v, Values sum) { return mul_add(v, gain, sum); }
  static HWY_INLINE Values add_transposed(Values gain, Values v, Values sum) { return mul_add(v, gain, sum); }
  template <class T>
  HWY_INLINE void write_output(Values values, const HeadRun& run, int head) const {
    fetch(run.output<T>(head), run.out_ahead);
    write(values, run.output<T>(head));
  }
  template <class T>
  HWY_INLINE void fetch(const T* head, int64_t ahead) const {
    if constexpr (kCount >= 4) prefetch(head + index, ahead, kCount * sizeof(T));
  }
};

// Calls `body(d, i)` to cover [first, end), with each tag in turn as often as it fits.
template <class D, class... Narrower, class Body>
HWY_INLINE void for_tags(int first, int end, const Body& body) {
  // On a target with short vectors, two of the tags are the same.
  if constexpr (!(std::is_same_v<D, Narrower> || ...)) {
    for (; first + kLanesOf<D> <= end; first += kLanesOf<D>) body(D(), first);
  }
  if constexpr (sizeof...(Narrower) != 0) {
    if (first < end) for_tags<Narrower...>(first, end, body);
  }
}

// The pairs from `first` on, and the channels that pass through. Most heads have none of these, and they
// would crowd the main loop's registers.
template <class T, bool kInterleaved, class Body>
HWY_NOINLINE void for_last_blocks(int first, const Channels channels, const Body body) {
  for_tags<Full, Tag<8>, Few, One>(first, channels.pairs, [&]<class D>(D, int i) ROPEKIT_INLINE_LAMBDA {
    body(PairBlock<D, kInterleaved>{i, channels.pairs, channels.offset});
  });
  HWY_UNROLL(1)
  for (int after = 0; after < 2; ++after) {
    for_tags<Two<std::is_same_v<T, BF16>>, Tag<8>, One>(
        after * (channels.offset + 2 * channels.pairs), after == 1 ? channels.head_dim : channels.offset,
        [&]<class D>(D, int i) ROPEKIT_INLINE_LAMBDA { body(PlainBlock<D>{i}); });
  }
}

// Calls `body(block)` to cover a head of T. It should capture by value, so that stores cannot alias its run.
template <class T, bool kInterleaved, class Body>
HWY_INLINE void for_blocks(const Channels channels, const Body& body) {
  using D = Two<std::is_same_v<T, BF16> && !kInterleaved>;
  int i = 0;
  for (; i + kLanesOf<D> <= channels.pairs; i += kLanesOf<D>)
    body(PairBlock<D, kInterleaved>{i, channels.pairs, channels.offset});
  if (HWY_UNLIKELY(2 * i != channels.head_dim)) for_last_blocks<T, kInterleaved>(i, channels, body);
}

template <NormKind kKind, class Block, class Values>
HWY_INLINE Values centered(Block block, Values x, const Statistics& statistics, int head) {
  if constexpr (kKind != NormKind::layer) return x;
  return x - block.all(statistics.mean[head]) - block.all(statistics.correction[head]);
}

// A sum of products for each head of a batch. Each is kept in several parts, so that a long one keeps its
// digits.
class HeadSums {
 public:
  HWY_INLINE explicit HeadSums(int heads) {
    for (int first = 0; first < heads; first += kFewLanes) {
      float* parts = parts_[first];
      HWY_UNROLL(16)
      for (int i = 0; i < kFewLanes * kParts; i += kLanes) store(Full(), splat(Full(), 0), parts + i);
      asm("" : "+r"(first));  // GCC would make the loop a call of memset, which takes longer than the sums.
    }
  }

  template <class Block, class Values>
  HWY_INLINE void add(Block block, int head, Values a, Values b) {
    const typename Block::Lanes d;
    constexpr int kWidth = kLanesOf<typename Block::Lanes>;
    float* part = parts_[head] + static_cast<uint64_t>(block.index) / Block::kCount * kWidth % kParts;
    // A part takes the block as one term, since each term may cost half an ulp of the head's largest.
    store(d, products(a, b) + load(d, part), part);
  }

  // Gives the sums of `kFewLanes` heads.
  [[nodiscard]] HWY_INLINE Floats<Few> totals(int first) const {
    Floats<Full> sums[kFewLanes];
    HWY_UNROLL(4)
    for (int head = 0; head < kFewLanes; ++head) {
      sums[head] = load(Full(), parts_[first + head]);
      HWY_UNROLL(16)
      for (int i = kLanes; i < kParts; i += kLanes)
        sums[head] = sums[head] + load(Full(), parts_[first + head] + i);
    }
    return sum_each(sums);
  }

 private:
  static constexpr int kParts = 16;
  alignas(64) float parts_[kHeadsPerBatch][kParts];
};

}  // namespace ropekit::detail::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
