#pragma once

#include "bench/workload.hpp"

namespace ropekit::bench {

// The fused step as an engine's three passes: the norm, the rotation and the cache write. ropekit has no norm
// or store alone, so those two turn by zero. That is work an engine would not do, and it matters where
// arithmetic is the limit.
class SeparatePasses {
 public:
  SeparatePasses(const Shape& shape, const Workload& work)
      : rope_(shape.rope()),
        still_({shape.head_dim, shape.pairing, 0, 0, 0, std::vector(shape.head_dim / 2, 0.0)}),
        rotation_(work.rotation()),
        norm_{work.q, work.k, 0, {}, {}, {}, RmsNorm{work.weight}, RmsNorm{work.weight}},
        store_{{}, work.k, work.v, 0, work.cache, work.slots} {}

  void operator()(const Backend& backend) const {
    rotate(still_, norm_, backend);
    rotate(rope_, rotation_, backend);
    rotate_and_cache(still_, store_, backend);
  }

 private:
  Rope rope_;
  Rope still_;
  RotateArgs rotation_;
  RotateArgs norm_;
  RotateAndCacheArgs store_;
};

}  // namespace ropekit::bench
