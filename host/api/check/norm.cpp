#include "host/api/check/norm.hpp"

#include <cfloat>

#include "host/refusal.hpp"

namespace ropekit::detail {
namespace {

DTypes weight_dtypes(const Activation& input) {
  return input ? only(DType::f32) | only(input.dtype()) : kAnyDType;
}

}  // namespace

CheckedNorm::CheckedNorm(const ropekit_rms_norm& given, const ropekit_norm_options* given_options,
                         const NormNames& names, const Activation& input)
    : options(checked_struct_or_unset(given_options, names.options)),
      weight(given.weight, names.weight, weight_dtypes(input)),
      bias(options.bias, names.bias, weight_dtypes(input)) {
  norm.centered = options.layer_norm != 0;
  norm.across_heads = options.across_heads != 0;
  const bool has_options = norm.centered || norm.across_heads || bias;
  if (given.gain == 0 && !weight && given.eps == 0 && given.after_rotation == 0 && !has_options) return;
  if (!input) refuse(names.norm, " is given without ", input.name());
  if (given.gain < ROPEKIT_GAIN_WEIGHT || given.gain > ROPEKIT_GAIN_NONE) {
    refuse(names.norm, ".gain is ", given.gain, ", but must be weight, one_plus_weight or none");
  }
  if (!(given.eps >= 0 && given.eps <= FLT_MAX))
    refuse(names.norm, ".eps is ", given.eps, ", but must be finite and not negative");
  if (norm.centered && norm.across_heads)
    refuse(names.norm, " is a layer norm, which works on each head and not across heads");
  if (bias && !norm.centered) refuse(names.bias, " is given, but only a layer norm has a bias");
  if (has_options && given.after_rotation != 0)
    refuse(names.norm, " cannot come after the rotation: only an RMS norm of each head can");

  channels = norm.across_heads ? int64_t{input.heads} * input.dim : input.dim;
  if (channels > ROPEKIT_MAX_NORM_CHANNELS) {
    refuse(names.norm, " is across ", channels, " channels; the limit is ", ROPEKIT_MAX_NORM_CHANNELS);
  }
  if (given.gain != ROPEKIT_GAIN_NONE) {
    require_per_channel(weight);
  } else if (weight) {
    refuse(names.weight, " is given, but the gain is none");
  }
  if (bias) require_per_channel(bias);
  norm.weight = weight.data();
  norm.weight_offset = given.gain == ROPEKIT_GAIN_WEIGHT ? 0.0F : 1.0F;
  norm.eps = static_cast<float>(given.eps);
  norm.order = given.after_rotation != 0 ? NormOrder::after_rotation : NormOrder::before_rotation;
  norm.f32_weight = weight.dtype() == DType::f32;
  norm.bias = bias.data();
  norm.f32_bias = bias.dtype() == DType::f32;
}

void CheckedNorm::require_per_channel(const Argument& tensor) const {
  tensor.require_shape({channels}, norm.across_heads ? "[heads * head_dim]" : "[head_dim]");
  tensor.require_contiguous_last_axis();
}

}  // namespace ropekit::detail
