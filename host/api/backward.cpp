// The entry points of the backward pass.
#include "ropekit/c/backward.h"

#include "host/api/check/inputs.hpp"
#include "host/api/check/scratch.hpp"
#include "host/api/dispatch.hpp"
#include "kernels/rotate/backward/plan.hpp"

namespace ropekit::detail {
namespace {

struct GradientNames {
  const char* of_output;
  const char* of_input;
  const char* of_weight;
  const char* of_bias;
};

struct CheckedGradients {
  CheckedGradients(const ropekit_tensor& output, const ropekit_tensor& input_grad,
                   const ropekit_tensor& weight, const ropekit_tensor& bias, const GradientNames& names,
                   const Activation& input, const CheckedNorm& norm, const Target& target)
      : of_output(output, names.of_output, kAnyDType, input.dim),
        of_input(input_grad, names.of_input, kAnyDType, input.dim),
        of_weight(weight, names.of_weight, target.with_f64(only(DType::f32))),
        of_bias(bias, names.of_bias, target.with_f64(only(DType::f32))) {
    for (const Activation* gradient : {&of_output, &of_input}) {
      if (*gradient && !input) refuse(gradient->name(), " is given without ", input.name());
      if (input) gradient->require();
      gradient->require_dtype_of(input);
      gradient->require_heads_of(input);
    }
    for (const auto& [gradient, of] :
         {std::pair(&of_weight, &norm.weight), std::pair(&of_bias, &norm.bias)}) {
      if (*gradient && !*of) refuse(gradient->name(), " is given without ", of->name());
      if (*gradient) norm.require_per_channel(*gradient);
    }
  }

  [[nodiscard]] OperandGradients views() const {
    return {of_output.view,
            of_input.view,
            {of_weight.data(), of_weight.dtype()},
            {of_bias.data(), of_bias.dtype()}};
  }

  Activation of_output;
  Activation of_input;
  Argument of_weight;
  Argument of_bias;
};

// Everything but the scratch.
struct CheckedBackward {
  CheckedBackward(const ropekit_rotate_backward_args& args, const ropekit_rope& rope, const Target& target)
      : forward(checked_struct(args.forward, "forward")),
        in(forward, rope, target),
        q(args.q_out_grad, args.q_grad, args.q_weight_grad, args.q_bias_grad,
          {"q_out_grad", "q_grad", "q_weight_grad", "q_bias_grad"}, in.q, in.q_norm, target),
        k(args.k_out_grad, args.k_grad, args.k_weight_grad, args.k_bias_grad,
          {"k_out_grad", "k_grad", "k_weight_grad", "k_bias_grad"}, in.k, in.k_norm, target) {
    in.set_inverse(forward.inverse != 0);
    problem = {in.problem, q.views(), k.views(), nullptr};
    if (target.kind == ROPEKIT_BACKEND_HOST) scratch_bytes = simd::scratch_bytes(rope.spec, problem);
    if (target.kind == ROPEKIT_BACKEND_CUDA)
      scratch_bytes = gpu::plan_backward(rope.spec, problem).scratch_bytes;
  }

  const ropekit_rotate_args& forward;
  CheckedInputs in;
  CheckedGradients q;
  CheckedGradients k;
  BackwardProblem problem{};
  size_t scratch_bytes = 0;
};

void backward_pass(const ropekit_rope& rope, const ropekit_rotate_backward_args& args, const Target& target) {
  CheckedBackward call(args, rope, target);
  const auto &q = call.q, &k = call.k;
  const Tensor scratch_view =
      checked_scratch(args.scratch, args.scratch_bytes, call.scratch_bytes, "rotate_backward_size");
  const Argument scratch(scratch_view, "scratch", only(DType::i64));
  if (scratch.begin() % 16 != 0) refuse("scratch must be aligned to 16 bytes");
  call.in.require_disjoint({&q.of_input, &k.of_input, &q.of_weight, &k.of_weight, &q.of_bias, &k.of_bias,
                            &scratch, &call.in.fault},
                           &call.in.q, &call.in.k, &q.of_output, &k.of_output);
  if (target.on_cpu() && call.problem.forward.tokens() != 0) check_index_values(call.problem.forward);
  call.problem.scratch = scratch.data();
  dispatch(rope, call.problem, target);  // With no tokens, it still sets the weights' gradients to zero.
}

}  // namespace
}  // namespace ropekit::detail

ropekit_status ropekit_rotate_backward_size(const ropekit_rope* rope,
                                            const ropekit_rotate_backward_args* args,
                                            const ropekit_backend* backend, size_t* scratch_bytes,
                                            ropekit_error* error) {
  using namespace ropekit::detail;
  const auto measure = [scratch_bytes](const ropekit_rope& given, const ropekit_rotate_backward_args& call,
                                       const Target& target) {
    required(scratch_bytes, "scratch_bytes") = CheckedBackward(call, given, target).scratch_bytes;
  };
  return enter(measure, rope, args, backend, error);
}

ropekit_status ropekit_rotate_backward(const ropekit_rope* rope, const ropekit_rotate_backward_args* args,
                                       const ropekit_backend* backend, ropekit_error* error) {
  return ropekit::detail::enter(ropekit::detail::backward_pass, rope, args, backend, error);
}
