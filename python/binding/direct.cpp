// The direct route from a method to its operation's table, with no Python and no torch op in between.
//
// It accepts only plain values: exact built-in types, and ordinary arrays of one library that nothing is
// tracing. It declines any other call before it has done anything. Python then converts or refuses that call,
// so no check has its message here.
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <array>
#include <stdexcept>
#include <utility>

#include "python/binding/module.hpp"
#include "python/binding/operation.hpp"

namespace ropekit::python {
namespace {

// What a direct call needs from a library of arrays. Only one with autograd has the last three.
struct Library {
  std::vector<nb::object> types;
  nb::object empty_like;
  std::vector<nb::object> dispatcher_probes;  // A call needs the dispatcher if any gives a true value.
  nb::object is_grad_enabled;
  nb::object increment_version;
};

// The GIL guards the list. It is never freed, since the interpreter is gone when statics are.
std::vector<const Library*>& libraries() {
  static auto* const all = new std::vector<const Library*>();
  return *all;
}

const Library* library_of(nb::handle array) {
  for (const Library* library : libraries()) {
    for (const nb::object& type : library->types) {
      if (array.type().is(type)) return library;
    }
  }
  return nullptr;
}

// A result is new, so it counts as unchanged.
enum class Kind { unchanged, written, flag, int32, int64, real, text };

// What a call needs to know of a row, in a form that is quick to read.
struct Target {
  Target() = default;
  Target(const Operation& operation, size_t row_index) : index(row_index) {
    const Parameter& row = operation.rows().at(index);
    takes_none = row.takes_none;
    if (row.is_array())
      kind = row.role == Role::written || row.role == Role::hidden ? Kind::written : Kind::unchanged;
    else if (row.type == "bool")
      kind = Kind::flag;
    else if (row.type == "int")
      kind = Kind::int32;
    else if (row.type == "SymInt")
      kind = Kind::int64;
    else
      kind = row.type == "str" ? Kind::text : Kind::real;
  }

  [[nodiscard]] bool is_array() const { return kind == Kind::unchanged || kind == Kind::written; }

  size_t index;
  Kind kind;
  bool takes_none;
};

bool is_plain_scalar(Target row, PyObject* value) {
  const bool takes_zero = !row.takes_none;
  switch (row.kind) {
    case Kind::flag: return PyBool_Check(value);
    case Kind::real: return PyFloat_CheckExact(value) && (takes_zero || PyFloat_AS_DOUBLE(value) != 0);
    case Kind::text:
      return PyUnicode_CheckExact(value) && PyUnicode_IS_ASCII(value) &&
             (takes_zero || PyUnicode_GET_LENGTH(value) > 0);
    default: {
      if (!PyLong_CheckExact(value)) return false;
      int overflow = 0;
      const int64_t number = PyLong_AsLongLongAndOverflow(value, &overflow);
      const bool fits = overflow == 0 && (row.kind == Kind::int64 || std::in_range<int32_t>(number));
      return fits && (takes_zero || number != 0);
    }
  }
}

constexpr size_t kMostRows = 80;

// The values of one call, in the order of its table.
class Values {
 public:
  Values() { values_.fill(Py_None); }
  Values(const Values&) = delete;
  Values& operator=(const Values&) = delete;
  ~Values() {
    for (const Target& row : filled()) Py_DECREF(values_[row.index]);
  }

  // Stores the value if it is plain, and says whether it was.
  bool accept(Target row, nb::handle value) {
    if (value.is_none()) return row.takes_none;
    if (row.is_array()) {
      const Library* library = library_of(value);
      if (library == nullptr || (library_ != nullptr && library != library_)) return false;
      library_ = library;
    } else if (!is_plain_scalar(row, value.ptr())) {
      return false;
    }
    store(row, value);
    return true;
  }

  void store(Target row, nb::handle value) {
    if (values_[row.index] != Py_None) throw std::logic_error("two arguments fill one row");
    values_[row.index] = value.inc_ref().ptr();
    filled_[count_++] = row;
  }

  [[nodiscard]] nb::handle operator[](size_t index) const { return values_[index]; }
  [[nodiscard]] std::span<PyObject* const> all() const { return values_; }
  [[nodiscard]] std::span<const Target> filled() const { return std::span(filled_).first(count_); }
  [[nodiscard]] const Library* library() const { return library_; }

