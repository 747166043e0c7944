// The token kernel's instances for shifts of FP8 and int8. Each element type has a file, so that they compile
// side by side.
#include "kernels/rotate/token/kernel.cuh"

namespace ropekit::detail::gpu {

void launch_tokens_codes(const RotationCall& call, const TokenPlan& plan, const Launcher& launcher) {
  launch_tokens<I8>(call, plan, launcher);
}

}  // namespace ropekit::detail::gpu
