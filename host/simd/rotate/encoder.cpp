#include "host/simd/rotate/encoder.hpp"

#include <cstring>

#include "ropekit/c/pages.h"
#include "ropekit/detail/rotate/group_scale.hpp"

namespace ropekit::detail::simd {
namespace {

template <class Element>
void scatter(const void* from, char* to, int64_t stride, int count) {
  for (int i = 0; i < count; ++i)
    std::memcpy(to + i * stride, static_cast<const char*>(from) + i * sizeof(Element), sizeof(Element));
}

}  // namespace

Encoder::Encoder(ropekit_simd simd, DType from, const Operand& operand, const Output& to)
    : simd_(simd),
      operand_(operand),
      to_(to),
      value_size_(size_of(from)),
      channel_stride_(&to == &operand.encoded() ? operand.channel_stride : 0),
      finds_scales_(&to == &operand.encoded() && operand.token_scales.data != nullptr),
      loops_(encode_loops(simd, from, to.dtype)) {
  if (operand.groups.tail != 0) tail_loops_ = encode_loops(simd, from, DType::bf16);
}

void Encoder::store(const void* values, int64_t batch, int64_t seq, int head) const {
  if (finds_scales_ && operand_.groups.size != 0) return store_groups(values, batch, seq, head);
  float scale = to_.scale_of(head);
  if (finds_scales_) {
    loops_.find_scales(values, operand_.dim, 1, operand_.groups, 1, &scale);
    *reinterpret_cast<float*>(operand_.token_scales.at(batch, seq, head)) = scale;
  }
  store_codes(values, to_.at(batch, seq, head), scale);
}

void Encoder::store_codes(const void* values, char* to, float divisor) const {
  if (channel_stride_ == 0) return loops_.encode(values, to, operand_.dim, 1, &divisor);
  const int size = size_of(to_.dtype);
  const auto spread = size == 1 ? scatter<uint8_t> : size == 2 ? scatter<uint16_t> : scatter<uint32_t>;
  constexpr int kAtOnce = 256;
  alignas(64) char codes[kAtOnce * sizeof(float)];
  for (int first = 0; first < operand_.dim; first += kAtOnce) {
    const int count = lesser(kAtOnce, operand_.dim - first);
    loops_.encode(static_cast<const char*>(values) + first * value_size_, codes, count, 1, &divisor);
    spread(codes, to + first * channel_stride_, channel_stride_, count);
  }
}

void Encoder::store_groups(const void* values, int64_t batch, int64_t seq, int head) const {
  const Grouping groups = operand_.groups;
  const int coded = operand_.coded_channels(), count = coded / groups.size;
  const float given = to_.scale_of(head);
  float scales[ROPEKIT_MAX_GROUPED_DIM / 2];
  loops_.find_scales(values, groups.size, count, groups, given, scales);
  for (int group = 0; group < count; ++group)
    scales[group] =
        given * store_scale(scale_at(operand_, batch, seq, head, group), groups.scale_dtype, scales[group]);
  char* to = to_.at(batch, seq, head);
  loops_.encode(values, to, groups.size, count, scales);
  if (groups.tail == 0) return;
  tail_loops_.encode(static_cast<const char*>(values) + coded * value_size_, to + bytes_of(coded, to_.dtype),
                     groups.tail, 1, scales);
}

void Encoder::load_codes(const char* from, float* values) const {
  const int coded = operand_.coded_channels();
  if (to_.dtype == DType::f4_e2m1) {
    for (int i = 0; i < coded; ++i)
      values[i] = E2M1{static_cast<uint8_t>(static_cast<uint8_t>(from[i / 2]) >> i % 2 * 4)}.widen();
  } else {
    const int64_t stride = channel_stride_ != 0 ? channel_stride_ : size_of(to_.dtype);
    element_loops(simd_, to_.dtype).widen(from, stride, values, coded, 1);
  }
}

void Encoder::load(float* values, int64_t batch, int64_t seq, int head) const {
  const char* from = to_.at(batch, seq, head);
  load_codes(from, values);
  const Grouping& groups = operand_.groups;
  if (groups.size == 0) return;
  const int coded = operand_.coded_channels();
  for (int first = 0, group = 0; first < coded; first += groups.size, ++group) {
    const float scale = load_scale(scale_at(operand_, batch, seq, head, group), groups.scale_dtype);
    for (int i = first; i < first + groups.size; ++i) values[i] *= scale;
  }
  element_loops(simd_, DType::bf16)
      .widen(from + bytes_of(coded, to_.dtype), 2, values + coded, groups.tail, 1);
}

void Encoder::store_shifted(float* rotated, int64_t batch, int64_t seq, int head) const {
  if (!finds_scales_ || operand_.groups.size != 0) return store(rotated, batch, seq, head);
  // A token scale can be any number, so it is chosen to keep the head's length.
  const int dim = operand_.dim;
  char* codes = to_.at(batch, seq, head);
  float divisor = 0;
  loops_.find_scales(rotated, dim, 1, operand_.groups, 1, &divisor);
  store_codes(rotated, codes, divisor);
  const uint32_t unrounded = loops_.whole_squares(rotated, dim, divisor, to_.dtype);
  load_codes(codes, rotated);
  float& scale = *reinterpret_cast<float*>(operand_.token_scales.at(batch, seq, head));
  scale = shifted_scale(scale, divisor, unrounded, loops_.whole_squares(rotated, dim, 1, to_.dtype));
}

}  // namespace ropekit::detail::simd