 private:
  std::array<PyObject*, kMostRows> values_;
  std::array<Target, kMostRows> filled_;
  size_t count_ = 0;
  const Library* library_ = nullptr;
};

nb::object interned(nb::handle name) { return nb::steal(PyUnicode_InternFromString(nb::str(name).c_str())); }

// A copy of an Argument of ropekit/_operations.py, which describes it and `records`.
class Argument {
 public:
  Argument(const Operation& operation, nb::handle argument, const nb::dict& records) {
    enum : uint8_t { kName, kTakesNone, kArray, kScalar, kItems, kRecord, kFields };
    const auto target = [&](nb::handle row) { return Target(operation, operation.index_of(row[0])); };
    const auto part = [&](size_t index) -> nb::object { return argument[index]; };
    takes_none_ = nb::cast<bool>(part(kTakesNone));
    if (!part(kArray).is_none()) array_ = target(part(kArray));
    if (!part(kScalar).is_none()) scalar_ = target(part(kScalar));
    const nb::object items = part(kItems), classes_fields = part(kFields);
    for (const nb::handle row : items) items_.push_back(target(row));
    for (const nb::handle fields : classes_fields) {
      const nb::object classes = records[part(kRecord)][0];
      Record& record = records_.emplace_back(Record{classes[records_.size()], {}});
      // An interned name is found more quickly.
      for (const nb::handle field : fields) record.fields.emplace_back(interned(field[0]), target(field[1]));
    }
  }

  bool accept(nb::handle value, Values& values) const {
    if (value.is_none()) return takes_none_;
    if (scalar_ && values.accept(*scalar_, value)) return true;
    if (!items_.empty() && PyTuple_CheckExact(value.ptr())) {
      PyObject* const* item = PySequence_Fast_ITEMS(value.ptr());
      return std::cmp_equal(PyTuple_GET_SIZE(value.ptr()), items_.size()) &&
             std::ranges::all_of(items_, [&](Target row) { return values.accept(row, *item++); });
    }
    for (const Record& record : records_) {
      if (!record.type.is(value.type())) continue;
      return std::ranges::all_of(record.fields, [&](const auto& field) {
        return values.accept(field.second, nb::getattr(value, field.first));
      });
    }
    return array_ && values.accept(*array_, value);
  }

 private:
  struct Record {
    nb::object type;
    std::vector<std::pair<nb::object, Target>> fields;
  };

  bool takes_none_;
  std::optional<Target> array_;
  std::optional<Target> scalar_;
  std::vector<Target> items_;
  std::vector<Record> records_;
};

bool needs_dispatcher(const Values& values) {
  static PyObject* const requires_grad = PyUnicode_InternFromString("requires_grad");
  static PyObject* const is_meta = PyUnicode_InternFromString("is_meta");
  const Library& library = *values.library();
  for (const nb::object& probe : library.dispatcher_probes) {
    const nb::object answer = probe();
    if (!answer.is(Py_False) && nb::bool_(answer)) return true;
  }
  const auto rows = values.filled();
  // A later meta tensor fails to export, which also declines the call, though slowly.
  const Target first = *std::ranges::find_if(rows, &Target::is_array);
  if (nb::getattr(values[first.index], is_meta).is(Py_True)) return true;
  return library.is_grad_enabled().is(Py_True) && std::ranges::any_of(rows, [&](Target row) {
           return row.is_array() && nb::getattr(values[row.index], requires_grad).is(Py_True);
         });
}

nb::object written_arrays(const Values& values) {
  nb::object written =
      nb::steal(PyTuple_New(std::ranges::count(values.filled(), Kind::written, &Target::kind)));
  if (!written.is_valid()) throw nb::python_error();
  Py_ssize_t next = 0;
  for (const Target& row : values.filled()) {
    if (row.kind == Kind::written) PyTuple_SET_ITEM(written.ptr(), next++, values[row.index].inc_ref().ptr());
  }
  return written;
}

// Runs one operation. Each way to call it returns the outputs that have a `like`, or None if it declines.
class DirectCall {
 public:
  // `arguments` are those of a method, in order. `options` are the keywords that it takes besides.
  DirectCall(Operation operation, const nb::tuple& arguments, const nb::dict& options,
             const nb::dict& records)
      : operation_(std::move(operation)) {
    if (operation_.rows().size() > kMostRows) throw std::length_error("an operation has too many rows");
    for (const Parameter& row : operation_.rows()) {
      rows_.emplace_back(operation_, rows_.size());
      if (!row.like.empty())
        outputs_.emplace_back(rows_.back(), operation_.index_of(nb::str(row.like.c_str())));
    }
    for (const nb::handle argument : arguments) arguments_.emplace_back(operation_, argument, records);
    for (const auto [name, argument] : options)
      options_.emplace_back(nb::borrow(name), Argument(operation_, argument, records));
  }

