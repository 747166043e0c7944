#include "bench/meter/tensors.hpp"

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstring>
#include <random>
#include <stdexcept>

namespace ropekit::meter {
namespace {

// Making random values takes long, so they repeat. Both numbers are primes, and so divide no shape.
constexpr int64_t kPeriod = 100003;
constexpr int64_t kIndexStep = 7919;

int64_t element_count(const Tensor& dense) { return dense.shape[0] * dense.strides[0]; }

}  // namespace

void set_element(const Tensor& tensor, int64_t index, double value) {
  const auto put = [&](auto element) {
    std::memcpy(static_cast<char*>(tensor.data) + index * sizeof element, &element, sizeof element);
  };
  switch (static_cast<DType>(tensor.dtype)) {
    case DType::f64: return put(value);
    case DType::f32: return put(static_cast<float>(value));
    case DType::f16: return put(__float2half(static_cast<float>(value)));
    case DType::bf16: return put(__float2bfloat16(static_cast<float>(value)));
    case DType::i64: return put(static_cast<int64_t>(value));
    case DType::i32: return put(static_cast<int32_t>(value));
    case DType::i8:
    case DType::u8:
    case DType::f4_e2m1:
    case DType::f8_e8m0:
    case DType::f8_e4m3:
    case DType::f8_e5m2: return put(static_cast<uint8_t>(value));  // The value is the code.
  }
}

Tensor Tensors::blank(DType dtype, Extents extents, Traffic traffic) {
  Tensor tensor(nullptr, dtype, extents);
  const int offset = traffic == Traffic::counted ? misalignment_ : 0;
  if (offset % size_of(dtype) != 0)
    throw std::invalid_argument("misalign must be a whole number of elements");
  auto* data = static_cast<char*>(allocate(offset + element_count(tensor) * size_of(dtype), traffic));
  allocations_.push_back({data, dtype});
  tensor.data = data + offset;
  return tensor;
}

Tensor Tensors::filled(DType dtype, Extents extents, Traffic traffic) {
  const Tensor tensor = blank(dtype, extents, traffic);
  const int64_t count = element_count(tensor), size = size_of(dtype);
  std::mt19937 random(allocations_.size());
  std::normal_distribution<float> normal;
  // A code of either sign. Without the top bit of its exponent, it is finite in both FP8 formats.
  const auto code = [&random] { return static_cast<float>(random() & 0xBF); };
  for (int64_t i = 0; i < std::min(count, kPeriod); ++i)
    set_element(tensor, i, size == 1 ? code() : normal(random));
  auto* const bytes = static_cast<char*>(tensor.data);
  for (int64_t i = kPeriod; i < count; i += kPeriod)
    std::memcpy(bytes + i * size, bytes, std::min(kPeriod, count - i) * size);
  return tensor;
}

Tensor Tensors::indices(DType dtype, Extents extents, int64_t limit) {
  if (limit < 1) throw std::invalid_argument("positions must be at least 1");
  const Tensor tensor = blank(dtype, extents, Traffic::set_aside);
  for (int64_t i = 0; i < element_count(tensor); ++i)
    set_element(tensor, i, static_cast<double>((i + 1) * kIndexStep % limit));
  return tensor;
}

Tensor Tensors::scale(float value) {
  const Tensor tensor = blank(DType::f32, {1}, Traffic::set_aside);
  set_element(tensor, 0, value);
  return tensor;
}

void Tensors::compare_with(const Tensors& expected, int ulps) const {
  for (size_t i = 0; i < allocations_.size(); ++i)
    compare(allocations_[i].data, expected.allocations_[i].data, allocations_[i].dtype, ulps);
}

}  // namespace ropekit::meter
