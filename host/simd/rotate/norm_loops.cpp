#include <algorithm>

#include "host/simd/highway.hpp"
#include "host/simd/rotate/loops.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "host/simd/rotate/norm_loops.cpp"
#include <hwy/foreach_target.h>

#include "host/simd/rotate/slices-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ropekit::detail::simd::HWY_NAMESPACE {
namespace {

// A basic norm has little to do for each head, so it takes twice the usual batch.
constexpr int kHeadsAtOnce = 2 * kHeadsPerBatch;

template <class T>
HWY_INLINE float sum_squares(const T* values, int count) {
  constexpr int kChunk = 64 * kLanes;  // Short f32 sums keep their digits.
  const Full full;
  double total = 0;
  int i = 0;
  while (i + 2 * kLanes <= count) {
    Floats<Full> xx = splat(full, 0), yy = xx, x, y;
    for (const int end = lesser(count, i + kChunk); i + 2 * kLanes <= end; i += 2 * kLanes) {
      load_pairs<std::is_same_v<T, BF16>>(full, values + i, 0, kLanes, x, y);  // Whichever order is cheaper.
      xx = mul_add(x, x, xx);
      yy = mul_add(y, y, yy);
    }
    total += sum_of_lanes(full, xx + yy);
  }
  if (i == count) return static_cast<float>(total);
  for_lanes(i, count, [&](auto d, int j) ROPEKIT_INLINE_LAMBDA {
    const auto x = load(d, values + j);
    total += sum_of_lanes(d, x * x);
  });
  return static_cast<float>(total);
}

// Four heads at a time, so that one reduction serves them all. A head must fill two vectors, and be short
// enough for f32 sums.
template <class T>
HWY_INLINE void sum_squares_by_fours(const HeadRun& run, int64_t head_dim, float* squares) {
  constexpr bool kEvenOdd = std::is_same_v<T, BF16>;  // Whichever order is cheaper.
  const Full d;
  const int64_t whole = head_dim / (2 * kLanes) * (2 * kLanes), last = head_dim - 2 * kLanes;
  for (int first = 0; first < run.count; first += 4) {
    const T* heads[4];
    Floats<Full> sums[4], x, y;
    HWY_UNROLL(4)
    for (int h = 0; h < 4; ++h) {
      heads[h] = run.input<T>(lesser(first + h, run.count - 1));
      sums[h] = splat(d, 0);
    }
    for (int64_t i = 0; i < whole; i += 2 * kLanes) {
      HWY_UNROLL(4)
      for (int h = 0; h < 4; ++h) {
        load_pairs<kEvenOdd>(d, heads[h] + i, 0, kLanes, x, y);
        sums[h] = mul_add(y, y, mul_add(x, x, sums[h]));
      }
    }
    if (whole != head_dim) {
      // The last two vectors are moved back over channels that have been counted.
      const auto counted = static_cast<int>(whole - last);
      HWY_UNROLL(4)
      for (int h = 0; h < 4; ++h) {
        load_pairs<kEvenOdd>(d, heads[h] + last, 0, kLanes, x, y);
        x = without_first(kEvenOdd ? (counted + 1) / 2 : lesser(counted, kLanes), x);
        y = without_first(kEvenOdd ? counted / 2 : greater(counted - kLanes, 0), y);
        sums[h] = mul_add(y, y, mul_add(x, x, sums[h]));
      }
    }
    sum_each_of_four(sums, squares + first);
  }
}

// A table's rows need not have unit length, so the pairs are really rotated.
template <class T, bool kInterleaved>
HWY_NOINLINE float sum_rotated_squares(const Spec& spec, const T* head, const float* angles) {
  const int pairs = spec.pairs, end = spec.rotary_offset + 2 * pairs;
  double total = sum_squares(head, spec.rotary_offset) + sum_squares(head + end, spec.head_dim - end);
  for_lanes(0, pairs, [&](auto d, int i) ROPEKIT_INLINE_LAMBDA {
    Floats<decltype(d)> x, y;
    load_pairs<kInterleaved>(d, head + spec.rotary_offset, i, pairs, x, y);
    rotate_lanes(x, y, load(d, angles + i), load(d, angles + pairs + i));
    total += sum_of_lanes(d, mul_add(x, x, y * y));
  });
  return static_cast<float>(total);
}

// `kPairs` is as in walk_slice, and is a size only if the whole head rotates.
template <class T, bool kInterleaved, int kPairs>
HWY_NOINLINE void find_scales(const Spec& spec, const HeadRun& run, const PreparedNorm& norm,
                              float (&scales)[kHeadsAtOnce]) {
  std::fill_n(scales, kHeadsAtOnce, 1.0F);
  if (norm.order == NormOrder::none) return;
  if (norm.order == NormOrder::after_rotation) {
    for (int head = 0; head < run.count; ++head)
      scales[head] = sum_rotated_squares<T, kInterleaved>(spec, run.input<T>(head), run.angles);
  } else if (kPairs != kAnySize) {
    sum_squares_by_fours<T>(run, 2 * kPairs, scales);
  } else if (spec.head_dim >= 2 * kLanes && spec.head_dim <= 64 * kLanes) {
    sum_squares_by_fours<T>(run, spec.head_dim, scales);
  } else {
    for (int head = 0; head < run.count; ++head)
      scales[head] = sum_squares(run.input<T>(head), spec.head_dim);
  }
  constexpr int kFewLanes = std::min(kLanes, 4);
  const Tag<kFewLanes> d;
  const auto per_channel = splat(d, 1.0F / static_cast<float>(spec.head_dim));
  for (int head = 0; head < run.count; head += kFewLanes) {
    const auto mean = mul_add(load(d, scales + head), per_channel, splat(d, norm.eps));
    store(d, splat(d, 1.0F) / square_root(mul_add(mean, splat(d, 0.0F), mean)),
          scales + head);  // As norm_scale does.
  }
}

// Each vector of pairs gets a vector of gains for its first members, and one for its second.
template <class B>
void arrange_gains(const float* gains, float* arranged, int pairs) {
  constexpr int kWidth = kLanesOf<typename B::D>;
  for_arranged_vectors<B>(gains, pairs, [=](auto x_gain, auto y_gain, int64_t vector) ROPEKIT_INLINE_LAMBDA {
    store_pairs<false>(typename B::D(), x_gain, y_gain, arranged + 2 * kWidth * vector, 0, kWidth);
  });
}

// The gains and the rotation as one matrix for each pair, which all the heads share: x' = a x - b y, y' = c x
// + d y. They are arranged, with a vector each of a, b, c and d for each vector of pairs.
template <class B>
HWY_NOINLINE void fold_gains(int pairs, const float* angles, const PreparedNorm& norm, float* matrices) {
  const typename B::D d;
  constexpr int kWidth = kLanesOf<typename B::D>;
  const float* gains = norm.pair_gain;
  // A gain after the rotation belongs to the matrix's row, and one before it to the column.
  const int b_gain = norm.order == NormOrder::after_rotation ? 0 : kWidth, c_gain = kWidth - b_gain;
  for_arranged_vectors<B>(angles, pairs, [=](auto cos, auto sin, int64_t vector) ROPEKIT_INLINE_LAMBDA {
    const float* gain = gains + 2 * kWidth * vector;
    float* matrix = matrices + 4 * kWidth * vector;
    store_pairs<false>(d, cos * load(d, gain), sin * load(d, gain + b_gain), matrix, 0, kWidth);
    store_pairs<false>(d, sin * load(d, gain + c_gain), cos * load(d, gain + kWidth), matrix, 2 * kWidth,
                       kWidth);
  });
}

template <class T>
HWY_NOINLINE void scale_passing(const Spec& spec, const HeadRun& run, const float* gain, const float* scales,
                                Stores stores, float* unrounded) {
  for (int head = 0; head < run.count; ++head) {
    const T* in = reinterpret_cast<const T*>(run.in + head * run.in_step);
    T* out = reinterpret_cast<T*>(run.out + head * run.out_step);
    const auto scale = [&](auto d, int i) ROPEKIT_INLINE_LAMBDA {
      prefetch(in + i, run.in_ahead, 1);
      const auto value = load(d, in + i) * load(d, gain + i) * splat(d, scales[head]);
      if (stores != Stores::unrounded) store(d, value, out + i);
      if (unrounded != nullptr) store(d, value, unrounded + head * spec.head_dim + i);
    };
    for_lanes(0, spec.rotary_offset, scale);
    for_lanes(spec.rotary_offset + 2 * spec.pairs, spec.head_dim, scale);
  }
}

// The run is a copy, which stores cannot alias.
template <class B, class T, int kPairs, Stores kStores>
HWY_NOINLINE void turn_and_scale(const Spec& spec, const HeadRun run, const float* matrices,
                                 const float* scales, float* unrounded) {
  const typename B::D d;
  constexpr int kWidth = kLanesOf<typename B::D>;
  const int64_t pairs = kPairs == kAnySize ? spec.pairs : kPairs, offset = spec.rotary_offset,
                head_dim = spec.head_dim;
  for (int head = 0; head < run.count; ++head) {
    const auto turn = [&, scale = splat(d, scales[head])]<class Kind>(Kind& block,
                                                                      int64_t vector) ROPEKIT_INLINE_LAMBDA {
      HWY_UNROLL(2)
      for (int v = 0; v < Kind::kVectors; ++v) {
        const float* matrix = matrices + 4 * kWidth * (vector + v);
        const auto x = block.x[v], y = block.y[v];
        block.x[v] = neg_mul_add(y, load(d, matrix + kWidth), x * load(d, matrix)) * scale;
        block.y[v] = mul_add(x, load(d, matrix + 2 * kWidth), y * load(d, matrix + 3 * kWidth)) * scale;
      }
    };
    const auto write = [&](const auto& block, int64_t i) ROPEKIT_INLINE_LAMBDA {
      if constexpr (kStores != Stores::unrounded) block.write(run.output<T>(head) + offset, i, pairs);
      if constexpr (kStores != Stores::output) block.write(unrounded + head * head_dim + offset, i, pairs);
    };
    const T* in = run.input<T>(head) + offset;
    walk_slice<B, kPairs>(in, kStores == Stores::unrounded ? in : run.output<T>(head) + offset, pairs, run,
                          turn, write);
  }
}

// Quantising takes most of the time of a call that keeps unrounded results, so only the other is unrolled.
template <class B, class T, bool kInterleaved, int kPairs>
void normalize_and_rotate(const Spec& spec, const HeadRun& run, const PreparedNorm& norm, Stores stores,
                          float* unrounded) {
  HWY_ALIGN float matrices[4 * kMaxPairs];
  fold_gains<B>(spec.pairs, run.angles, norm, matrices);
  const auto finish = stores == Stores::output ? turn_and_scale<B, T, kPairs, Stores::output>
                      : stores == Stores::unrounded
                          ? turn_and_scale<B, T, kAnySize, Stores::unrounded>
                          : turn_and_scale<B, T, kAnySize, Stores::output_and_unrounded>;
  for (int first = 0; first < run.count; first += kHeadsAtOnce) {
    const HeadRun batch = run.part(first, kHeadsAtOnce);
    float scales[kHeadsAtOnce];
    find_scales<T, kInterleaved, kPairs>(spec, batch, norm, scales);
    float* kept = stores != Stores::output ? unrounded + first * spec.head_dim : nullptr;
    finish(spec, batch, matrices, scales, kept);
    if (2 * spec.pairs != spec.head_dim) scale_passing<T>(spec, batch, norm.gain, scales, stores, kept);
  }
}

template <class T, Form kForm>
NormLoops norm_loops_for(const Spec& spec) {
  return with_block<kForm>(spec.pairs, [&spec]<class B>(std::type_identity<B>) {
    const auto of_size = [](auto size) {
      return NormLoops{arrange_gains<B>, normalize_and_rotate<B, T, kForm == Form::parted, size()>};
    };
    const int whole_head = 2 * spec.pairs == spec.head_dim ? spec.pairs : kAnySize;
    if constexpr (kLanesOf<typename B::D> == kLanes && kLanes >= 8 && sizeof(T) == 2) {
      return with_size_among<32, 36, 40, 48, 64, 96, 128>(whole_head, of_size);
    } else {
      return with_size_among<>(whole_head, of_size);
    }
  });
}

NormLoops pick_norm_loops(DType dtype, const Spec& spec) {
  return with_float_type(dtype, [&spec]<class T>(T) {
    return spec.interleaved ? norm_loops_for<T, Form::parted>(spec) : norm_loops_for<T, kSplitForm<T>>(spec);
  });
}

}  // namespace
}  // namespace ropekit::detail::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ropekit::detail::simd {

NormLoops norm_loops(ropekit_simd simd, DType dtype, const Spec& spec) {
  return ROPEKIT_FOR_TARGET(simd, pick_norm_loops)(dtype, spec);
}

}  // namespace ropekit::detail::simd
#endif
