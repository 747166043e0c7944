// The rows of an operation's table. rotate.cpp and decay.cpp hold the tables themselves.
//
// A table is the one description of an operation's arguments. It is a function that asks a Call for each row
// in turn, and stores the answer in the C API's struct. It runs for every call from Python. It also runs once
// at import, with a Call that only records the rows. The reading and checking of a method's arguments, the
// torch op's schema and its fake kernel all derive from that record, so a table must ask for the same rows
// every time. A row that is None or left out reads as absent, zero or false.
#pragma once

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include <array>
#include <memory_resource>
#include <span>
#include <string_view>
#include <type_traits>
#include <vector>

#include "python/binding/array.hpp"
#include "python/binding/signals.hpp"
#include "python/binding/stream_order.hpp"
#include "python/binding/threads.hpp"
#include "ropekit/ropekit.hpp"

namespace ropekit::python {

enum class Role { read, written, result, hidden };

// A recorded row. ropekit/_operations.py describes these fields, and the roles.
struct Parameter {
  std::string name;
  std::string_view type;
  Role role;
  bool has_default;
  std::string like;
  std::string source;
  std::string label;
  bool takes_none;
  Elements elements;

  [[nodiscard]] bool is_array() const { return type.starts_with("Tensor"); }
};

// A name in two parts, which are joined only at import. This lets rows be shared, as those of Q's and K's
// norms are, without building a string in each call.
struct Name {
  Name(const char* whole = "") : last(whole) {}
  Name(const char* prefix, const char* suffix) : first(prefix), last(suffix) {}

  // Gives `otherwise` for a name that is empty.
  [[nodiscard]] std::string joined(const std::string& otherwise = "") const {
    return *last == '\0' ? otherwise : std::string(first) + last;
  }

  const char* first = "";
  const char* last;
};

// What a row may say besides its name, which is that of the torch op's argument.
struct Row {
  // Where a method's caller gives it, if not under the row's name: an argument, one of its fields as in
  // "cache.k_scale", or one of its items as in "out.0".
  Name from{};
  Name label{};  // What error messages call it. By default that is `from`, or for an item the row's name.
  const char* like = "";  // An output that is not given is allocated with this row's shape and dtype.
  // Whether the caller may give None. By default an array may be None, and a scalar may not. A scalar that
  // may be None may not be zero, since the C API could not tell the two apart.
  std::optional<bool> takes_none{};
  bool optional_in_op = true;  // Whether an array is `Tensor?` in the op's schema.
  Elements elements = Elements::numbers;
};

// Only an op that works in place may take the fault word, since an op with a gradient may write no input.
enum class FaultWord { in_schema, not_in_schema };

class Call {
 public:
  // Makes a Call that appends each row to `record`, and runs nothing.
  explicit Call(std::vector<Parameter>& record) : record_(&record) {}

  // Makes a real Call. `values` follow the order of `parameters`, and may stop short of its end. `rope` is a
  // Rope or an array of its bytes, and `stream` is an address or None.
  Call(const std::vector<Parameter>& parameters, std::span<PyObject* const> values, nb::handle rope,
       nb::handle stream);

  [[gnu::always_inline]] Tensor read(const Name& name, const Row& row = {}) {
    return array(name, row, Role::read);
  }
  [[gnu::always_inline]] Tensor written(const Name& name, const Row& row = {}) {
    return array(name, row, Role::written);
  }

  // An array that the torch op returns. Its row must have a `like`.
  Tensor result(const Name& name, const Row& row) { return array(name, row, Role::result); }

  // An array that is written, and that the torch op's kernel provides itself.
  Tensor hidden(const Name& name) { return array(name, {}, Role::hidden); }

  template <class T>
  [[gnu::always_inline]] T scalar(const Name& name, const Row& row = {}) {
    static_assert(schema_type<T>() != nullptr, "a schema has no name for this type");
    if (record_ != nullptr) record(name, row, schema_type<T>(), Role::read);
    const nb::handle value = next();
    return value.is_none() ? T{} : nb::cast<T>(value);
  }

