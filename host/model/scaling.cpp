// The arithmetic of the scaling schemes. Each takes the unscaled frequencies, fastest first.
#include "host/model/scaling.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <utility>

namespace ropekit::detail {
namespace {

using Frequencies = std::vector<long double>;

constexpr long double kFullTurn = 2 * std::numbers::pi_v<long double>;

double value_or(double field, double unset) { return field != 0 ? field : unset; }

// Moves from the frequency itself at share 0 to the frequency divided by `factor` at share 1.
long double slowed(long double frequency, double factor, long double share) {
  share = std::clamp(share, 0.0L, 1.0L);
  return frequency * (1 - share) + frequency / factor * share;
}

Spectrum linear(Frequencies f, double factor) {
  for (long double& frequency : f) frequency /= factor;
  return {std::move(f)};
}

// Raising theta by alpha^(d / (d - 2)) keeps the fastest pair, and slows the slowest by exactly alpha.
Spectrum ntk_alpha(Frequencies f, long double alpha) {
  for (size_t i = 1; i < f.size(); ++i) f[i] /= std::pow(alpha, static_cast<long double>(i) / (f.size() - 1));
  return {std::move(f)};
}

Spectrum dynamic_ntk(Frequencies f, const ropekit_scaling& scaling, int64_t seq_len) {
  const int64_t trained = scaling.original_max_position_embeddings;
  if (seq_len <= trained) return {.inv_freq = std::move(f), .max_valid_length = trained};
  const long double excess = static_cast<long double>(seq_len - trained) / trained;
  Spectrum spectrum = ntk_alpha(std::move(f), 1 + scaling.factor * excess);
  spectrum.min_valid_length = spectrum.max_valid_length = seq_len;
  return spectrum;
}

double yarn_attention_factor(const ropekit_scaling& scaling) {
  const auto gain = [&](double mscale) { return 1 + 0.1 * mscale * std::log(std::max(scaling.factor, 1.0)); };
  const bool both = scaling.mscale != 0 && scaling.mscale_all_dim != 0;
  return both ? gain(scaling.mscale) / gain(scaling.mscale_all_dim) : gain(1);
}

Spectrum yarn(Frequencies f, const ropekit_scaling& scaling, double theta) {
  const auto pairs = static_cast<long double>(f.size());
  // The fractional index of the pair that turns so many times within the trained length.
  const auto pair_turning = [&](double turns) {
    return pairs * std::log(scaling.original_max_position_embeddings / (turns * kFullTurn)) / std::log(theta);
  };
  long double first = pair_turning(value_or(scaling.beta_fast, kYarnBetaFast));
  long double last = pair_turning(value_or(scaling.beta_slow, kYarnBetaSlow));
  if (scaling.no_truncate == 0) {
    first = std::floor(first);
    last = std::ceil(last);
  }
  // Models were trained with the ramp's end capped by channels, not pairs, and with this width for a step.
  first = std::max(first, 0.0L);
  last = std::min(last, 2 * pairs - 1);
  const long double width = last != first ? last - first : 0.001L;
  for (size_t i = 0; i < f.size(); ++i) f[i] = slowed(f[i], scaling.factor, (i - first) / width);
  return {std::move(f), yarn_attention_factor(scaling)};
}

Spectrum llama3(Frequencies f, const ropekit_scaling& scaling) {
  const double low = scaling.low_freq_factor;
  const double high = scaling.high_freq_factor;
  for (long double& frequency : f) {
    const long double turns = scaling.original_max_position_embeddings * frequency / kFullTurn;
    // Llama 4 has no band between the two, and must not reach the division.
    if (turns < high)
      frequency = slowed(frequency, scaling.factor, turns < low ? 1 : (high - turns) / (high - low));
  }
  return {std::move(f)};
}

Spectrum longrope(Frequencies f, const ropekit_scaling& scaling, int64_t seq_len) {
  const int64_t trained = scaling.original_max_position_embeddings;
  const bool beyond = seq_len > trained;
  const double* divisors = beyond ? scaling.long_factor : scaling.short_factor;
  for (size_t i = 0; i < f.size(); ++i) f[i] /= divisors[i];
  const double stretch = std::log(std::max(scaling.factor, 1.0)) / std::log(static_cast<double>(trained));
  return {.inv_freq = std::move(f),
          .attention_factor = std::sqrt(1 + stretch),
          .min_valid_length = beyond ? trained + 1 : 1,
          .max_valid_length = beyond ? kAnyLength : trained};
}

Spectrum proportional(Frequencies f, const ropekit_scaling& scaling) {
  const double turning = value_or(scaling.partial_rotary_factor, 1) * static_cast<double>(f.size());
  std::fill(f.begin() + static_cast<int>(turning), f.end(), 0);
  return linear(std::move(f), value_or(scaling.factor, 1));
}

}  // namespace

Spectrum scaled_spectrum(const ropekit_scaling& scaling, double theta, int pairs, int64_t seq_len) {
  Frequencies f(pairs);
  for (int i = 0; i < pairs; ++i) f[i] = std::pow(theta, -static_cast<long double>(i) / pairs);
  switch (scaling.scheme) {
    case ROPEKIT_SCHEME_LINEAR: return linear(std::move(f), scaling.factor);
    case ROPEKIT_SCHEME_DYNAMIC_NTK: return dynamic_ntk(std::move(f), scaling, seq_len);
    case ROPEKIT_SCHEME_NTK_ALPHA: return ntk_alpha(std::move(f), scaling.alpha);
    case ROPEKIT_SCHEME_YARN: return yarn(std::move(f), scaling, theta);
    case ROPEKIT_SCHEME_LLAMA3: return llama3(std::move(f), scaling);
    case ROPEKIT_SCHEME_LONGROPE: return longrope(std::move(f), scaling, seq_len);
    case ROPEKIT_SCHEME_PROPORTIONAL: return proportional(std::move(f), scaling);
    default: return {std::move(f)};
  }
}

}  // namespace ropekit::detail
