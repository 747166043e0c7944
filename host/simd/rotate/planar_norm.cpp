#include "host/simd/rotate/planar_norm.hpp"

#include <algorithm>

namespace ropekit::detail::simd {

PlanarNorm::PlanarNorm(const Spec& spec, const Operand& operand, DType dtype, ropekit_simd simd,
                       float* storage)
    : spec_(spec),
      norm_(operand.norm),
      loops_(planar_loops(simd, dtype, spec.interleaved, norm_)),
      weights_{storage, storage + spec.head_dim, norm_.across_heads ? spec.head_dim : 0} {
  const int heads = norm_.across_heads ? operand.heads : 1;
  const auto prepare = [&](const void* values, bool f32, float offset, float* to) {
    if (values == nullptr) return static_cast<void>(std::fill_n(to, heads * spec.head_dim, offset));
    planar_copy(simd, f32 ? DType::f32 : dtype, spec.interleaved)(spec, values, offset, heads, to);
  };
  prepare(norm_.weight, norm_.f32_weight, norm_.weight_offset, storage);
  if (norm_.centered) prepare(norm_.bias, norm_.f32_bias, 0, storage + spec.head_dim);
}

void PlanarNorm::start_token(const HeadRun& heads) {
  if (!norm_.across_heads) return;
  const double mean_square = loops_.sum_squares(spec_, heads) / (heads.count * spec_.head_dim);
  std::ranges::fill(statistics_,
                    HeadStatistics{0, 0, static_cast<float>(norm_scale<double>(mean_square, norm_.eps))});
}

const HeadStatistics* PlanarNorm::statistics_of(const HeadRun& batch) {
  if (!norm_.across_heads) loops_.measure(spec_, batch, norm_.eps, statistics_);
  return statistics_;
}

void PlanarNorm::apply(const HeadRun& heads, int first, Stores stores, float* unrounded) {
  for (int done = 0; done < heads.count; done += kHeadsPerBatch) {
    const HeadRun batch = heads.part(done, kHeadsPerBatch);
    loops_.normalize(spec_, batch, weights_.from(first + done), statistics_of(batch), stores,
                     stores == Stores::output ? nullptr : unrounded + done * spec_.head_dim);
  }
}

}  // namespace ropekit::detail::simd
