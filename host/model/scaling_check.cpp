// Checks that a scaling sets the fields that its scheme reads, and that their values are in range.
#include <iterator>
#include <string>

#include "host/model/scaling.hpp"
#include "host/refusal.hpp"

namespace ropekit::detail {
namespace {

constexpr const char* kSchemeNames[] = {"default", "linear", "dynamic",  "ntk_alpha",
                                        "yarn",    "llama3", "longrope", "proportional"};

// Each scheme has one bit, so that `|` builds a set of schemes.
constexpr unsigned kLinear = 1U << ROPEKIT_SCHEME_LINEAR;
constexpr unsigned kDynamic = 1U << ROPEKIT_SCHEME_DYNAMIC_NTK;
constexpr unsigned kAlpha = 1U << ROPEKIT_SCHEME_NTK_ALPHA;
constexpr unsigned kYarn = 1U << ROPEKIT_SCHEME_YARN;
constexpr unsigned kLlama3 = 1U << ROPEKIT_SCHEME_LLAMA3;
constexpr unsigned kLongRope = 1U << ROPEKIT_SCHEME_LONGROPE;
constexpr unsigned kProportional = 1U << ROPEKIT_SCHEME_PROPORTIONAL;

// A smaller divisor would push a frequency of 1 past the limit of 1,024.
constexpr double kSmallestFactor = 1e-3;
constexpr double kLargestFactor = 1e12;

struct Field {
  const char* name;
  double value;
  unsigned required_by;
  unsigned optional_in = 0;
  double least = kSmallestFactor;
  double most = kLargestFactor;
};

void check_field(const Field& field, ropekit_scheme scheme) {
  const unsigned member = 1U << scheme;
  const bool needed = (field.required_by & member) != 0;
  if (field.value == 0 && !needed) return;
  if (!needed && (field.optional_in & member) == 0) {
    refuse(field.name, " is set, but ", scheme_name(scheme), " scaling does not read it");
  }
  if (!(field.value >= field.least && field.value <= field.most)) {
    refuse(field.name, " is ", field.value, ", but ", scheme_name(scheme), " scaling needs it from ",
           field.least, " to ", field.most);
  }
}

void check_divisors(const char* name, const double* divisors, size_t count, ropekit_scheme scheme,
                    size_t pairs) {
  if (scheme != ROPEKIT_SCHEME_LONGROPE) {
    check_field({name, static_cast<double>(count), kLongRope}, scheme);
    return;
  }
  if (count != pairs) refuse(name, " has ", count, " entries, but rotary_dim ", 2 * pairs, " needs ", pairs);
  required(divisors, name);
  for (size_t i = 0; i < count; ++i) {
    check_field({(name + ('[' + std::to_string(i) + ']')).c_str(), divisors[i], kLongRope}, scheme);
  }
}

void check_order(const char* low_name, double low, const char* high_name, double high) {
  if (high < low) refuse(high_name, " is ", high, ", but must be at least ", low_name, ", ", low);
}

}  // namespace

const char* scheme_name(ropekit_scheme scheme) {
  return scheme >= 0 && scheme < std::ssize(kSchemeNames) ? kSchemeNames[scheme] : nullptr;
}

void check_scaling(const ropekit_scaling& scaling, double theta, int pairs, bool attention_factor_given) {
  const ropekit_scheme scheme = scaling.scheme;
  if (scheme_name(scheme) == nullptr)
    refuse("scaling.scheme is ", scheme, ", which is no ROPEKIT_SCHEME_ value");
  const unsigned stretching = kLinear | kDynamic | kYarn | kLlama3 | (attention_factor_given ? 0 : kLongRope);
  const Field fields[] = {
      {"factor", scaling.factor, stretching, kLongRope | kProportional},
      {"original_max_position_embeddings", static_cast<double>(scaling.original_max_position_embeddings),
       kDynamic | kYarn | kLlama3 | kLongRope, 0, 2, kMaxTrainedLength},
      {"alpha", scaling.alpha, kAlpha},
      {"beta_fast", scaling.beta_fast, 0, kYarn},
      {"beta_slow", scaling.beta_slow, 0, kYarn},
      {"mscale", scaling.mscale, 0, kYarn, 0, 1000},
      {"mscale_all_dim", scaling.mscale_all_dim, 0, kYarn, 0, 1000},
      {"no_truncate", scaling.no_truncate != 0 ? 1.0 : 0.0, 0, kYarn},
      {"low_freq_factor", scaling.low_freq_factor, kLlama3},
      {"high_freq_factor", scaling.high_freq_factor, kLlama3},
      {"partial_rotary_factor", scaling.partial_rotary_factor, 0, kProportional, 0, 1},
  };
  for (const Field& field : fields) check_field(field, scheme);
  check_divisors("short_factor", scaling.short_factor, scaling.short_factor_count, scheme, pairs);
  check_divisors("long_factor", scaling.long_factor, scaling.long_factor_count, scheme, pairs);
  check_order("low_freq_factor", scaling.low_freq_factor, "high_freq_factor", scaling.high_freq_factor);
  if (scheme == ROPEKIT_SCHEME_YARN) {
    check_order("beta_slow", scaling.beta_slow != 0 ? scaling.beta_slow : kYarnBetaSlow, "beta_fast",
                scaling.beta_fast != 0 ? scaling.beta_fast : kYarnBetaFast);
    // transformers drops either of these if it stands alone, and DeepSeek's code does not.
    const bool alone =
        scaling.mscale_all_dim == 0 ? scaling.mscale != 0 && scaling.mscale != 1 : scaling.mscale == 0;
    if (alone && !attention_factor_given)
      refuse(
          "only one of mscale and mscale_all_dim is set, which models read in two ways; set both, or give "
          "the attention_factor");
    if (theta <= 1) refuse("rope_theta is ", theta, ", but yarn scaling needs a theta above 1");
  }
}

}  // namespace ropekit::detail
