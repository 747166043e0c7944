// The C entry points that make and describe a Rope.
#include "host/model/rope.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "host/api/byte_buffer.hpp"
#include "host/api/check/struct_size.hpp"
#include "host/api/entry.hpp"
#include "host/model/axial.hpp"
#include "host/model/serialization.hpp"

using namespace ropekit::detail;

namespace {

ropekit_rope_info describe(const ropekit_rope& rope) {
  const Spec& spec = rope.spec;
  double longest = 0;
  for (const double wavelength : rope.wavelengths) {
    if (std::isfinite(wavelength)) longest = std::max(longest, wavelength);
  }
  ropekit_rope_info info{};
  info.struct_size = sizeof info;
  info.head_dim = spec.head_dim;
  info.rotary_dim = 2 * spec.pairs;
  info.rotary_offset = spec.rotary_offset;
  info.pairing = spec.interleaved ? ROPEKIT_INTERLEAVED : ROPEKIT_SPLIT_HALF;
  info.attention_factor = rope.attention_factor;
  info.inv_freq = rope.inv_freq.data();
  info.wavelengths = rope.wavelengths.data();
  info.slowest_quarter_period = longest > 0 ? longest / 4 : std::numeric_limits<double>::infinity();
  info.steps = spec.step;
  info.pair_axis = rope.pair_axis.data();
  info.axes = spec.axes;
  info.scheme = rope.scheme;
  info.min_valid_length = rope.min_valid_length;
  info.max_valid_length = rope.max_valid_length;
  return info;
}

}  // namespace

ropekit_status ropekit_rope_create(const ropekit_rope_options* options, ropekit_rope** rope,
                                   ropekit_error* error) {
  return guarded(error, [&] {
    ropekit_rope*& result = required(rope, "rope");
    result = new ropekit_rope(make_rope(checked_rope_options(options)));
  });
}

ropekit_status ropekit_rope_axial(const ropekit_axial_options* options, ropekit_rope** rope,
                                  ropekit_error* error) {
  return guarded(error, [&] {
    ropekit_rope*& result = required(rope, "rope");
    const ropekit_axial_options& given = checked_struct(options, "options");
    if (given.dims_count != 0) required(given.dims, "dims");
    const std::span dims(given.dims, given.dims_count);
    const std::vector<AxialPair> pairs = axial_pairs(dims, given.theta);
    result = new ropekit_rope(make_rope(pairs, given.theta, given.pairing, given.head_dim));
  });
}

ropekit_status ropekit_rope_rotary_only(const ropekit_rope* rope, ropekit_rope** slice,
                                        ropekit_error* error) {
  return guarded(error, [&] {
    ropekit_rope*& result = required(slice, "slice");
    result = new ropekit_rope(required(rope, "rope"));
    result->spec.head_dim = 2 * rope->spec.pairs;
    result->spec.rotary_offset = 0;
  });
}

void ropekit_rope_destroy(ropekit_rope* rope) { delete rope; }

ropekit_status ropekit_rope_get_info(const ropekit_rope* rope, ropekit_rope_info* info,
                                     ropekit_error* error) {
  return guarded(error, [&] { checked_struct(info, "info") = describe(required(rope, "rope")); });
}

ropekit_status ropekit_rope_get_scaling(const ropekit_rope* rope, ropekit_scaling* scaling,
                                        ropekit_error* error) {
  return guarded(error, [&] {
    ropekit_scaling& result = checked_struct(scaling, "scaling");
    result = required(rope, "rope").scaling;
    result.struct_size = sizeof result;
    result.short_factor = rope->short_factor.data();
    result.long_factor = rope->long_factor.data();
  });
}

ropekit_status ropekit_rope_serialize(const ropekit_rope* rope, void* bytes, size_t capacity, size_t* size,
                                      ropekit_error* error) {
  return guarded(error, [&] { copy_out(serialize(required(rope, "rope")), bytes, capacity, size); });
}

ropekit_status ropekit_rope_deserialize(const void* bytes, size_t size, ropekit_rope** rope,
                                        ropekit_error* error) {
  return guarded(error, [&] {
    ropekit_rope*& result = required(rope, "rope");
    result = new ropekit_rope(deserialize(bytes_in(bytes, size, "bytes")));
  });
}

const char* ropekit_scheme_name(ropekit_scheme scheme) { return scheme_name(scheme); }
