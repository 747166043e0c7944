#include "host/model/rope.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "host/float_mode.hpp"
#include "host/refusal.hpp"

namespace ropekit::detail {
namespace {

constexpr double kMaxFrequency = 1024;
constexpr double kTwoPi = 6.283185307179586;

// Converts radians to turns scaled by 2^64, which is round(frequency / 2pi * 2^64) mod 2^64. A frequency of
// 1,024 needs 72 good bits of the quotient. That is more than long double has, so two doubles carry it.
uint64_t step_of(double frequency) {
  constexpr double kTurnHigh = 0x1.45f306dc9c883p-3;  // 1 / 2pi
  constexpr double kTurnLow = -0x1.6b01ec5417056p-57;
  const double high = frequency * kTurnHigh;
  const double low = std::fma(frequency, kTurnHigh, -high) + frequency * kTurnLow;
  const double upper = std::round(std::ldexp(high, 32));
  const double lower = std::ldexp(std::ldexp(high, 32) - upper, 32) + std::ldexp(low, 64);
  return (static_cast<uint64_t>(std::llround(upper)) << 32) + static_cast<uint64_t>(std::llround(lower));
}

void set_frequency(Spec& spec, size_t pair, double frequency) {
  spec.step[pair] = step_of(frequency);
  const double kept_turns = std::ldexp(static_cast<double>(spec.step[pair]), -64);
  spec.whole_turns[pair] = static_cast<int16_t>(std::lround(frequency / (2 * std::numbers::pi) - kept_turns));
}

template <class T>
std::vector<T> per_pair(const T* values, size_t count, size_t pairs, const char* name) {
  if (count != pairs) refuse(name, " has ", count, " entries, but rotary_dim ", 2 * pairs, " needs ", pairs);
  return {&required(values, name), values + count};
}

Spectrum checked_spectrum(const ropekit_rope_options& options, const ropekit_scaling& scaling, int pairs) {
  check_seq_len(options.seq_len);
  if (options.inv_freq_count != 0) {
    if (options.theta != 0) refuse("give theta or inv_freq, not both");
    if (scaling.scheme != ROPEKIT_SCHEME_DEFAULT) refuse("scaling needs theta, and cannot apply to inv_freq");
  } else if (!std::isfinite(options.theta) || options.theta <= 0) {
    refuse("theta is ", options.theta, ", but must be finite and positive unless inv_freq is given");
  }
  check_scaling(scaling, options.theta, pairs, options.attention_factor != 0);
  if (options.inv_freq_count == 0) return scaled_spectrum(scaling, options.theta, pairs, options.seq_len);
  const auto given = per_pair(options.inv_freq, options.inv_freq_count, pairs, "inv_freq");
  return {.inv_freq{given.begin(), given.end()}};
}

}  // namespace

int checked_rotary_dim(const ropekit_rope_options& options) {
  const int head_dim = options.head_dim;
  const int offset = options.rotary_offset;
  if (head_dim < 2 || head_dim > ROPEKIT_MAX_HEAD_DIM) {
    refuse("head_dim is ", head_dim, ", but must be from 2 to ", ROPEKIT_MAX_HEAD_DIM);
  }
  if (offset < 0 || offset > head_dim - 2) {
    refuse("rotary_offset is ", offset, ", but must be from 0 to ", head_dim - 2, " for head_dim ", head_dim);
  }
  const int rotary_dim = options.rotary_dim != 0 ? options.rotary_dim : head_dim - offset;
  if (rotary_dim < 2 || rotary_dim > ROPEKIT_MAX_ROTARY_DIM || rotary_dim % 2 != 0) {
    refuse("rotary_dim is ", rotary_dim, options.rotary_dim == 0 ? " (from head_dim)" : "",
           ", but must be even, and from 2 to ", ROPEKIT_MAX_ROTARY_DIM);
  }
  if (offset + rotary_dim > head_dim) {
    refuse("rotary_dim ", rotary_dim, " from rotary_offset ", offset, " does not fit head_dim ", head_dim);
  }
  return rotary_dim;
}

void check_seq_len(int64_t seq_len) {
  if (seq_len < 0) refuse("seq_len is ", seq_len, ", but cannot be negative");
}

ropekit_rope make_rope(const ropekit_rope_options& options) {
  const DefaultFloatEnvironment environment;
  const int pairs = checked_rotary_dim(options) / 2;
  if (options.pairing != ROPEKIT_INTERLEAVED && options.pairing != ROPEKIT_SPLIT_HALF) {
    refuse("pairing must be interleaved or split_half: it has no default, since models differ");
  }

  const auto scaling = options.scaling != nullptr ? *options.scaling : ropekit_scaling{};
  const Spectrum spectrum = checked_spectrum(options, scaling, pairs);

  ropekit_rope rope;
  rope.scheme = scaling.scheme;
  rope.theta = options.theta;
  rope.scaling = scaling;
  rope.short_factor.assign(scaling.short_factor, scaling.short_factor + scaling.short_factor_count);
  rope.long_factor.assign(scaling.long_factor, scaling.long_factor + scaling.long_factor_count);
  rope.scaling.short_factor = rope.scaling.long_factor = nullptr;
  rope.min_valid_length = spectrum.min_valid_length;
  rope.max_valid_length = spectrum.max_valid_length;
  // Adding zero turns -0 into 0, so that equal Ropes serialize alike.
  for (const long double frequency : spectrum.inv_freq)
    rope.inv_freq.push_back(static_cast<double>(frequency) + 0.0);
  rope.attention_factor =
      options.attention_factor != 0 ? options.attention_factor : spectrum.attention_factor;
  if (!(rope.attention_factor >= 1e-6 && rope.attention_factor <= 1e6)) {
    refuse("attention_factor is ", rope.attention_factor, ", but must be from 1e-6 to 1e6");
  }
  rope.pair_axis = options.pair_axis_count != 0
                       ? per_pair(options.pair_axis, options.pair_axis_count, pairs, "pair_axis")
                       : std::vector<int32_t>(pairs);

  Spec& spec = rope.spec;
  spec.attention_factor = static_cast<float>(rope.attention_factor);
  spec.head_dim = options.head_dim;
  spec.pairs = pairs;
  spec.rotary_offset = options.rotary_offset;
  spec.interleaved = options.pairing == ROPEKIT_INTERLEAVED;
  for (int i = 0; i < pairs; ++i) {
    const double frequency = rope.inv_freq[i];
    const int32_t axis = rope.pair_axis[i];
    if (!(std::abs(frequency) <= kMaxFrequency)) {
      refuse("inv_freq[", i, "] is ", frequency, ", but must be finite and within +-", kMaxFrequency,
             options.inv_freq_count == 0 ? "; raise rope_theta or the scaling's factor" : "");
    }
    if (axis < 0 || axis >= ROPEKIT_MAX_AXES) {
      refuse("pair_axis[", i, "] is ", axis, ", but must be from 0 to ", ROPEKIT_MAX_AXES - 1);
    }
    set_frequency(spec, i, frequency);
    spec.axis[i] = static_cast<uint8_t>(axis);
    spec.axes = std::max(spec.axes, axis + 1);
    rope.wavelengths.push_back(kTwoPi / std::abs(frequency));
  }
  return rope;
}

ropekit_rope reversed(ropekit_rope rope) {
  for (int i = 0; i < rope.spec.pairs; ++i) {
    rope.inv_freq[i] = 0.0 - rope.inv_freq[i];  // Subtracting keeps a frequency of zero at +0.
    set_frequency(rope.spec, i, rope.inv_freq[i]);
  }
  return rope;
}

}  // namespace ropekit::detail
