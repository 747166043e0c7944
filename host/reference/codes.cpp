#include "host/reference/codes.hpp"

#include <algorithm>
#include <cmath>
#include <span>

namespace ropekit::detail::reference {
namespace {

// Element `index` of the array at `data`.
struct Element {
  char* data;
  DType dtype;
  int64_t index;
};

Element element_at(const Operand& operand, const Output& in, const HeadPlace& at, int channel) {
  char* head = in.at(at.batch, at.seq, at.head);
  if (&in != &operand.encoded()) return {head, in.dtype, channel};
  if (operand.channel_stride != 0) return {head + channel * operand.channel_stride, in.dtype, 0};
  const int coded = operand.coded_channels();
  if (channel < coded) return {head, in.dtype, channel};
  return {head + bytes_of(coded, in.dtype), DType::bf16, channel - coded};
}

Element scale_element(const Operand& operand, const HeadPlace& at, int group) {
  const Grouping& groups = operand.groups;
  if (!groups.swizzled)
    return {operand.token_scales.at(at.batch, at.seq, at.head), groups.scale_dtype, group};
  const int quarter = operand.coded_channels() / groups.size / 4;
  return {operand.token_scales.at(at.batch, 4 * (at.seq / 4) + group / quarter, at.head), groups.scale_dtype,
          4 * (group % quarter) + at.seq % 4};
}

Real get(const Element& element) { return load(element.data, element.dtype, element.index); }
void set(const Element& element, Real value) { store(element.data, element.dtype, element.index, value); }

Real largest_code(DType dtype) { return dtype == DType::i8 ? 127 : dtype == DType::f4_e2m1 ? 6 : 448; }

// It is NaN unless every value is finite, as an f32.
Real largest_magnitude(std::span<const Real> values) {
  Real largest = 0;
  for (const Real x : values) {
    if (!std::isfinite(static_cast<float>(x))) return NAN;
    largest = std::max(largest, std::abs(x));
  }
  return largest;
}

Real unrounded_scale(Real quotient, const Grouping& groups) {
  if (std::isnan(quotient)) return NAN;
  const Real scale = std::max(quotient, Real{groups.smallest_scale});
  if (!groups.power_of_two || scale == 0) return scale;
  const Real below = std::ldexp(Real{1}, std::ilogb(scale));
  return below == scale ? scale : 2 * below;
}

}  // namespace

void store_channel(Real value, const Operand& operand, const Output& to, const HeadPlace& at, int channel) {
  set(element_at(operand, to, at, channel), value);
}

void store_head(const Head& head, const Operand& operand, const Output& to, const HeadPlace& at) {
  const Real given = to.scale_of(at.head);
  const bool has_scales = &to == &operand.encoded() && operand.token_scales.data != nullptr;
  const int coded = has_scales ? operand.coded_channels() : 0;
  const int size = operand.groups.size != 0 ? operand.groups.size : operand.dim;
  for (int first = 0; first < coded; first += size) {
    const Real largest = largest_magnitude(std::span(head).subspan(first, size));
    const Element scale = scale_element(operand, at, first / size);
    set(scale, unrounded_scale(largest / largest_code(to.dtype) / given, operand.groups));
    for (int i = first; i < first + size; ++i)
      store_channel(get(scale) > 0 ? head[i] / (get(scale) * given) : 0, operand, to, at, i);
  }
  for (int i = coded; i < operand.dim; ++i)
    store_channel(has_scales ? head[i] : head[i] / given, operand, to, at, i);
}

Head load_keys(const Operand& keys, const HeadPlace& at) {
  Head head(keys.dim);
  for (int i = 0; i < keys.dim; ++i) {
    head[i] = get(element_at(keys, keys.out, at, i));
    if (keys.groups.size != 0 && i < keys.coded_channels())
      head[i] *= get(scale_element(keys, at, i / keys.groups.size));
  }
  return head;
}

void store_shifted_codes(const Head& codes, const Operand& keys, const HeadPlace& at) {
  const Real largest = largest_magnitude(codes);
  if (largest == 0) return;
  Real old_squares = 0, new_squares = 0;
  for (int i = 0; i < keys.dim; ++i) {
    const Element code = element_at(keys, keys.out, at, i);
    set(code, std::isnan(largest) ? 0 : codes[i] / largest * largest_code(code.dtype));
    old_squares += codes[i] * codes[i];
    new_squares += get(code) * get(code);
  }
  const Element scale = scale_element(keys, at, 0);
  set(scale, std::isnan(largest) ? NAN : get(scale) * std::sqrt(old_squares / new_squares));
}

}  // namespace ropekit::detail::reference
