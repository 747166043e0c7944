// Normalizes, rotates and fills a paged cache in one call. ropekit/c/cache.h describes the fields.
#pragma once

#include <optional>

#include "ropekit/c/cache.h"
#include "ropekit/cpp/rotate.hpp"

namespace ropekit {

struct PagedCache {
  Tensor k{};
  Tensor v{};
  Tensor k_scale{};
  Tensor v_scale{};
  Tensor k_token_scales{};
  Tensor v_token_scales{};
  std::optional<Pages> pages{};

  // A cache in an engine's raw memory, which is [blocks, bytes].
  static PagedCache from_pages(const Tensor& memory, const Pages& layout, const Tensor& given_k_scale = {},
                               const Tensor& given_v_scale = {}) {
    return {memory, {}, given_k_scale, given_v_scale, {}, {}, layout};
  }
};

struct RotateAndCacheArgs {
  Tensor q{};
  Tensor k{};
  Tensor v{};
  Positions positions{};
  PagedCache cache{};
  Tensor slots{};
  Tensor table{};
  std::optional<RmsNorm> q_norm{};
  std::optional<RmsNorm> k_norm{};
  Tensor cos{};
  Tensor sin{};
  std::optional<LayerNorm> q_layer_norm{};  // In place of `q_norm`.
  std::optional<LayerNorm> k_layer_norm{};
  Tensor q_out{};
  Tensor q_out_scale{};
  std::optional<RmsNorm> v_norm{};
  std::optional<LayerNorm> v_layer_norm{};
  bool write_k = true;  // Otherwise K goes only to the cache.
  Tensor q_factor{};
  Tensor q_token_scales{};
};

inline void rotate_and_cache(const Rope& rope, const RotateAndCacheArgs& args, const Backend& backend) {
  const PagedCache& cache = args.cache;
  const detail::RawNorm q_norm(args.q_norm, args.q_layer_norm), k_norm(args.k_norm, args.k_layer_norm),
      v_norm(args.v_norm, args.v_layer_norm);
  const detail::RawPages pages(cache.pages);
  const ropekit_cache_options cache_options{sizeof cache_options, cache.k_token_scales, cache.v_token_scales,
                                            pages.get()};
  const ropekit_rotate_and_cache_args raw{sizeof raw,      args.q,
                                          args.k,          args.v,
                                          args.positions,  {cache.k, cache.v, cache.k_scale, cache.v_scale},
                                          args.slots,      args.table,
                                          q_norm.norm,     k_norm.norm,
                                          args.cos,        args.sin,
                                          &q_norm.options, &k_norm.options,
                                          args.q_out,      args.q_out_scale,
                                          &cache_options,  v_norm.norm,
                                          &v_norm.options, !args.write_k,
                                          args.q_factor,   args.q_token_scales};
  detail::call(ropekit_rotate_and_cache, rope.get(), &raw, backend.get());
}

}  // namespace ropekit
