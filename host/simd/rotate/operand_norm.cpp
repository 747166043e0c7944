#include "host/simd/rotate/operand_norm.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace ropekit::detail::simd {

int OperandNorm::floats_for(const Operand& operand) {
  const int arrays = operand.norm.across_heads ? operand.heads : operand.norm.centered ? 2 : 1;
  return static_cast<int>(ceil_div(arrays * operand.dim, 16) * 16);
}

OperandNorm::OperandNorm(const Spec& spec, const Operand& operand, DType dtype, ropekit_simd simd,
                         float* storage)
    : spec_(spec),
      norm_(operand.norm),
      loops_(norm_loops(simd, dtype, spec.interleaved, norm_)),
      weights_{storage, storage + spec.head_dim, norm_.across_heads ? spec.head_dim : 0} {
  const int heads = norm_.across_heads ? operand.heads : 1;
  const auto prepare = [&](const void* values, bool f32, float offset, float* to) {
    if (values == nullptr) return static_cast<void>(std::fill_n(to, heads * spec.head_dim, offset));
    planar_copy(simd, f32 ? DType::f32 : dtype, spec.interleaved)(spec, values, offset, heads, to);
  };
  prepare(norm_.weight, norm_.f32_weight, norm_.order == NormOrder::none ? 1 : norm_.weight_offset, storage);
  if (norm_.centered) prepare(norm_.bias, norm_.f32_bias, 0, storage + spec.head_dim);
  std::ranges::fill(statistics_.scale, 1.0F);
}

void OperandNorm::start_token(const HeadRun& heads) {
  if (!norm_.across_heads) return;
  double squares = 0;
  for (int done = 0; done < heads.count; done += kHeadsPerBatch) {
    const HeadRun batch = heads.part(done, kHeadsPerBatch);
    loops_.measure(spec_, batch, norm_.eps, statistics_);
    squares += std::reduce(statistics_.scale, statistics_.scale + batch.count, 0.0);
  }
  // Squares that have overflowed give NaN, since a scale of 0 would pass for a result.
  const double mean_square = squares / (heads.count * spec_.head_dim) + squares * 0;
  std::ranges::fill(statistics_.scale, static_cast<float>(1 / std::sqrt(mean_square + norm_.eps)));
}

const Statistics& OperandNorm::statistics_of(const HeadRun& batch) {
  if (norm_.order != NormOrder::none && !norm_.across_heads)
    loops_.measure(spec_, batch, norm_.eps, statistics_);
  return statistics_;
}

void OperandNorm::apply(const HeadRun& heads, int first, Stores stores, float* unrounded) {
  for (int done = 0; done < heads.count; done += kHeadsPerBatch) {
    const HeadRun batch = heads.part(done, kHeadsPerBatch);
    loops_.normalize(spec_, batch, weights_.from(first + done), statistics_of(batch), stores,
                     stores == Stores::output ? nullptr : unrounded + done * spec_.head_dim);
  }
}

}  // namespace ropekit::detail::simd
