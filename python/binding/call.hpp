// The rows of an operation's table. rotate.cpp and decay.cpp hold the tables themselves.
//
// A table is a function that asks a Call for each argument in turn, and stores it in the C API's struct. It
// runs for every call from Python. It also runs once at import, with a Call that only records what was asked
// for, and Python derives the torch op's schema and fake kernel from that record. A table must therefore ask
// for the same rows every time. An argument that is None or left out reads as absent, zero or false.
#pragma once

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include <span>
#include <string_view>
#include <type_traits>
#include <vector>

#include "python/binding/array.hpp"
#include "python/binding/signals.hpp"
#include "python/binding/stream_order.hpp"
#include "ropekit/ropekit.hpp"

namespace ropekit::python {

// ropekit/_operations.py describes these fields, and the roles.
struct Parameter {
  std::string name;
  std::string label;  // What error messages call it.
  const char* type;
  const char* role;
  bool has_default;
  std::string like;
};

// A name in two parts, which are joined only at import. This lets rows be shared, as those of Q's and K's
// norms are, without building a string in each call.
struct Name {
  Name(const char* whole = "") : last(whole) {}
  Name(const char* prefix, const char* suffix) : first(prefix), last(suffix) {}

  [[nodiscard]] std::string joined() const { return std::string(first) + last; }

  const char* first = "";
  const char* last;
};

struct ArrayRow {
  Name label{};          // What error messages call the array, if that is not the row's name.
  bool optional = true;  // Whether the torch op accepts None for it.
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

  Tensor read(const Name& name, const ArrayRow& row = {}) { return array(name, row, "read", Access::read); }
  Tensor written(const Name& name, const ArrayRow& row = {}) {
    return array(name, row, "written", Access::write);
  }

  // An array that Python allocates with the shape and dtype of the row `like`, and returns.
  Tensor result(const Name& name, const char* like, const ArrayRow& row = {}) {
    return array(name, row, "result", Access::write, like);
  }

  // An array that the torch op's kernel provides itself.
  Tensor hidden(const Name& name) { return array(name, {}, "hidden", Access::write); }

  template <class T>
  T scalar(const Name& name) {
    static_assert(schema_type<T>() != nullptr, "a schema has no name for this type");
    if (record_ != nullptr) record(name, {}, schema_type<T>(), "read");
    const nb::handle value = next();
    return value.is_none() ? T{} : nb::cast<T>(value);
  }

  // The rows that every operation has: threads, backend, dependent_launch and fault.
  void run_options(FaultWord fault_word);

  // Gives each later row a default in the op's schema, which is what lets an older program leave it out.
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

  [[gnu::cold]] void record(const Name& name, const Name& label, const char* type, const char* role,
                            const char* like = "");
  nb::handle next() { return ++taken_ <= values_.size() ? values_[taken_ - 1] : Py_None; }

  // Most rows of a call are absent, so that case is inline.
  Tensor array(const Name& name, const ArrayRow& row, const char* role, Access access,
               const char* like = "") {
    if (record_ != nullptr) record(name, row.label, row.optional ? "Tensor?" : "Tensor", role, like);
    const nb::handle object = next();
    return object.is_none() ? Tensor() : import_array(object, access, row.elements);
  }

  Tensor import_array(nb::handle object, Access access, Elements elements);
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
  std::vector<Array> arrays_;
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
Backend cpu_backend(const std::string& name, int threads, Cancel cancel);

// Lists the values that `backend` may have on this machine.
std::vector<std::string> backend_names();

}  // namespace ropekit::python
