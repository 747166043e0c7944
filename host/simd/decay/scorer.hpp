#pragma once

#include <cstdint>
#include <memory>

#include "host/simd/element.hpp"
#include "ropekit/detail/decay/head_sets.hpp"
#include "ropekit/detail/decay/problem.hpp"
#include "ropekit/detail/spec.hpp"

namespace ropekit::detail::simd {

// These size a task's buffers, which lie on its stack.
inline constexpr int kMostBlockHeads = 32;
inline constexpr int kRealSegment = 128;
inline constexpr int kMostSegmentScores = (kMostBlockHeads + kSetHeads) * kRealSegment;

// One element of q or k, for the work that a call does once.
struct ReadElement {
  DType dtype;

  float operator()(const char* head, int i) const {
    return with_float_type(dtype, [&]<class T>(T) { return widen(reinterpret_cast<const T*>(head)[i]); });
  }
};

// Scores one segment of keys at a time. Any number of threads may share it.
class Scorer {
 public:
  struct Shape {
    int segment;  // Keys.
    HeadSets head_sets;
    int64_t bytes_per_key;  // That one block streams, or its time's worth of them.
  };

  virtual ~Scorer() = default;

  // Writes key n's score by the block's head h to `scores[h * segment + n - first]`, for each n in `keys`.
  // They lie in the segment that starts at position `first`. Any other of the kMostSegmentScores entries may
  // change too.
  virtual void score(int64_t first, Range keys, const HeadBlock& block, float* scores) const = 0;

  Shape shape{};
};

std::unique_ptr<Scorer> fixed_scorer(ropekit_simd simd, const Spec& spec, const Content& content,
                                     int64_t query);
std::unique_ptr<Scorer> real_scorer(ropekit_simd simd, const Spec& spec, const Content& content,
                                    int64_t query);

}  // namespace ropekit::detail::simd
