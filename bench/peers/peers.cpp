#include "bench/peers/peers.hpp"

#include <stdexcept>

namespace ropekit::bench {

void launch_peer(const std::string& peer, const RotateAndCacheArgs& args, void* stream) {
  const auto require = [&peer](bool holds, const char* what) {
    if (!holds) throw std::invalid_argument("the kernel of " + peer + " needs " + what);
  };
  const ropekit_dtype ids = args.positions.ids.dtype, table = args.table.dtype, cache = args.cache.k.dtype;
  const bool has_norms = args.q_norm && args.k_norm;
  require(args.q.dtype == ROPEKIT_BF16 && args.q.shape[2] == kPeerHeadDim, "bf16 heads of 128");
  int status = 0;
  if (peer == "flashinfer") {
    require(ids == ROPEKIT_I32 && (table == 0 || table == ROPEKIT_F32) && cache == 0 && !has_norms,
            "i32 ids, an f32 table or none, no cache and no norm");
    status = launch_flashinfer(args, stream);
  } else if (peer == "sglang") {
    require(ids == ROPEKIT_I64 && table == ROPEKIT_F32 && (cache == 0 || cache == ROPEKIT_BF16) && !has_norms,
            "i64 ids, an f32 table, a bf16 cache or none, and no norm");
    status = launch_sglang(args, stream);
  } else if (peer == "vllm") {
    require(ids == ROPEKIT_I64 && table == ROPEKIT_BF16 && has_norms &&
                (cache == ROPEKIT_BF16 || (cache == ROPEKIT_F8_E4M3 && args.cache.k_scale.data != nullptr)),
            "i64 ids, a bf16 table, both norms, and a cache in bf16 or in e4m3 with fixed scales");
    status = launch_vllm(args, stream);
  } else {
    throw std::invalid_argument("peer is " + peer + ", but must be flashinfer, sglang or vllm");
  }
  if (status != 0)
    throw std::runtime_error(peer + " failed to launch, with CUDA error " + std::to_string(status));
}

}  // namespace ropekit::bench