  // A second Rope, which travels as its serialized bytes in hexadecimal. There is none while recording.
  std::optional<Rope> other_rope(const Name& name);

  // The rows that every operation has: threads, backend, dependent_launch and fault.
  void run_options(FaultWord fault_word);

  // Gives each later row a default in the op's schema, so that a stored program may leave it out.
  void defaults_begin() { has_default_ = true; }

  // Calls a function of the C API on the arrays' device, without the GIL. It returns None.
  template <class Function, class Args, class... Outputs>
  nb::object run(Function function, const Args& args, Outputs*... outputs) {
    if (rope_) {
      SignalWatch signals;
      const Backend where = backend(signals.cancel());
      signals.run_unlocked([&] {
        detail::call(function, rope_->get(), &args, where.get(), outputs...);
        if (where.get()->kind == ROPEKIT_BACKEND_CUDA) order_libraries_after_call(arrays_);
      });
    }
    return nb::none();
  }

 private:
  template <class T>
  static constexpr const char* schema_type() {
    if constexpr (std::is_same_v<T, bool>) return "bool";
    if constexpr (std::is_same_v<T, int>) return "int";
    if constexpr (std::is_same_v<T, int64_t>) return "SymInt";
    if constexpr (std::is_same_v<T, double>) return "float";
    if constexpr (std::is_same_v<T, std::optional<double>>) return "float?";
    if constexpr (std::is_same_v<T, std::string>) return "str";
    return nullptr;
  }

  [[gnu::cold]] void record(Name name, Row row, const char* type, Role role);
  nb::handle next() { return ++taken_ <= values_.size() ? values_[taken_ - 1] : Py_None; }

  // Most rows of a call are absent. Inlining makes those cheap, and builds a Row only to record it.
  [[gnu::always_inline]] Tensor array(const Name& name, const Row& row, Role role) {
    if (record_ != nullptr) record(name, row, row.optional_in_op ? "Tensor?" : "Tensor", role);
    const nb::handle object = next();
    return object.is_none() ? Tensor() : import_array(object);
  }

  Tensor import_array(nb::handle object);
  [[nodiscard]] Backend backend(Cancel cancel) const;

  // These are used while recording.
  std::vector<Parameter>* record_ = nullptr;
  bool has_default_ = false;

  // These are used in a real call.
  std::span<const Parameter> parameters_;
  std::span<PyObject* const> values_;
  size_t taken_ = 0;
  std::optional<Rope> rope_;
  std::optional<Stream> stream_;
  // A call with the usual number of arrays allocates nothing.
  static constexpr size_t kUsualArrays = 12;
  alignas(Array) std::array<std::byte, kUsualArrays * sizeof(Array)> room_;
  std::pmr::monotonic_buffer_resource memory_{room_.data(), room_.size()};
  std::pmr::vector<Array> arrays_{&memory_};
  const char* first_label_ = nullptr;  // The first array decides the device, and by default the stream.
  int threads_ = 0;
  std::string backend_name_;
  bool dependent_launch_ = false;
  Tensor fault_;
};

// Python allocates a call's scratch as an int64 array, of this length.
inline size_t scratch_length(size_t bytes) { return (bytes + sizeof(int64_t) - 1) / sizeof(int64_t); }

template <class Args>
void lend_scratch(const Tensor& scratch, Args& args) {
  args.scratch = scratch.data;
  args.scratch_bytes = scratch.shape[0] * sizeof(int64_t);
}

// `name` is "reference", the name of a SIMD target, or empty for the best target.
Backend cpu_backend(const std::string& name, Host host, Cancel cancel);

// Lists the values that `backend` may have on this machine.
std::vector<std::string> backend_names();

}  // namespace ropekit::python
