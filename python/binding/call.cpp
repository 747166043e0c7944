#include "python/binding/call.hpp"

#include <cctype>
#include <deque>
#include <string_view>
#include <utility>

#include "host/refusal.hpp"

namespace ropekit::python {
namespace {

using detail::fail;
using detail::refuse;

constexpr std::array kTargets = {Simd::portable, Simd::avx2, Simd::avx512, Simd::neon};

// A torch op gets its Rope as bytes. Rebuilding it would take longer than rotating a token, so the most
// recent ones are kept.
Rope cached_rope(std::string_view bytes) {
  constexpr size_t kCapacity = 16;
  static std::deque<std::pair<std::string, Rope>> recent;  // The GIL guards it.
  for (const auto& [known, rope] : recent) {
    if (known == bytes) return rope;
  }
  recent.emplace_front(bytes, Rope::deserialize(bytes));
  if (recent.size() > kCapacity) recent.pop_back();
  return recent.front().second;
}

Rope rope_of(nb::handle object) {
  if (const Rope* rope = nullptr; nb::try_cast(object, rope, false) && rope != nullptr) return *rope;
  const Array array(object, "rope", Access::read, std::nullopt);
  const Tensor& bytes = array.tensor();
  if (array.device() || bytes.dtype != ROPEKIT_U8 || bytes.rank != 1 || bytes.strides[0] != 1) {
    refuse("rope must be the CPU tensor that ropekit.torch.as_tensor gives");
  }
  return cached_rope({static_cast<const char*>(bytes.data), static_cast<size_t>(bytes.shape[0])});
}

}  // namespace

Call::Call(const std::vector<Parameter>& parameters, std::span<PyObject* const> values, nb::handle rope,
           nb::handle stream)
    : parameters_(parameters), values_(values), rope_(rope_of(rope)) {
  if (!stream.is_none()) stream_ = nb::cast<Stream>(stream);
  arrays_.reserve(kUsualArrays);
}

void Call::record(Name name, Row row, const char* type, Role role) {
  Parameter& recorded = record_->emplace_back();
  recorded.name = name.joined();
  recorded.type = type;
  recorded.role = role;
  recorded.has_default = has_default_;
  recorded.like = row.like;
  recorded.source = row.from.joined(recorded.name);
  const bool is_item = std::isdigit(recorded.source.back()) != 0;
  recorded.label = row.label.joined(is_item ? recorded.name : recorded.source);
  recorded.takes_none = row.takes_none.value_or(recorded.is_array());
  recorded.elements = row.elements;
}

std::optional<Rope> Call::other_rope(const Name& name) {
  const auto text = scalar<std::string>(name);
  if (record_ != nullptr) return std::nullopt;
  const auto bytes = nb::cast<nb::bytes>(nb::handle(&PyBytes_Type).attr("fromhex")(text));
  return cached_rope({bytes.c_str(), bytes.size()});
}

Tensor Call::import_array(nb::handle object) {
  const Parameter& row = parameters_[taken_ - 1];
  const char* label = row.label.c_str();
  const Access access = row.role == Role::read ? Access::read : Access::write;
  const Array& array = arrays_.emplace_back(object, label, access, stream_, row.elements);
  if (first_label_ == nullptr) {
    first_label_ = label;
    if (array.device()) stream_ = array.stream();
  }
  if (const Device first = arrays_.front().device(); array.device() != first) {
    refuse(label, " is on ", describe(array.device()), ", but ", first_label_, " is on ", describe(first));
  }
  return array.tensor();
}

void Call::run_options(FaultWord fault_word) {
  threads_ = scalar<int>("threads", {.takes_none = true});
  backend_name_ = scalar<std::string>("backend", {.takes_none = true});
  dependent_launch_ = scalar<bool>("dependent_launch");
  fault_ = fault_word == FaultWord::in_schema ? written("fault") : hidden("fault");
  if (fault_.rank == 0) return;
  if (fault_.dtype != ROPEKIT_I32) {
    fail(Status::invalid_dtype, "fault has dtype ", ropekit_dtype_name(fault_.dtype), ", but must be i32");
  }
  if (fault_.rank != 1 || fault_.shape[0] != 1) refuse("fault must have shape [1]");
}

Backend Call::backend(Cancel cancel) const {
  const Device device = arrays_.empty() ? Device() : arrays_.front().device();
  if (!device) {
    if (stream_) refuse("stream is given, but the arrays are on the CPU");
    const bool is_torch = !arrays_.empty() && arrays_.front().is_torch();
    return cpu_backend(backend_name_, is_torch ? on_torch_threads(threads_) : on_own_threads(threads_),
                       cancel);
  }
  if (!backend_name_.empty() && backend_name_ != "cuda") {
    refuse("backend is '", backend_name_, "', but ", first_label_, " is on ", describe(device));
  }
  // NOLINTNEXTLINE(performance-no-int-to-ptr): Python holds a stream as its address.
  return Cuda{.stream = reinterpret_cast<void*>(arrays_.front().stream()),
              .device = device,
              .fault = static_cast<uint32_t*>(fault_.data),
              .dependent_launch = dependent_launch_};
}

Backend cpu_backend(const std::string& name, Host host, Cancel cancel) {
  host.cancel = cancel;
  if (name.empty()) return host;
  if (name == "reference") return Reference{cancel};
  std::string offered;
  for (const Simd simd : kTargets) {
    if (ropekit::name(simd) == nullptr) continue;
    host.simd = simd;
    if (name == ropekit::name(simd)) return host;
    offered += std::string(", ") + ropekit::name(simd);
  }
  refuse("backend is '", name, "', but for arrays on this CPU there are: reference", offered);
}

std::vector<std::string> backend_names() {
  std::vector<std::string> names = {"reference"};
  for (const Simd simd : kTargets) {
    if (name(simd) != nullptr) names.emplace_back(name(simd));
  }
  if (cuda_device_count() > 0) names.emplace_back("cuda");
  return names;
}

}  // namespace ropekit::python
