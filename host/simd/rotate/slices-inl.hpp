// Walking the rotary slices of a run of heads, in blocks of whichever form is cheapest to load.
//
// A slice that does not fill its last block ends with one that is moved back over the block before it. Both
// are read before either is written, so the pairs that they share get the same result twice. No head size
// then needs a second pass or a narrower vector.
#if defined(ROPEKIT_SIMD_SLICES_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef ROPEKIT_SIMD_SLICES_INL
#undef ROPEKIT_SIMD_SLICES_INL
#else
#define ROPEKIT_SIMD_SLICES_INL
#endif

#include "host/simd/access-inl.hpp"
#include "host/simd/rotate/loops.hpp"

HWY_BEFORE_NAMESPACE();
namespace ropekit::detail::simd::HWY_NAMESPACE {

enum class Form {
  halves,      // Split halves: a vector of first members, and one of second members.
  twins,       // Split halves of bf16, which unpack cheaply only into the even pairs and the odd pairs.
  parted,      // Interleaved, with the members parted as they are loaded.
  neighbours,  // Interleaved, as they lie: `x` is a vector of channels, and `y` the next.
};

template <class T>
inline constexpr Form kSplitForm = std::is_same_v<T, BF16>&& kLanes > 1 ? Form::twins : Form::halves;

// Some consecutive pairs of a slice, widened.
template <Form kForm, class Lanes>
struct Block {
  using D = Lanes;
  static constexpr bool kTwins = kForm == Form::twins && kLanesOf<D> > 1;
  static constexpr bool kNeighbours = kForm == Form::neighbours;
  static constexpr int kVectors = kTwins ? 2 : 1;
  static constexpr int kPairs = kVectors * kLanesOf<D>;

  // The pairs from `i` on, of a slice that has `pairs` of them.
  template <class T>
  static HWY_INLINE Block read(const T* slice, int64_t i, int64_t pairs) {
    Block block{};  // On Arm, GCC cannot compile the implicit constructor of a struct that holds vectors.
    if constexpr (kTwins) {
      load_even_odd(D(), slice + i, block.x[0], block.x[1]);
      load_even_odd(D(), slice + pairs + i, block.y[0], block.y[1]);
    } else if constexpr (kNeighbours) {
      load_pairs<false>(D(), slice + 2 * i, 0, kPairs, block.x[0], block.y[0]);
    } else {
      load_pairs<kForm == Form::parted>(D(), slice, i, pairs, block.x[0], block.y[0]);
    }
    return block;
  }

  template <class T>
  HWY_INLINE void write(T* slice, int64_t i, int64_t pairs) const {
    if constexpr (kTwins) {
      store_even_odd(D(), x[0], x[1], slice + i);
      store_even_odd(D(), y[0], y[1], slice + pairs + i);
    } else if constexpr (kNeighbours) {
      store_pairs<false>(D(), x[0], y[0], slice + 2 * i, 0, kPairs);
    } else {
      store_pairs<kForm == Form::parted>(D(), x[0], y[0], slice, i, pairs);
    }
  }

  // Writes past the caches.
  template <class T>
  HWY_INLINE void stream(T* slice, int64_t i, int64_t pairs) const {
    HWY_ALIGN T own[2 * kPairs];  // It stays in registers.
    write(own, 0, kPairs);
    stream_pairs<kNeighbours || kForm == Form::parted, kPairs>(own, slice, i, pairs);
  }

  // Reads two arrays that have an entry for each pair, and follow one another, in the order of the lanes.
  static HWY_INLINE auto read_entries(const float* arrays, int64_t i, int64_t pairs) {
    return Block < kTwins ? Form::twins : Form::halves, D > ::read(arrays, i, pairs);
  }

