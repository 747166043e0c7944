#pragma once

#include <cstdint>
#include <initializer_list>
#include <iosfwd>

#include "host/api/dtypes.hpp"
#include "ropekit/cpp/tensor.hpp"

namespace ropekit::detail {

// A tensor argument and its name. The constructor accepts an absent tensor, and refuses one whose dtype, rank
// or pointer is wrong, or whose byte offsets would overflow. It points into `tensor`, which must outlive it.
class Argument {
 public:
  // Most of a call's arguments are absent, so that case is inline.
  Argument(const ropekit_tensor& tensor, const char* name, DTypes dtypes) : tensor_(&tensor), name_(name) {
    if (tensor.data != nullptr || tensor.dtype != 0 || tensor.rank != 0) check(dtypes);
  }

  explicit operator bool() const { return tensor_->dtype != 0; }
  [[nodiscard]] const char* name() const { return name_; }
  [[nodiscard]] char* data() const { return static_cast<char*>(tensor_->data); }
  [[nodiscard]] DType dtype() const { return static_cast<DType>(tensor_->dtype); }
  [[nodiscard]] int rank() const { return tensor_->rank; }
  [[nodiscard]] bool empty() const { return end_ == begin_; }

  // A negative axis counts from the last. Strides count bytes. They are zero for an axis of length one, and
  // in an empty tensor.
  [[nodiscard]] int64_t shape(int axis) const { return tensor_->shape[axis < 0 ? axis + rank() : axis]; }
  [[nodiscard]] int64_t stride(int axis) const { return strides_[axis < 0 ? axis + rank() : axis]; }

  // All of the tensor's bytes lie in [begin, end).
  [[nodiscard]] uintptr_t begin() const { return begin_; }
  [[nodiscard]] uintptr_t end() const { return end_; }

  [[nodiscard]] bool has_shape(std::initializer_list<int64_t> expected) const;

  // Each of these also refuses an absent argument. The message quotes `layout`, such as "[rows, rotary_dim]".
  void require() const;
  void require_rank(int lowest, int highest, const char* layout) const;
  void require_shape(std::initializer_list<int64_t> expected, const char* layout,
                     const char* advice = "") const;
  void require_contiguous_last_axis() const;

 private:
  void check(DTypes dtypes);
  void find_byte_range();

  const ropekit_tensor* tensor_;
  const char* name_;
  int64_t strides_[ROPEKIT_MAX_RANK] = {};
  uintptr_t begin_ = 0;
  uintptr_t end_ = 0;
};

// Writes "q has shape [2, 3]".
std::ostream& operator<<(std::ostream& stream, const Argument& argument);

}  // namespace ropekit::detail
