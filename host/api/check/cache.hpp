// Checks the arguments of rotate_and_cache that say what is stored, and where.
#pragma once

#include <optional>

#include "host/api/check/backend.hpp"
#include "host/api/check/norm.hpp"
#include "host/api/check/pages.hpp"
#include "ropekit/c/cache.h"

namespace ropekit::detail {

// The cache of K or of V. With pages, K's `rows` are the memory of both.
struct CacheArguments {
  Argument rows;
  Argument scale;
  Argument token_scales;
};

class CheckedCache {
 public:
  CheckedCache(const ropekit_rotate_and_cache_args& args, const Spec& spec, const Target& target);

  // A flat K or V does not show its width, so that comes from its cache.
  [[nodiscard]] int k_dim() const { return k_dim_; }
  [[nodiscard]] int v_dim() const;

  // Fills in the problem's paging, and K's and V's caches.
  void store(const Activation& k_input, const Activation& v_input, RotateProblem& problem) const;

  const ropekit_cache_options& options;
  CacheArguments k;
  CacheArguments v;
  Argument slots;

 private:
  std::optional<PageLayout> pages_;
  int k_dim_;
};

// Refuses the width of stored keys unless it is the Rope's head or its rotary slice.
int checked_k_dim(int channels, const Spec& spec);

// The width of the heads in a cache or in activations. It is the rotary slice's if they show just that.
int k_dim_of(const ropekit_tensor& keys, const Spec& spec);

}  // namespace ropekit::detail