  Floats<D> x[kVectors];
  Floats<D> y[kVectors];
};

// Calls `body(std::type_identity<Kind>(), i)` for the block that ends a slice, if whole blocks do not fill
// it. `i` is its first pair.
template <class B, class Body>
HWY_INLINE void with_last_block(int64_t pairs, const Body& body) {
  using Short = std::conditional_t<B::kTwins, Block<Form::halves, typename B::D>, B>;
  const int64_t rest = pairs % B::kPairs;
  if (B::kTwins && rest > Short::kPairs) {
    body(std::type_identity<B>(), pairs - B::kPairs);
  } else if (rest != 0) {
    body(std::type_identity<Short>(), pairs - Short::kPairs);
  }
}

// An *arranged* array has entries for each vector of each block in turn. This calls `body(x, y, vector)` with
// each such vector of two arrays that have an entry for each pair, and follow one another.
template <class B, class Body>
HWY_INLINE void for_arranged_vectors(const float* arrays, int64_t pairs, const Body& body) {
  int64_t vector = 0;
  const auto of_block = [&]<class Kind>(std::type_identity<Kind>, int64_t i) ROPEKIT_INLINE_LAMBDA {
    const auto both = Kind::read_entries(arrays, i, pairs);
    for (int v = 0; v < Kind::kVectors; ++v) body(both.x[v], both.y[v], vector++);
  };
  for (int64_t i = 0; i + B::kPairs <= pairs; i += B::kPairs) of_block(std::type_identity<B>(), i);
  with_last_block<B>(pairs, of_block);
}

// The number of those vectors.
template <class B>
constexpr int arranged_vectors(int pairs) {
  return (pairs + kLanesOf<typename B::D> - 1) / kLanesOf<typename B::D>;
}

// Calls `function(std::type_identity<B>())` with the widest block that a slice of `pairs` can fill.
template <Form kForm, int kCount = kLanes, class Function>
auto with_block(int pairs, const Function& function) {
  using Widest = Block<kForm, Tag<kCount>>;
  if constexpr (kCount > 1) {
    if (pairs < Widest::kPairs) return with_block<kForm, (kCount > 4 ? kCount / 2 : 1)>(pairs, function);
  }
  return function(std::type_identity<Widest>());
}

// A walk is unrolled for the sizes that models use, which saves about a third of its instructions. Any other
// size has `kPairs` equal to kAnySize.
inline constexpr int kAnySize = 0;

// Calls `function` with `pairs` as a constant if it is among `kSizes`, and with kAnySize otherwise.
template <int... kSizes, class Function>
auto with_size_among([[maybe_unused]] int pairs, const Function& function) {
  auto result = function(std::integral_constant<int, kAnySize>());
  ((pairs == kSizes ? static_cast<void>(result = function(std::integral_constant<int, kSizes>())) : void()),
   ...);
  return result;
}

// Turns the rotary slice of one head. `turn(block, vector)` changes a block, given its first arranged vector,
// and `write(block, i)` stores it. A separate `out` is prefetched too, since a store must first read its
// line.
template <class B, int kPairs, class T, class Turn, class Write>
HWY_INLINE void walk_slice(const T* in, const T* out, int64_t pairs, const HeadRun& run, const Turn& turn,
                           const Write& write) {
  const auto turned = [&]<class Kind>(std::type_identity<Kind>, int64_t i, int64_t entry)
                          ROPEKIT_INLINE_LAMBDA {
                            if constexpr (kPairs == kAnySize && B::kPairs > 1)
                              prefetch(in + 2 * entry, run.in_ahead, 2 * Kind::kPairs * sizeof(T));
                            Kind block = Kind::read(in, i, pairs);
                            turn(block, static_cast<uint64_t>(entry) / kLanesOf<typename B::D>);
                            return block;
                          };
  if (B::kPairs > 1 && out != in) prefetch(out, run.out_ahead, static_cast<int>(2 * pairs * sizeof(T)));
  const std::type_identity<B> whole;
  const int64_t last_whole = (pairs / B::kPairs - 1) * B::kPairs;
  if constexpr (kPairs == kAnySize) {
    for (int64_t i = 0; i < last_whole; i += B::kPairs) write(turned(whole, i, i), i);
  } else {
    if (HWY_LIKELY(run.prefetch_into == Into::l1)) {
      prefetch<Into::l1>(in, run.in_ahead, 2 * kPairs * sizeof(T));
    } else {
      prefetch<Into::l2>(in, run.in_ahead, 2 * kPairs * sizeof(T));
    }
    HWY_UNROLL(16)
    for (int64_t i = 0; i < last_whole; i += B::kPairs) write(turned(whole, i, i), i);
  }
  const B before = turned(whole, last_whole, last_whole);
  with_last_block<B>(pairs, [&](auto kind, int64_t i)
                                ROPEKIT_INLINE_LAMBDA { write(turned(kind, i, last_whole + B::kPairs), i); });
  write(before, last_whole);
}

}  // namespace ropekit::detail::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
