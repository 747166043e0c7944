#include "tests/support/device.hpp"

#include <cstring>
#include <exception>

#include "host/reference/number.hpp"

namespace ropekit::test {

Array::Array(const Device& device, DType dtype, int64_t size)
    : dtype_(dtype),
      bytes_(size * size_of(dtype), std::byte{0xFF}),
      transport_(size != 0 ? device.transport : nullptr),
      data_(transport_ != nullptr ? transport_->allocate(bytes_.size()) : bytes_.data()) {}

Array::~Array() {
  if (transport_ != nullptr) transport_->release(data_);
}

uint64_t Array::bits(int64_t index) const {
  uint64_t value = 0;
  std::memcpy(&value, &bytes_.at(index * size_of(dtype_)), size_of(dtype_));
  return value;
}

void Array::set_bits(int64_t index, uint64_t value) {
  std::memcpy(&bytes_.at(index * size_of(dtype_)), &value, size_of(dtype_));
}

double Array::get(int64_t index) const {
  if (dtype_ == DType::i32) return static_cast<int32_t>(bits(index));
  if (dtype_ == DType::i64) return static_cast<double>(static_cast<int64_t>(bits(index)));
  return static_cast<double>(detail::reference::load(&bytes_.at(index * size_of(dtype_)), dtype_));
}

void Array::set(int64_t index, double value) {
  if (dtype_ == DType::i32 || dtype_ == DType::i64) return set_bits(index, static_cast<int64_t>(value));
  detail::reference::store(&bytes_.at(index * size_of(dtype_)), dtype_, 0, value);
}

std::vector<double> Array::values() const {
  std::vector<double> all(size());
  for (int64_t i = 0; i < size(); ++i) all[i] = get(i);
  return all;
}

Tensor Array::view(std::initializer_list<int64_t> shape, std::initializer_list<int64_t> strides,
                   int64_t first) const {
  return {static_cast<char*>(data_) + first * size_of(dtype_), dtype_, shape, strides};
}

Array& Workspace::array_of(DType dtype, const std::vector<double>& values) {
  Array& made = array(dtype, std::ssize(values));
  for (int64_t i = 0; i < made.size(); ++i) made.set(i, values[i]);
  return made;
}

uint32_t Workspace::run(const std::function<void(const Backend&)>& calls) {
  const Transport* transport = device_.transport;
  if (transport == nullptr) {
    calls(device_.backend);
    return 0;
  }
  const Array& fault = array_of(DType::i32, {0});
  for (const Array& each : arrays_) {
    if (each.size() != 0) transport->copy(each.data_, each.bytes_.data(), each.bytes_.size());
  }
  std::exception_ptr refusal;
  try {
    calls(Cuda{.fault = static_cast<uint32_t*>(fault.data_)});
  } catch (const Error&) {
    refusal = std::current_exception();
  }
  transport->synchronize();
  for (Array& each : arrays_) {
    if (each.size() != 0) transport->copy(each.bytes_.data(), each.data_, each.bytes_.size());
  }
  if (refusal) std::rethrow_exception(refusal);
  return static_cast<uint32_t>(fault.bits(0));
}

}  // namespace ropekit::test
