// The launches of the two forward kernels. Each is defined beside its kernel.
#pragma once

#include "kernels/rotate/token/plan.hpp"

namespace ropekit::detail::gpu {

class Launcher;

void launch_tokens_f32(const RotationCall& call, const TokenPlan& plan, const Launcher& launcher);
void launch_tokens_f16(const RotationCall& call, const TokenPlan& plan, const Launcher& launcher);
void launch_tokens_bf16(const RotationCall& call, const TokenPlan& plan, const Launcher& launcher);
void launch_tokens_codes(const RotationCall& call, const TokenPlan& plan, const Launcher& launcher);
void launch_scalar(const RotationCall& call, const Launcher& launcher);

}  // namespace ropekit::detail::gpu
