#include "python/binding/array.hpp"

#include <algorithm>
#include <array>
#include <string_view>
#include <utility>

#include "host/refusal.hpp"
#include "python/binding/numpy.hpp"

namespace ropekit::python {
namespace {

using detail::fail;
using detail::refuse;

constexpr const char* kVersionedCapsule = "dltensor_versioned";
constexpr const char* kExchangeCapsule = "dlpack_exchange_api";

struct KnownDType {
  DLDataTypeCode code;
  int bits;
  DType dtype;
  std::string_view ml_dtypes_name;  // This is set for the dtypes that NumPy has only through ml_dtypes.
};

constexpr std::array<KnownDType, 10> kDTypes = {{
    {kDLFloat, 32, DType::f32, ""},
    {kDLInt, 64, DType::i64, ""},
    {kDLBfloat, 16, DType::bf16, "bfloat16"},
    {kDLFloat, 16, DType::f16, ""},
    {kDLInt, 32, DType::i32, ""},
    {kDLFloat8_e4m3fn, 8, DType::f8_e4m3, "float8_e4m3fn"},
    {kDLFloat8_e5m2, 8, DType::f8_e5m2, "float8_e5m2"},
    {kDLFloat, 64, DType::f64, ""},
    {kDLInt, 8, DType::i8, ""},
    {kDLUInt, 8, DType::u8, ""},
}};

// The result is zero if ropekit has no dtype of that size.
ropekit_dtype dtype_of_size(int bits) {
  switch (bits) {
    case 8: return ROPEKIT_I8;
    case 16: return ROPEKIT_F16;
    case 32: return ROPEKIT_I32;
    case 64: return ROPEKIT_I64;
    default: return 0;
  }
}

std::string dtype_of(nb::handle object) {
  return nb::str(nb::getattr(object, "dtype", nb::str("unknown"))).c_str();
}

[[noreturn]] void refuse_export(nb::python_error& reason, PyObject* type, const char* name) {
  const std::string text = nb::str(reason.value()).c_str();  // torch follows its first line with a backtrace.
  nb::raise_from(reason, type, "%s cannot be shared through DLPack: %s", name,
                 text.substr(0, text.find('\n')).c_str());
}

// Finds the table of C functions that an array's type may offer. For a torch tensor it is much faster than
// `__dlpack__`, and it orders no streams, so it is safe while a CUDA graph is being captured.
const DLPackExchangeAPI* exchange_of(PyTypeObject* type) {
  static PyObject* const attribute = PyUnicode_InternFromString("__dlpack_c_exchange_api__");
  // Unlike getattr, this builds no exception for a type that lacks the table.
  PyObject* capsule = _PyType_Lookup(type, attribute);
  if (capsule == nullptr || PyCapsule_IsValid(capsule, kExchangeCapsule) == 0) return nullptr;
  const auto* header = static_cast<DLPackExchangeAPIHeader*>(PyCapsule_GetPointer(capsule, kExchangeCapsule));
  while (header != nullptr && header->version.major != DLPACK_MAJOR_VERSION) header = header->prev_api;
  return reinterpret_cast<const DLPackExchangeAPI*>(header);
}

bool is_torch_type(const PyTypeObject* type) {
  return type != nullptr &&
         (std::string_view(type->tp_name) == "torch._C.TensorBase" || is_torch_type(type->tp_base));
}

struct TypeTraits {
  const DLPackExchangeAPI* exchange;
  bool is_torch;
};

// Finding these takes several comparisons of strings, so those of the first few types are kept, and the types
// with them. The GIL guards the list.
TypeTraits traits_of(PyTypeObject* type) {
  static std::array<std::pair<PyTypeObject*, TypeTraits>, 8> known{};
  for (auto& [known_type, traits] : known) {
    if (known_type == nullptr) {
      Py_INCREF(type);
      known_type = type;
      traits = {exchange_of(type), is_torch_type(type)};
    }
    if (known_type == type) return traits;
  }
  return {exchange_of(type), is_torch_type(type)};
}

// CUDA has two names for the legacy default stream, 0 and 1. Using one of them lets streams be compared.
Stream canonical(Stream stream) { return stream == 1 ? 0 : stream; }

// The stream that an array names in its CUDA Array Interface, or else the legacy default stream.
// CuPy names its current stream there, and Numba the array's own.
Stream declared_stream(nb::handle object) {
  static PyObject* const attribute = PyUnicode_InternFromString("__cuda_array_interface__");
  const nb::object interface = nb::getattr(object, attribute, nb::none());
  if (interface.is_none()) return 0;
  const nb::object stream = interface.attr("get")("stream");
  return stream.is_none() ? 0 : canonical(nb::cast<Stream>(stream));
}

// Calls `__dlpack__`, which makes `stream` wait for the library's pending work. The result is a capsule, or
// is null with a Python error set.
nb::object export_by_method(nb::handle object, Stream stream) {
  // These are built once, since making them takes longer than NumPy's export.
  static PyObject* const method = PyUnicode_InternFromString("__dlpack__");
  static PyObject* const keywords =
      Py_BuildValue("(NN)", PyUnicode_InternFromString("stream"), PyUnicode_InternFromString("max_version"));
  static PyObject* const stream_only = PyTuple_GetSlice(keywords, 0, 1);
  static PyObject* const version = Py_BuildValue("(ii)", 1, 1);

  // None stands for the legacy default stream, and is the only value that a CPU array accepts.
  const bool names_stream = stream != 0 && nb::hasattr(object, "__dlpack_device__") &&
                            nb::cast<int>(object.attr("__dlpack_device__")()[0]) != kDLCPU;
  const nb::object address = names_stream ? nb::cast(stream) : nb::none();
  const std::array<PyObject*, 3> arguments = {object.ptr(), address.ptr(), version};
  PyObject* capsule = PyObject_VectorcallMethod(method, arguments.data(), 1, keywords);
  if (capsule == nullptr && PyErr_ExceptionMatches(PyExc_TypeError) != 0) {
    PyErr_Clear();  // A library from before DLPack 1.0 takes no max_version.
    capsule = PyObject_VectorcallMethod(method, arguments.data(), 1, stream_only);
  }
  return nb::steal(capsule);
}

Device device_of(DLDevice device, const char* name) {
  switch (device.device_type) {
    case kDLCPU:
    case kDLCUDAHost: return std::nullopt;
    case kDLCUDA:
    case kDLCUDAManaged: return device.device_id;
    default:
      refuse(name, " is on a device of DLPack type ", static_cast<int>(device.device_type),
             ", but ropekit runs on the CPU and on CUDA");
  }
}

[[noreturn]] void refuse_dtype(nb::handle object, const char* name) {
  fail(Status::invalid_dtype, name, " has dtype ", dtype_of(object),
       ", but ropekit reads only float32, float16, bfloat16, float8_e4m3fn, float8_e5m2, int8, int32, int64, "
       "and pages of uint8");
}

}  // namespace

std::string describe(Device device) { return device ? "cuda:" + std::to_string(*device) : "the CPU"; }

Array::Array(nb::handle object, const char* name, Access access, std::optional<Stream> stream,
             Elements elements)
    : elements_(elements) {
  const TypeTraits traits = traits_of(Py_TYPE(object.ptr()));
  is_torch_ = traits.is_torch;
  if (const auto plain = plain_numpy_array(object.ptr(), access == Access::write);
      plain && elements == Elements::numbers) {
    owner_ = nb::borrow(object);
    tensor_ = *plain;
  } else if (traits.exchange != nullptr) {
    import_by_exchange(*traits.exchange, object, name, access);
    if (device_ && stream && canonical(*stream) != stream_) {
      // The library is working on another stream, and only `__dlpack__` can order the two. torch refuses
      // that for a tensor that needs a gradient, such as a norm's weight, unless it is detached.
      stream_ = canonical(*stream);
      const nb::object detached = is_torch_ ? object.attr("detach")() : nb::borrow(object);
      if (!export_by_method(detached, stream_).is_valid()) {
        nb::python_error reason;
        refuse_export(reason, PyExc_ValueError, name);
      }
    }
  } else {
    stream_ = stream ? canonical(*stream) : declared_stream(object);
    import_by_method(object, name, access);
    library_stream_ = stream && device_ ? declared_stream(object) : stream_;
  }
  // An array's strides are never unset, and this entry tells the C API that any zeros are meant.
  if (tensor_.rank < ROPEKIT_MAX_RANK) tensor_.strides[ROPEKIT_MAX_RANK - 1] = 1;
  // `z.conj().imag` only notes its sign, which DLPack drops. Such a view never has a last stride of 1. This
  // is raised as a failed export is, so that a direct call is left to the dispatcher.
  const bool contiguous = tensor_.rank != 0 && tensor_.strides[tensor_.rank - 1] == 1;
  if (!contiguous && is_torch_ && object.attr("is_neg")().is(Py_True)) {
    PyErr_Format(PyExc_ValueError, "%s has torch's negative bit; pass it through resolve_neg()", name);
    throw nb::python_error();
  }
  if (tensor_.dtype != 0) return;
  if (elements == Elements::numbers) refuse_dtype(object, name);
  fail(Status::invalid_dtype, name, " has dtype ", dtype_of(object),
       ", but its elements must be of 1, 2, 4 or 8 bytes");
}

void Array::import_by_exchange(const DLPackExchangeAPI& exchange, nb::handle object, const char* name,
                               Access access) {
  const auto require = [name](int status) {
    if (status == 0) return;
    nb::python_error reason;
    refuse_export(reason, PyExc_ValueError, name);
  };
  // A borrowed view saves an allocation. It cannot say that an array is read-only, but torch has none such.
  if (exchange.dltensor_from_py_object_no_sync != nullptr && is_torch_) {
    DLTensor borrowed{};
    require(exchange.dltensor_from_py_object_no_sync(object.ptr(), &borrowed));
    owner_ = nb::borrow(object);
    view(borrowed, 0, name, access);
  } else {
    DLManagedTensorVersioned* managed = nullptr;
    require(exchange.managed_tensor_from_py_object_no_sync(object.ptr(), &managed));
    exchanged_.reset(managed);
    view(managed->dl_tensor, managed->flags, name, access);
  }
  void* current = nullptr;
  if (device_ && exchange.current_work_stream(kDLCUDA, *device_, &current) != 0) throw nb::python_error();
  stream_ = library_stream_ = canonical(reinterpret_cast<Stream>(current));
}

void Array::import_by_method(nb::handle object, const char* name, Access access) {
  owner_ = export_by_method(object, stream_);
  if (!owner_.is_valid()) return import_ml_dtype(object, name, access);
  if (PyCapsule_IsValid(owner_.ptr(), kVersionedCapsule) != 0) {
    const auto* managed =
        static_cast<DLManagedTensorVersioned*>(PyCapsule_GetPointer(owner_.ptr(), kVersionedCapsule));
    return view(managed->dl_tensor, managed->flags, name, access);
  }
  const auto* unversioned = static_cast<DLManagedTensor*>(PyCapsule_GetPointer(owner_.ptr(), "dltensor"));
  if (unversioned == nullptr) throw nb::python_error();
  view(unversioned->dl_tensor, 0, name, access);
}

// Runs when an export has failed. NumPy cannot export an ml_dtypes array, but it can export a view of the
// same bytes as integers. Any other failure is reported to the caller.
void Array::import_ml_dtype(nb::handle object, const char* name, Access access) {
  nb::python_error reason;
  if (!nb::hasattr(object, "__dlpack__")) {
    fail(Status::invalid_dtype, name, " is of type ", nb::inst_name(object).c_str(),
         ", but an array with DLPack is expected");
  }
  const auto* known = std::ranges::find(kDTypes, dtype_of(object), &KnownDType::ml_dtypes_name);
  if (!nb::hasattr(object, "__array_interface__")) refuse_export(reason, PyExc_TypeError, name);
  constexpr int kUserDefined = 2;  // NumPy's `isbuiltin` has this value for every type of ml_dtypes.
  const nb::object dtype = nb::getattr(object, "dtype", nb::none());
  const bool movable = elements_ == Elements::opaque &&
                       nb::getattr(dtype, "isbuiltin", nb::none()).equal(nb::int_(kUserDefined));
  if (known == kDTypes.end() && !movable) refuse_export(reason, PyExc_TypeError, name);
  import_by_method(object.attr("view")(nb::str("u{}").format(dtype.attr("itemsize"))), name, access);
  if (elements_ == Elements::numbers) tensor_.dtype = static_cast<ropekit_dtype>(known->dtype);
}

// Fills in the tensor and the device. The dtype stays zero if ropekit has no such dtype.
void Array::view(const DLTensor& source, uint64_t flags, const char* name, Access access) {
  constexpr uint64_t kUnwritable = DLPACK_FLAG_BITMASK_READ_ONLY | DLPACK_FLAG_BITMASK_IS_COPIED;
  if (access == Access::write && (flags & kUnwritable) != 0) {
    refuse(name, " is read-only, but this call writes to it");
  }
  if (source.ndim > ROPEKIT_MAX_RANK) refuse(name, " has ", source.ndim, " axes, but at most 4 are allowed");
  device_ = device_of(source.device, name);
  tensor_.data = static_cast<char*>(source.data) + source.byte_offset;
  // An array with no axes becomes a vector of one element.
  tensor_.rank = std::max(source.ndim, 1);
  tensor_.shape[0] = tensor_.strides[0] = 1;
  int64_t dense_stride = 1;
  for (int axis = source.ndim - 1; axis >= 0; --axis) {
    tensor_.shape[axis] = source.shape[axis];
    tensor_.strides[axis] = source.strides != nullptr ? source.strides[axis] : dense_stride;
    dense_stride *= source.shape[axis];
  }
  if (elements_ == Elements::opaque) {
    tensor_.dtype = dtype_of_size(source.dtype.bits * source.dtype.lanes);
    return;
  }
  const auto* known = std::ranges::find_if(kDTypes, [type = source.dtype](const KnownDType& candidate) {
    return candidate.code == type.code && candidate.bits == type.bits && type.lanes == 1;
  });
  if (known != kDTypes.end()) tensor_.dtype = static_cast<ropekit_dtype>(known->dtype);
}

}  // namespace ropekit::python
