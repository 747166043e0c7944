#include "kernels/rotate/forward.hpp"

#include "kernels/launch.hpp"
#include "kernels/rotate/rotation.hpp"

namespace ropekit::detail::gpu {

void run(const Spec& spec, const RotateProblem& problem, const Target& target, const Tuning& tuning) {
  const Launcher launcher(target);
  const RotationCall call{spec, problem, launcher.limits(), tuning, target.fault, target.dependent_launch};
  const std::optional<TokenPlan> plan = plan_tokens(call);
  if (!plan) return launch_scalar(call, launcher);
  switch (problem.dtype) {
    case DType::f32: return launch_tokens_f32(call, *plan, launcher);
    case DType::f16: return launch_tokens_f16(call, *plan, launcher);
    case DType::bf16: return launch_tokens_bf16(call, *plan, launcher);
    case DType::f8_e4m3:
    case DType::f8_e5m2:
    case DType::f4_e2m1:
    case DType::i8: return launch_tokens_codes(call, *plan, launcher);
    case DType::f8_e8m0:
    case DType::u8:
    case DType::i32:
    case DType::i64:
    case DType::f64: break;
  }
  unreachable();
}

}  // namespace ropekit::detail::gpu
