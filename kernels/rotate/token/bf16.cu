// The token kernel's instances for bf16. Each element type has a file, so that they compile side by side.
#include "kernels/rotate/token/kernel.cuh"

namespace ropekit::detail::gpu {

void launch_tokens_bf16(const RotationCall& call, const TokenPlan& plan, const Launcher& launcher) {
  launch_tokens<__nv_bfloat16>(call, plan, launcher);
}

}  // namespace ropekit::detail::gpu
