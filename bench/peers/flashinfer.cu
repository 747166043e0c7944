// FlashInfer's rotation in place, from a table or from theta.
#include <flashinfer/pos_enc.cuh>

#include "bench/peers/peers.hpp"

namespace ropekit::bench {

int launch_flashinfer(const RotateAndCacheArgs& args, void* stream) {
  auto* q = static_cast<nv_bfloat16*>(args.q.data);
  auto* k = static_cast<nv_bfloat16*>(args.k.data);
  auto* ids = static_cast<int32_t*>(args.positions.ids.data);
  const int64_t tokens = args.q.shape[0], q_heads = args.q.shape[1], k_heads = args.k.shape[1];
  const int64_t row = args.q.strides[0], dim = kPeerHeadDim;
  constexpr bool kInterleaved = false;
  // The four pairs of `row, dim` are the strides of Q, K and their outputs.
  if (args.table.data != nullptr) {
    return flashinfer::BatchQKApplyRotaryPosIdsCosSinCache(
        q, k, q, k, static_cast<float*>(args.table.data), ids, tokens, q_heads, k_heads, dim, dim, row, dim,
        row, dim, row, dim, row, dim, kInterleaved, static_cast<cudaStream_t>(stream));
  }
  return flashinfer::BatchQKApplyRotaryPosIds(q, k, q, k, ids, tokens, q_heads, k_heads, dim, dim, row, dim,
                                              row, dim, row, dim, row, dim, kInterleaved, /*rope_scale=*/1,
                                              kPeerTheta, static_cast<cudaStream_t>(stream));
}

}  // namespace ropekit::bench
