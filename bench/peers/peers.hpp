// Launches other libraries' kernels on the arguments of one of our calls, as those libraries would launch
// them. The meter counts these launches, and gpu_peers times them.
#pragma once

#include <string>

#include "ropekit/ropekit.hpp"

namespace ropekit::bench {

inline constexpr int kPeerHeadDim = 128;
inline constexpr float kPeerTheta = 5e5;  // For a call without a table.

// `peer` is flashinfer, sglang or vllm. Q, K and V must be slices of one bf16 buffer, with split halves.
// Without a cache the call only rotates. A call that the peer's kernel cannot make is refused.
void launch_peer(const std::string& peer, const RotateAndCacheArgs& args, void* stream);

// These assume that `launch_peer` has checked the call. Each returns a cudaError_t.
int launch_flashinfer(const RotateAndCacheArgs& args, void* stream);
int launch_sglang(const RotateAndCacheArgs& args, void* stream);
int launch_vllm(const RotateAndCacheArgs& args, void* stream);

}  // namespace ropekit::bench
