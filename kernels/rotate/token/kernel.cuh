// The token kernel: the whole step before attention, for each of Q, K and V. It loads a share of a head,
// normalizes it, rotates it, scales it, and stores it in an output, a cache or both. plan.hpp says which
// thread takes which share, and instances.hpp which steps each instance is compiled with.
#pragma once

#include <utility>

#include "kernels/launch.hpp"
#include "kernels/rotate/forward.hpp"
#include "kernels/rotate/token/activations.cuh"
#include "kernels/rotate/token/angles.cuh"
#include "kernels/rotate/token/cache.cuh"
#include "kernels/rotate/token/factor.cuh"
#include "kernels/rotate/token/norm.cuh"

namespace ropekit::detail::gpu {

// The largest blocks that must fit on a multiprocessor. One leaves a thread 128 registers and two 64, and
// with none the compiler takes as few as it can. Below 128, some instances would spill on sm_75 and sm_100,
// and those with a norm on V anywhere but on sm_90.
template <class K>
constexpr int kUsualResidentBlocks = K::kDecode                            ? 0
                                     : is_light_on_registers(K::kFeatures) ? 2
                                                                           : 1;

template <class K>
#if defined(__CUDA_ARCH__) && (__CUDA_ARCH__ < 800 || __CUDA_ARCH__ / 100 == 10)
constexpr int kResidentBlocks = 1;
#elif defined(__CUDA_ARCH__) && __CUDA_ARCH__ != 900
constexpr int kResidentBlocks = K::has(kNormAlone) ? 1 : kUsualResidentBlocks<K>;
#else
constexpr int kResidentBlocks = kUsualResidentBlocks<K>;
#endif

template <class K>
static __global__ void __launch_bounds__(most_block_warps(K::kWidth) * kWarpLanes, kResidentBlocks<K>)
    token_kernel(const __grid_constant__ typename K::Params p) {
  // Locate: which token, which heads, and which share of each.
  const Place<K> place(p);
  BlockAngles<K> block_angles(p, place);
  const bool finds_angles = block_angles.are_found_by_this_warp();
  if (K::kDecode && finds_angles) {  // At decode these warps do nothing else.
    await_earlier_work(p.dependent_launch);
    block_angles.request();
    block_angles.find();
    return meet_from_any_branch(p.block_threads);
  }
  const Shares<K> shares(p, place);
  Activations<K> activations(place, shares);
  ShareNorm<K> norm(p, place, shares);
  HeadFactors<K> factors(place, shares);
  CacheRow<K> cache(p, place, shares);
  typename K::Packed held[K::kHeads];

  // Load. Every load starts before any is awaited, so that they make one trip to memory.
  await_earlier_work(p.dependent_launch);
  if (finds_angles) block_angles.request();
  cache.request();
  factors.request();
  shares.needs(kReadsCache) ? cache.load(held) : activations.load(held);

  // Share what the block's warps work out for each other: the angles, and any statistic across heads.
  if (finds_angles) block_angles.find();
  norm.prepare(held);
  cache.prepare(held);
  K::kDecode ? meet_from_any_branch(p.block_threads) : __syncthreads();
  ShareAngles<K::kWidth> angles = block_angles.collect(shares);
  const bool is_v = shares.is_v();
  const int usable_heads = is_v || angles.table_row >= 0 ? shares.own_heads : 0;
  activations.collect(usable_heads);
  cache.collect(usable_heads);
  norm.collect();

  // Normalize, rotate and store each head. Operands with and without a norm have a loop each, so that no head
  // pays for the choice.
  with_constant(shares.needs(kNorm), [&](auto normalizes) {
    constexpr bool kNormalizes = decltype(normalizes)::value;
    const bool keeps_dtype = !K::has(kQuantizedCache) || shares.needs(kOutput | kCopiedCache);
    const bool shuffles = kNormalizes || K::has(kTokenScales | kGroups);
    shares.unroll_or_loop_over_heads(shuffles ? shares.heads : usable_heads, [&](int h) {
      typename K::Packed packed = take_first(held);
      float values[K::kValues];
      cache.widen(h, packed, values);
      if (shares.needs(kHeadTables)) block_angles.collect_for_head(shares, h, angles);
      const bool norm_is_last = kNormalizes && shares.needs(kNormAfter);
      if (kNormalizes && !norm_is_last) norm.apply(h, values, cache.norm_factor(h));
      if (kNormalizes || shares.rotates) {  // Otherwise the share keeps its bits, even a NaN's.
        if (!(kNormalizes && shares.needs(kNormAlone))) shares.rotate(values, angles.of);
        if (norm_is_last) norm.apply(h, values, cache.norm_factor(h));
        if (keeps_dtype && !shares.needs(kFactor)) packed = K::Packed::from(values);
      }
      if (shares.needs(kFactor)) {
        factors.apply(h, values);
        if (keeps_dtype) packed = K::Packed::from(values);
      }
      if (keeps_dtype) activations.store(h, packed);
      if (shares.needs(kCopiedCache)) cache.copy(h, packed);
      if (shares.needs(kConvertedCache)) cache.convert(h, values);
      if (shares.needs(kQuantizedCache)) cache.quantize(h, values, kNormalizes);
    });
  });
}

template <class T, size_t kIndex>
void launch_instance(const RotationCall& call, const TokenPlan& plan, const Launcher& launcher) {
  constexpr Instance kInstance = kInstances[kIndex];
  if constexpr (kInstance.element_size == sizeof(T)) {
    using K = Compiled<T, kInstance.width, kInstance.layout == Layout::decode, kInstance.features>;
    static_assert(sizeof(typename K::Params) <= 4096, "a kernel's parameters are limited to 4 KiB");
    const Grid grid{dim3(static_cast<unsigned>(plan.token_blocks), plan.blocks_per_token),
                    dim3(kWarpLanes, plan.block_warps)};
    launcher.launch_dependent(listed<token_kernel<K>>, grid, typename K::Params(call, plan));
  }
}

template <class T, size_t... kIndices>
void launch_tokens(const RotationCall& call, const TokenPlan& plan, const Launcher& launcher,
                   std::index_sequence<kIndices...> /*indices*/) {
  constexpr std::array kLaunches{launch_instance<T, kIndices>...};
  kLaunches[plan.instance](call, plan, launcher);
}

// Launches the plan's instance for inputs whose element type is `T`.
template <class T>
void launch_tokens(const RotationCall& call, const TokenPlan& plan, const Launcher& launcher) {
  launch_tokens<T>(call, plan, launcher, std::make_index_sequence<std::size(kInstances)>{});
}

}  // namespace ropekit::detail::gpu
