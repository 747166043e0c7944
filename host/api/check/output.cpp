#include "host/api/check/output.hpp"

#include "host/refusal.hpp"

namespace ropekit::detail {

void check_scale_shape(const Argument& scale, int64_t heads) {
  if (scale && scale.rank() != 0 && !scale.has_shape({1}) && !scale.has_shape({heads})) {
    refuse(scale, ", but must hold one value, or one for each of ", heads, " heads");
  }
}

void check_scale_values(const Argument& scale) {
  for (int64_t i = 0; !scale.empty() && i < (scale.rank() == 0 ? 1 : scale.shape(0)); ++i) {
    const float value = *reinterpret_cast<const float*>(scale.data() + i * scale.stride(0));
    if (!(value >= 1e-18F && value <= 1e18F))
      refuse(scale.name(), "[", i, "] is ", value, ", but must be from 1e-18 to 1e18");
  }
}

Heads checked_token_scales(const Argument& scales, const Argument& rows, const Tokens& tokens, int heads) {
  if (rows.dtype() != DType::i8 && rows.dtype() != DType::f8_e4m3) {
    fail(Status::invalid_dtype, scales.name(), " is given, so ", rows.name(),
         " must be i8 or f8_e4m3, and not ", name(rows.dtype()));
  }
  if (tokens.flat) {
    scales.require_shape({tokens.seq, heads}, "[tokens, heads]");
    return {scales.data(), 0, scales.stride(0), scales.stride(1)};
  }
  scales.require_shape({tokens.batch, tokens.seq, heads},
                       "[blocks, block_size, heads] or [batch, seq, heads]");
  return {scales.data(), scales.stride(0), scales.stride(1), scales.stride(2)};
}

Heads checked_factors(const Argument& factors, const Activation& q) {
  if (!q) refuse(factors.name(), " is given without q");
  const auto [batch, seq, flat] = q.tokens;
  if (factors.has_shape({batch * seq}))
    return {factors.data(), seq * factors.stride(0), factors.stride(0), 0};
  if (flat && factors.has_shape({seq, q.heads}))
    return {factors.data(), 0, factors.stride(0), factors.stride(1)};
  if (flat || !(factors.has_shape({batch, seq}) || factors.has_shape({batch, seq, q.heads}))) {
    refuse(factors, " and ", q, ", but a factor must be ",
           flat ? "[tokens] or [tokens, heads]" : "[batch, seq] or [batch, seq, heads]");
  }
  return {factors.data(), factors.stride(0), factors.stride(1), factors.stride(2)};
}

CheckedOutput::CheckedOutput(const ropekit_tensor& given, const char* name, const ropekit_tensor& given_scale,
                             const char* scale_name, const Activation& input)
    : tensor(given, name, kAnyDType, input.dim),
      scale(given_scale, scale_name, only(DType::f32)),
      output(input.in_place().out),
      input_(&input) {
  const bool fp8 = tensor && is_fp8(tensor.dtype());
  if (scale && !fp8) refuse(scale_name, " is given, but only an FP8 ", name, " is scaled");
  if (!tensor) return;
  if (!input) refuse(name, " is given without ", input.name());
  if (!fp8) tensor.require_dtype_of(input);
  tensor.require_heads_of(input);
  check_scale_shape(scale, input.heads);
  output = {tensor.view, tensor.dtype(), scale.data(), scale.stride(0)};
  const Heads &in = input.view, &out = tensor.view;
  moves_ = fp8 || in.data != out.data || in.batch_stride != out.batch_stride ||
           in.seq_stride != out.seq_stride || in.head_stride != out.head_stride;
}

}  // namespace ropekit::detail
