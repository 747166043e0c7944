// The token kernel's instances for f16. Each element type has a file, so that they compile side by side.
#include "kernels/rotate/token/kernel.cuh"

namespace ropekit::detail::gpu {

void launch_tokens_f16(const RotationCall& call, const TokenPlan& plan, const Launcher& launcher) {
  launch_tokens<__half>(call, plan, launcher);
}

}  // namespace ropekit::detail::gpu