  [[nodiscard]] nb::object with_arguments(nb::handle rope, const nb::tuple& given,
                                          const nb::dict& options) const {
    if (given.size() != arguments_.size()) throw nb::type_error("a method passed the wrong arguments");
    PyObject* const* item = PySequence_Fast_ITEMS(given.ptr());
    Values values;
    for (const Argument& argument : arguments_) {
      if (!argument.accept(*item++, values)) return nb::none();
    }
    // The keywords of a call are interned, so comparing addresses finds them.
    PyObject *name = nullptr, *value = nullptr;
    for (Py_ssize_t next = 0; PyDict_Next(options.ptr(), &next, &name, &value) != 0;) {
      const auto option =
          std::ranges::find(options_, name, [](const auto& known) { return known.first.ptr(); });
      if (option == options_.end() || !option->second.accept(value, values)) return nb::none();
    }
    return run(rope, values);
  }

  [[nodiscard]] nb::object with_rows(nb::handle rope, const nb::dict& rows) const {
    Values values;
    for (const auto [name, value] : rows) {
      const size_t index = operation_.index_of(name);  // The stream comes after the last row.
      if (index == rows_.size() || !values.accept(rows_[index], value)) return nb::none();
    }
    return run(rope, values);
  }

 private:
  nb::object run(nb::handle rope, Values& values) const {
    const Library* library = values.library();
    if (library == nullptr) return nb::none();
    const bool has_autograd = !library->increment_version.is_none();
    if (has_autograd && needs_dispatcher(values)) return nb::none();
    nb::object outputs;
    try {
      outputs = allocate_outputs(values);
      operation_.call(rope, values.all());
    } catch (const Interrupted&) {
      throw;
    } catch (const nb::python_error& error) {
      // An array could not be exported, so nothing has run. Python may have a better reason to give.
      if (!error.matches(PyExc_Exception)) throw;
      return nb::none();
    }
    if (has_autograd) {
      const nb::object written = written_arrays(values);
      if (PyTuple_GET_SIZE(written.ptr()) != 0) library->increment_version(written);
    }
    return outputs;
  }

  nb::object allocate_outputs(Values& values) const {
    nb::object outputs = nb::steal(PyTuple_New(std::ssize(outputs_)));
    if (!outputs.is_valid()) throw nb::python_error();
    Py_ssize_t next = 0;
    for (const auto& [row, like] : outputs_) {
      if (values[row.index].is_none() && !values[like].is_none())
        values.store(row, values.library()->empty_like(values[like]));
      PyTuple_SET_ITEM(outputs.ptr(), next++, values[row.index].inc_ref().ptr());
    }
    return outputs;
  }

  Operation operation_;
  std::vector<Target> rows_;
  std::vector<std::pair<Target, size_t>> outputs_;  // Each comes with the index of its `like`.
  std::vector<Argument> arguments_;
  std::vector<std::pair<nb::object, Argument>> options_;
};

}  // namespace

void bind_direct_calls(nb::module_& module) {
  using namespace nb::literals;
  // Plain functions are faster to call than bound methods.
  module.def("direct_call", [](const Operation& operation, const nb::tuple& arguments,
                               const nb::dict& options, const nb::dict& records) {
    return nb::cpp_function([call = DirectCall(operation, arguments, options, records)](
                                nb::handle rope, const nb::tuple& given, const nb::dict& keywords) {
      return call.with_arguments(rope, given, keywords);
    });
  });
  module.def("direct_call_on_rows", [](const Operation& operation) {
    return nb::cpp_function(
        [call = DirectCall(operation, {}, {}, {})](nb::handle rope, const nb::dict& rows) {
          return call.with_rows(rope, rows);
        });
  });
  module.def(
      "admit_to_direct_calls",
      [](std::vector<nb::object> types, nb::object empty_like, std::vector<nb::object> dispatcher_probes,
         nb::object is_grad_enabled, nb::object increment_version) {
        libraries().push_back(new Library{std::move(types), std::move(empty_like),
                                          std::move(dispatcher_probes), std::move(is_grad_enabled),
                                          std::move(increment_version)});
      },
      "types"_a, "empty_like"_a, "dispatcher_probes"_a = nb::tuple(), "is_grad_enabled"_a = nb::none(),
      "increment_version"_a = nb::none());
}

}  // namespace ropekit::python
