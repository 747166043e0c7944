#include "python/binding/array.hpp"

#include <algorithm>
#include <array>
#include <string_view>

#include "host/api/refusal.hpp"

namespace ropekit::python {
namespace {

using detail::fail;
using detail::refuse;

struct KnownDType {
  nb::dlpack::dtype dlpack;
  DType dtype;
  std::string_view extension_name;  // Set for those that NumPy has only through ml_dtypes.
};

// DLPack's codes: 0 is a signed integer, 1 an unsigned one, 2 a float, 4 a bfloat, 10 e4m3fn and 12 e5m2.
constexpr std::array<KnownDType, 9> kDTypes = {{
    {{2, 32, 1}, DType::f32, ""},
    {{0, 64, 1}, DType::i64, ""},
    {{4, 16, 1}, DType::bf16, "bfloat16"},
    {{2, 16, 1}, DType::f16, ""},
    {{0, 32, 1}, DType::i32, ""},
    {{10, 8, 1}, DType::f8_e4m3, "float8_e4m3fn"},
    {{12, 8, 1}, DType::f8_e5m2, "float8_e5m2"},
    {{2, 64, 1}, DType::f64, ""},
    {{1, 8, 1}, DType{kBytes}, ""},
}};

std::string dtype_of(nb::handle object) {
  return nb::str(nb::getattr(object, "dtype", nb::str("unknown"))).c_str();
}

[[noreturn]] void refuse_read_only(const char* name) {
  refuse(name, " is read-only, but this call writes to it");
}

const dlpack::Exchange* exchange_of(nb::handle object) {
  static PyObject* const attribute = PyUnicode_InternFromString("__dlpack_c_exchange_api__");
  // Unlike getattr, this builds no exception for a type that lacks the table.
  PyObject* capsule = _PyType_Lookup(Py_TYPE(object.ptr()), attribute);
  if (capsule == nullptr || PyCapsule_IsValid(capsule, "dlpack_exchange_api") == 0) return nullptr;
  const auto* exchange = static_cast<dlpack::Exchange*>(PyCapsule_GetPointer(capsule, "dlpack_exchange_api"));
  while (exchange != nullptr && exchange->version.major != 1) exchange = exchange->older;
  return exchange;
}

bool try_import(nb::handle object, Access access, nb::ndarray<nb::ro>& array) {
  constexpr bool kConvert = false;
  if (access == Access::read) return nb::try_cast(object, array, kConvert);
  nb::ndarray<> writable;
  if (!nb::try_cast(object, writable, kConvert)) return false;
  array = nb::ndarray<nb::ro>(writable);
  return true;
}

// Has the producer of a GPU array order its pending work before `stream`, not before the default stream.
nb::object exported_for(nb::handle object, nb::handle stream) {
  if (stream.is_none() || nb::cast<uintptr_t>(stream) == 0 || !nb::hasattr(object, "__dlpack_device__") ||
      nb::cast<int>(object.attr("__dlpack_device__")()[0]) == nb::device::cpu::value) {
    return nb::borrow(object);
  }
  return object.attr("__dlpack__")(nb::arg("stream") = stream, nb::arg("max_version") = nb::make_tuple(1, 1));
}

Device device_of(nb::dlpack::device device, const char* name) {
  switch (device.device_type) {
    case nb::device::cpu::value:
    case nb::device::cuda_host::value: return std::nullopt;
    case nb::device::cuda::value:
    case nb::device::cuda_managed::value: return device.device_id;
    default:
      refuse(name, " is on a device of DLPack type ", device.device_type,
             ", but ropekit runs on the CPU and on CUDA");
  }
}

// Sets the dtype to zero if ropekit lacks it.
Tensor tensor_of(const nb::dlpack::dltensor& source, const char* name) {
  if (source.ndim > ROPEKIT_MAX_RANK) refuse(name, " has ", source.ndim, " axes, but at most 4 are allowed");
  Tensor tensor(static_cast<char*>(source.data) + source.byte_offset, DType{}, {1});
  // The C API has no rank 0, so a scalar stays an array of one.
  tensor.rank = std::max(source.ndim, 1);
  std::copy_n(source.shape, source.ndim, tensor.shape);
  std::copy_n(source.strides, source.ndim, tensor.strides);
  for (const KnownDType& known : kDTypes) {
    if (known.dlpack == source.dtype) tensor.dtype = static_cast<ropekit_dtype>(known.dtype);
  }
  return tensor;
}

}  // namespace

std::string describe(Device device) { return device ? "cuda:" + std::to_string(*device) : "the CPU"; }

void refuse_dtype(nb::handle object, const char* name) {
  fail(Status::invalid_dtype, name, " has dtype ", dtype_of(object),
       ", but ropekit reads only float32, float16, bfloat16, float8_e4m3fn, float8_e5m2, int32 and int64");
}

Array::Array(nb::handle object, const char* name, Access access, nb::handle stream)
    : exchange_(exchange_of(object)) {
  if (exchange_ != nullptr) {
    import_by_exchange(object, name, access);
  } else {
    import_by_protocol(object, name, access, stream);
  }
  if (tensor_.dtype == 0) refuse_dtype(object, name);
}

void Array::import_by_exchange(nb::handle object, const char* name, Access access) {
  dlpack::ManagedTensor* managed = nullptr;
  if (exchange_->export_tensor(object.ptr(), &managed) != 0) {
    nb::python_error reason;
    nb::raise_from(reason, PyExc_ValueError, "%s cannot be shared through DLPack", name);
  }
  exchanged_.reset(managed);
  if (access == Access::write && (managed->flags & dlpack::ManagedTensor::kReadOnly) != 0) {
    refuse_read_only(name);
  }
  view(managed->tensor, name);
}

void Array::import_by_protocol(nb::handle object, const char* name, Access access, nb::handle stream) {
  if (try_import(exported_for(object, stream), access, imported_)) {
    return view({imported_.data_handle(),
                 {imported_.device_type(), imported_.device_id()},
                 static_cast<int32_t>(imported_.ndim()),
                 imported_.dtype(),
                 const_cast<int64_t*>(imported_.shape_ptr()),
                 const_cast<int64_t*>(imported_.stride_ptr()),
                 imported_.byte_offset()},
                name);
  }
  if (access == Access::write && try_import(object, Access::read, imported_)) refuse_read_only(name);
  if (!nb::hasattr(object, "__dlpack__")) {
    fail(Status::invalid_dtype, name, " is of type ", nb::inst_name(object).c_str(),
         ", but an array with DLPack is expected");
  }

  // NumPy exports no ml_dtypes array, but it does export a view of its bits.
  const std::string dtype = dtype_of(object);
  const auto* known = std::ranges::find(kDTypes, dtype, &KnownDType::extension_name);
  if (known == kDTypes.end()) {
    fail(Status::invalid_dtype, name, " cannot be shared through DLPack: its dtype, ", dtype,
         ", is not a native number, or its strides are not whole elements");
  }
  import_by_protocol(object.attr("view")(known->dlpack.bits == 8 ? "u1" : "u2"), name, access, stream);
  tensor_.dtype = static_cast<ropekit_dtype>(known->dtype);
}

void Array::view(const nb::dlpack::dltensor& source, const char* name) {
  tensor_ = tensor_of(source, name);
  device_ = device_of(source.device, name);
}

void* Array::current_stream() const {
  void* stream = nullptr;
  if (exchange_ != nullptr && device_ &&
      exchange_->current_stream(nb::device::cuda::value, *device_, &stream) != 0) {
    throw nb::python_error();
  }
  return stream;
}

}  // namespace ropekit::python
