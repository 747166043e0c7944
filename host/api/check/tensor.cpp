#include "host/api/check/tensor.hpp"

#include <algorithm>
#include <string>

#include "host/refusal.hpp"

namespace ropekit::detail {
namespace {

// This is larger than any address space, yet a few such spans can be added without overflow.
constexpr int64_t kMaxSpan = int64_t{1} << 58;

std::string bracketed(const int64_t* values, size_t count) {
  std::string text = "[";
  for (size_t i = 0; i < count; ++i) text += (i == 0 ? "" : ", ") + std::to_string(values[i]);
  return text + "]";
}

[[noreturn]] void refuse_dtype(const char* name, ropekit_dtype dtype, DTypes dtypes) {
  std::string expected;
  for (ropekit_dtype other = ROPEKIT_F32; dtypes >> other != 0; ++other) {
    if (!includes(dtypes, other)) continue;
    if (!expected.empty()) expected += dtypes >> other == 1 ? " or " : ", ";
    expected += ropekit_dtype_name(other);
  }
  fail(Status::invalid_dtype, name, " has dtype ", ropekit_dtype_name(dtype), ", but must be ", expected);
}

}  // namespace

void Argument::check(DTypes dtypes) {
  if (!includes(dtypes, tensor_->dtype)) refuse_dtype(name_, tensor_->dtype, dtypes);
  if (rank() < 0 || rank() > ROPEKIT_MAX_RANK) {
    refuse(name_, " has rank ", rank(), ", but a tensor has from 0 to ", ROPEKIT_MAX_RANK, " axes");
  }
  int64_t elements = 1;
  bool has_elements = true;
  for (int axis = 0; axis < rank(); ++axis) {
    if (shape(axis) < 0) refuse(*this, ", but no extent may be negative");
    has_elements &= shape(axis) != 0;
    if (__builtin_mul_overflow(elements, std::max<int64_t>(shape(axis), 1), &elements) ||
        elements > kMaxSpan) {
      refuse(*this, ", which overflows a count of elements");
    }
  }
  if (!has_elements) return;
  find_byte_range();
  // An initialiser that is too short leaves the last strides at zero. The unused last entry marks zeros that
  // are meant. With all four axes in use there is no such entry, but a call then needs a last stride anyway.
  if (rank() == ROPEKIT_MAX_RANK || tensor_->strides[ROPEKIT_MAX_RANK - 1] != 0) return;
  for (int axis = rank() - 1; axis >= 0 && tensor_->strides[axis] == 0; --axis) {
    if (shape(axis) == 1) continue;
    refuse(*this, " and strides ", bracketed(tensor_->strides, rank()),
           ", which end in 0; set them all, or make the tensor with ropekit_dense_tensor");
  }
}

void Argument::find_byte_range() {
  const int size = size_of(dtype());
  const auto address = reinterpret_cast<uintptr_t>(data());
  if (address == 0) refuse(*this, ", but its data is null");
  if ((address & (size - 1)) != 0) refuse(name_, " is not aligned to its ", size, "-byte elements");
  begin_ = address;
  bool overflows = __builtin_add_overflow(address, size, &end_);
  for (int axis = 0; axis < rank() && !overflows; ++axis) {
    if (shape(axis) == 1) continue;
    int64_t reach = 0;
    overflows = __builtin_mul_overflow(tensor_->strides[axis], size, &strides_[axis]) ||
                __builtin_mul_overflow(strides_[axis], shape(axis) - 1, &reach) || reach > kMaxSpan ||
                reach < -kMaxSpan ||
                (reach < 0 ? __builtin_add_overflow(begin_, reach, &begin_)
                           : __builtin_add_overflow(end_, reach, &end_));
  }
  if (overflows) {
    refuse(*this, " and strides ", bracketed(tensor_->strides, rank()), ", which overflow the address space");
  }
}

bool Argument::has_shape(std::initializer_list<int64_t> expected) const {
  return std::equal(expected.begin(), expected.end(), tensor_->shape, tensor_->shape + rank());
}

void Argument::require() const {
  if (!*this) refuse(name_, " is required");
}

void Argument::require_rank(int lowest, int highest, const char* layout) const {
  require();
  if (rank() < lowest || rank() > highest) refuse(*this, ", but must be ", layout);
}

void Argument::require_shape(std::initializer_list<int64_t> expected, const char* layout,
                             const char* advice) const {
  require();
  if (!has_shape(expected)) {
    refuse(*this, ", but must be ", layout, " = ", bracketed(expected.begin(), expected.size()), advice);
  }
}

void Argument::require_contiguous_last_axis() const {
  require();
  if (!empty() && rank() > 0 && shape(-1) > 1 && stride(-1) != size_of(dtype())) {
    refuse(name_, " has a last stride of ", tensor_->strides[rank() - 1], ", but it must be 1");
  }
}

std::ostream& operator<<(std::ostream& stream, const Argument& argument) {
  int64_t shape[ROPEKIT_MAX_RANK] = {};
  for (int axis = 0; axis < argument.rank(); ++axis) shape[axis] = argument.shape(axis);
  return stream << argument.name() << " has shape " << bracketed(shape, argument.rank());
}

}  // namespace ropekit::detail
