// vLLM's kernel for the norm, the rotation and the cache write. It always has outputs, so here it writes Q, K
// and V over themselves.
#include <qknorm_rope_cache_kernel.cuh>

#include "bench/peers/peers.hpp"

namespace ropekit::bench {

int launch_vllm(const RotateAndCacheArgs& args, void* stream) {
  using Bf16 = torch::headeronly::BFloat16;
  constexpr int kPairs = kPeerHeadDim / 2, kHeadsPerBlock = 8;
  const PagedCache& cache = args.cache;
  const int tokens = args.q.shape[0], q_heads = args.q.shape[1], k_heads = args.k.shape[1];
  const int block_size = cache.k.shape[1];
  const int block_size_shift = (block_size & (block_size - 1)) == 0 ? __builtin_ctz(block_size) : -1;
  const int64_t row = args.q.strides[0], table_row = args.table.strides[0];
  const auto kernel = cache.k.dtype == ROPEKIT_F8_E4M3
                          ? vllm::qknorm_rope_cache_kernel<Bf16, Bf16, Bf16, kPeerHeadDim, false, true>
                          : vllm::qknorm_rope_cache_kernel<Bf16, Bf16, Bf16, kPeerHeadDim>;
  const unsigned blocks = (tokens * (q_heads + 2 * k_heads) + kHeadsPerBlock - 1) / kHeadsPerBlock;
  const cudaLaunchConfig_t config{blocks, vllm::kThreadsPerBlock, 0, static_cast<cudaStream_t>(stream)};
  return cudaLaunchKernelEx(
      &config, kernel, args.q.data, args.q.data, args.k.data, args.v.data, args.q_norm->weight.data,
      args.k_norm->weight.data, args.table.data, static_cast<Bf16*>(args.table.data) + kPairs,
      static_cast<int64_t*>(args.positions.ids.data), static_cast<int64_t*>(args.slots.data), cache.k.data,
      cache.v.data, row, row, row, row, table_row, table_row, cache.k.strides[0], cache.k.strides[1],
      cache.k.strides[2], tokens, /*num_slots=*/tokens, q_heads, k_heads, kPairs, block_size,
      static_cast<float>(args.q_norm->eps), block_size_shift, /*norm_weight_bias=*/0.F,
      static_cast<float*>(cache.k_scale.data), static_cast<float*>(cache.v_scale.data), /*q_scale=*/1.F);
}

}  // namespace ropekit::bench
