// One aggregate for each scaling scheme. ropekit_scaling describes the fields.
#pragma once

#include <cstdint>
#include <variant>
#include <vector>

#include "ropekit/c/scaling.h"
#include "ropekit/cpp/error.hpp"

namespace ropekit {

enum class Scheme : ropekit_scheme {
  unscaled = ROPEKIT_SCHEME_DEFAULT,
  linear = ROPEKIT_SCHEME_LINEAR,
  dynamic_ntk = ROPEKIT_SCHEME_DYNAMIC_NTK,
  ntk_alpha = ROPEKIT_SCHEME_NTK_ALPHA,
  yarn = ROPEKIT_SCHEME_YARN,
  llama3 = ROPEKIT_SCHEME_LLAMA3,
  longrope = ROPEKIT_SCHEME_LONGROPE,
  proportional = ROPEKIT_SCHEME_PROPORTIONAL,
};

inline const char* name(Scheme scheme) { return ropekit_scheme_name(static_cast<ropekit_scheme>(scheme)); }

struct LinearScaling {
  double factor = 0;
};

struct DynamicNtkScaling {
  double factor = 0;
  int64_t original_max_position_embeddings = 0;
};

struct NtkAlphaScaling {
  double alpha = 0;
};

// RopeOptions::attention_factor, if set, replaces the one that YaRN derives.
struct YarnScaling {
  double factor = 0;
  int64_t original_max_position_embeddings = 0;
  double beta_fast = 0;
  double beta_slow = 0;
  double mscale = 0;
  double mscale_all_dim = 0;
  bool truncate = true;
};

struct Llama3Scaling {
  double factor = 0;
  int64_t original_max_position_embeddings = 0;
  double low_freq_factor = 0;
  double high_freq_factor = 0;
};

struct LongRopeScaling {
  double factor = 0;
  int64_t original_max_position_embeddings = 0;
  std::vector<double> short_factor{};
  std::vector<double> long_factor{};
};

struct ProportionalScaling {
  double factor = 0;
  double partial_rotary_factor = 0;
};

using Scaling = std::variant<std::monostate, LinearScaling, DynamicNtkScaling, NtkAlphaScaling, YarnScaling,
                             Llama3Scaling, LongRopeScaling, ProportionalScaling>;

namespace detail {

// The result points into `scaling`.
inline ropekit_scaling raw_scaling(const Scaling& scaling) {
  auto raw = sized<ropekit_scaling>();
  const auto stretch = [&raw](ropekit_scheme scheme, const auto& given) {
    raw.scheme = scheme;
    raw.factor = given.factor;
    raw.original_max_position_embeddings = given.original_max_position_embeddings;
  };
  if (const auto* linear = std::get_if<LinearScaling>(&scaling)) {
    raw.scheme = ROPEKIT_SCHEME_LINEAR;
    raw.factor = linear->factor;
  } else if (const auto* dynamic = std::get_if<DynamicNtkScaling>(&scaling)) {
    stretch(ROPEKIT_SCHEME_DYNAMIC_NTK, *dynamic);
  } else if (const auto* fixed = std::get_if<NtkAlphaScaling>(&scaling)) {
    raw.scheme = ROPEKIT_SCHEME_NTK_ALPHA;
    raw.alpha = fixed->alpha;
  } else if (const auto* yarn = std::get_if<YarnScaling>(&scaling)) {
    stretch(ROPEKIT_SCHEME_YARN, *yarn);
    raw.beta_fast = yarn->beta_fast;
    raw.beta_slow = yarn->beta_slow;
    raw.mscale = yarn->mscale;
    raw.mscale_all_dim = yarn->mscale_all_dim;
    raw.no_truncate = !yarn->truncate;
  } else if (const auto* llama3 = std::get_if<Llama3Scaling>(&scaling)) {
    stretch(ROPEKIT_SCHEME_LLAMA3, *llama3);
    raw.low_freq_factor = llama3->low_freq_factor;
    raw.high_freq_factor = llama3->high_freq_factor;
  } else if (const auto* longrope = std::get_if<LongRopeScaling>(&scaling)) {
    stretch(ROPEKIT_SCHEME_LONGROPE, *longrope);
    raw.short_factor = longrope->short_factor.data();
    raw.short_factor_count = longrope->short_factor.size();
    raw.long_factor = longrope->long_factor.data();
    raw.long_factor_count = longrope->long_factor.size();
  } else if (const auto* proportional = std::get_if<ProportionalScaling>(&scaling)) {
    raw.scheme = ROPEKIT_SCHEME_PROPORTIONAL;
    raw.factor = proportional->factor;
    raw.partial_rotary_factor = proportional->partial_rotary_factor;
  }
  return raw;
}

}  // namespace detail
}  // namespace ropekit
