// SGLang's rotation from a table, alone or with its cache store. It can use dependent launch, which is left
// off here as it is in our calls.
#include <elementwise/rope.cuh>

#include "bench/peers/peers.hpp"

namespace ropekit::bench {
namespace {

constexpr int kThreadsPerHead = 16;
constexpr int64_t kHeadBytes = kPeerHeadDim * sizeof(__nv_bfloat16);

// The grid is what the GPU can hold at once, or less if there are too few heads for that.
template <class Params>
cudaError_t launch_resident(void (*kernel)(Params), const Params& params, int64_t heads, void* stream) {
  static const int64_t resident = [kernel] {
    int multiprocessors = 0, blocks = 0;
    cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, 0);
    cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, kernel, sglang::kBlockSize, 0);
    return multiprocessors * blocks;
  }();
  const int64_t needed = (heads * kThreadsPerHead + sglang::kBlockSize - 1) / sglang::kBlockSize;
  const cudaLaunchConfig_t config{static_cast<unsigned>(std::min(resident, needed)), sglang::kBlockSize, 0,
                                  static_cast<cudaStream_t>(stream)};
  return cudaLaunchKernelEx(&config, kernel, params);
}

}  // namespace

int launch_sglang(const RotateAndCacheArgs& args, void* stream) {
  using Bf16 = __nv_bfloat16;
  const uint32_t tokens = args.q.shape[0], q_heads = args.q.shape[1], k_heads = args.k.shape[1];
  const int64_t row_bytes = args.q.strides[0] * sizeof(Bf16);
  // Its kernels number K's heads after Q's, so they take K and its cache from that many heads earlier.
  const auto before_q = [&](const Tensor& k) { return static_cast<char*>(k.data) - q_heads * kHeadBytes; };
  const sglang::FusedRopeParams rotation{args.q.data,     before_q(args.k),
                                         args.table.data, args.positions.ids.data,
                                         row_bytes,       row_bytes,
                                         kHeadBytes,      q_heads,
                                         k_heads,         tokens};
  if (args.cache.k.data == nullptr) {
    return launch_resident(
        sglang::fused_rope_kernel<true, kPeerHeadDim, false, Bf16, Bf16, int64_t, kThreadsPerHead>, rotation,
        int64_t{tokens} * (q_heads + k_heads), stream);
  }
  const sglang::FusedRopeStoreParams store{
      rotation,        args.v.data, before_q(args.cache.k), args.cache.v.data,
      args.slots.data, row_bytes,   k_heads * kHeadBytes};
  return launch_resident(
      sglang::fused_rope_store_kernel<true, kPeerHeadDim, false, Bf16, Bf16, int64_t, kThreadsPerHead>, store,
      int64_t{tokens} * (q_heads + 2 * k_heads), stream);
}

}  // namespace ropekit::bench
