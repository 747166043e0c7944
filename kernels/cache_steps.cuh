// Storing K and V in a paged cache.
#pragma once

#include "kernels/rotation_steps.cuh"

namespace ropekit::detail::gpu {

// Stores one vector of f32 results, in the input's dtype or as FP8.
template <class T, bool kFp8, int kWidth>
__device__ __forceinline__ void store_in_cache(const RotationParams& p, const float* values, float scale,
                                               char* head, int channel) {
  if constexpr (kFp8) {
    float quotients[kWidth];
    ROPEKIT_UNROLL
    for (int i = 0; i < kWidth; ++i) quotients[i] = __fdiv_rn(values[i], scale);
    if (p.problem.cache.dtype == DType::f8_e4m3) {
      Vector<E4M3, kWidth>::from(quotients).store(head, channel);
    } else {
      Vector<E5M2, kWidth>::from(quotients).store(head, channel);
    }
  } else {
    Vector<T, kWidth>::from(values).store(head, channel);
  }
}

// Where a group of K heads is stored. Q, padding and a bad slot have no place.
template <class T, bool kFp8, int kWidth>
class KeyRows {
 public:
  __device__ __forceinline__ KeyRows(const RotationParams& p, const Group& group)
      : p_(p), first_head_(group.first_head) {
    const Paging& paging = p.problem.paging;
    int64_t block = 0;
    int64_t row = 0;
    if (group.is_k && group.token < paging.count && find_row(p, paging.slots[group.token], block, row)) {
      first_ = p.problem.cache.k.rows.at(block, row, first_head_);
    }
  }

  [[nodiscard]] __device__ __forceinline__ bool exist() const { return first_ != nullptr; }

  __device__ __forceinline__ void store(int h, int channel, const float* values) const {
    if (!exist()) return;
    const CacheStore& cache = p_.problem.cache.k;
    store_in_cache<T, kFp8, kWidth>(p_, values, kFp8 ? cache.scale_of(first_head_ + h) : 1,
                                    first_ + h * cache.rows.head_stride, channel);
  }

 private:
  const RotationParams& p_;
  int first_head_;
  char* first_ = nullptr;
};

// The work of a block after the rotating ones. V is one flat list of vectors, whatever its width.
template <class T, bool kFp8, int kWidth>
__device__ __forceinline__ void store_v(const RotationParams& p) {
  const CacheWrite& cache = p.problem.cache;
  const auto threads = static_cast<int>(blockDim.x * blockDim.y);
  const int64_t first = (blockIdx.x - p.plan.rotating_blocks) * threads * p.plan.group_heads +
                        (threadIdx.y * blockDim.x + threadIdx.x);
  int count = 0;
  for_each_head(p.plan.group_heads, [&](int i) { count += first + i * threads < p.plan.v_vectors ? 1 : 0; });

  struct {
    Vector<T, kWidth> vector;
    int64_t slot;
    int head;
    int channel;
  } held[kMaxGroupHeads];
  for_each_head(count, [&](int i) {
    const auto vector = p.plan.by_v_width.divide(first + i * threads);
    const auto head = p.plan.by_v_heads.divide(vector.quotient);
    const auto token = p.plan.by_seq.divide(head.quotient);
    const int channel = static_cast<int>(vector.remainder) * kWidth;
    held[i] = {
        Vector<T, kWidth>::load(cache.v_in.at(token.quotient, token.remainder, head.remainder), channel),
        p.problem.paging.slots[head.quotient], static_cast<int>(head.remainder), channel};
  });
  drain(held, count, [&](int /*i*/, const auto& item) {
    int64_t block = 0;
    int64_t row = 0;
    if (!find_row(p, item.slot, block, row)) return;
    char* head = cache.v.rows.at(block, row, item.head);
    if constexpr (kFp8) {
      float values[kWidth];
      item.vector.widen_to(values);
      store_in_cache<T, true, kWidth>(p, values, cache.v.scale_of(item.head), head, item.channel);
    } else {
      item.vector.store(head, item.channel);
    }
  });
}

}  // namespace ropekit::detail::gpu
