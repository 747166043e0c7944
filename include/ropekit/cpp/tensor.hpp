#pragma once

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <utility>

#include "ropekit/cpp/error.hpp"

namespace ropekit {

enum class DType : ropekit_dtype {
  f32 = ROPEKIT_F32,
  f16 = ROPEKIT_F16,
  bf16 = ROPEKIT_BF16,
  f8_e4m3 = ROPEKIT_F8_E4M3,
  f8_e5m2 = ROPEKIT_F8_E5M2,
  i32 = ROPEKIT_I32,
  i64 = ROPEKIT_I64,
  f64 = ROPEKIT_F64,
  i8 = ROPEKIT_I8,
  u8 = ROPEKIT_U8,
  f4_e2m1 = ROPEKIT_F4_E2M1,
  f8_e8m0 = ROPEKIT_F8_E8M0,
};

inline const char* name(DType dtype) { return ropekit_dtype_name(static_cast<ropekit_dtype>(dtype)); }

// Returns the number of bytes in one element, rounded up.
constexpr int size_of(DType dtype) {
  switch (dtype) {
    case DType::f8_e4m3:
    case DType::f8_e5m2:
    case DType::f8_e8m0:
    case DType::f4_e2m1:
    case DType::u8:
    case DType::i8: return 1;
    case DType::f16:
    case DType::bf16: return 2;
    case DType::f32:
    case DType::i32: return 4;
    case DType::i64:
    case DType::f64: return 8;
  }
  return 8;  // The value is no dtype, and every call refuses it.
}

// A view of the caller's memory. The default one stands for an absent argument. Like DLPack's, a view does
// not carry constness: each call says which tensors it writes.
struct Tensor : ropekit_tensor {
  Tensor() : ropekit_tensor{} {}

  // Strides count elements. Without them the view is contiguous.
  Tensor(const void* first, DType type, std::initializer_list<int64_t> extents,
         std::initializer_list<int64_t> steps = {})
      : ropekit_tensor(ropekit_dense_tensor(first, static_cast<ropekit_dtype>(type),
                                            static_cast<int32_t>(extents.size()), extents.begin())) {
    if (rank > ROPEKIT_MAX_RANK || (steps.size() != 0 && steps.size() != extents.size())) {
      throw Error(Status::invalid_argument, "a tensor has at most 4 axes, and a stride for each or for none");
    }
    std::copy(steps.begin(), steps.end(), strides);
  }

  // Views `length` entries of an axis, from `first` on. This picks Q, K or V out of a packed buffer.
  [[nodiscard]] Tensor slice(int axis, int64_t first, int64_t length) const {
    check_axis(axis);
    if (first < 0 || length < 0 || first > shape[axis] - length) {
      throw Error(Status::invalid_argument, "a slice of " + std::to_string(length) + " from " +
                                                std::to_string(first) + " does not fit an axis of " +
                                                std::to_string(shape[axis]));
    }
    Tensor view = *this;
    view.data = static_cast<char*>(data) + first * strides[axis] * size_of(static_cast<DType>(dtype));
    view.shape[axis] = length;
    return view;
  }

  // Views the same memory with two axes exchanged, such as heads and sequence.
  [[nodiscard]] Tensor transpose(int a, int b) const {
    check_axis(a);
    check_axis(b);
    Tensor view = *this;
    std::swap(view.shape[a], view.shape[b]);
    std::swap(view.strides[a], view.strides[b]);
    return view;
  }

 private:
  void check_axis(int axis) const {
    if (axis < 0 || axis >= rank) {
      throw Error(Status::invalid_argument,
                  "axis " + std::to_string(axis) + " is not in a tensor of rank " + std::to_string(rank));
    }
  }
};

}  // namespace ropekit
