// Takes a method's public arguments straight to the rows of its operation, with no Python in between.
//
// A shortcut accepts only values that Python's checks would pass on unchanged: exact built-in types, and
// plain arrays of one library. It declines any other call before it has done anything. Python then converts
// or refuses that call, so no check has its message here. ropekit/_shortcuts.py says which argument fills
// which rows.
#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <array>
#include <stdexcept>
#include <string_view>
#include <utility>

#include "python/binding/module.hpp"
#include "python/binding/operation.hpp"

namespace ropekit::python {
namespace {

// What a shortcut needs from a library of arrays. Only one with autograd has the last three.
struct Library {
  std::vector<nb::object> types;
  nb::object empty_like;
  std::vector<nb::object>
      dispatcher_probes;  // A call needs the dispatcher if any of them gives a true value.
  nb::object is_grad_enabled;
  nb::object increment_version;
};

// The GIL guards the list. Nothing in it is ever freed, since the interpreter is gone when statics are.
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

enum class Kind { read, written, flag, count, integer, real, text, unsupported };

Kind kind_of(const Parameter& row) {
  const std::string_view type = row.type, role = row.role;
  if (role == "written") return Kind::written;
  if (role != "read") return Kind::unsupported;
  if (type.starts_with("Tensor")) return Kind::read;
  if (type.starts_with("float")) return Kind::real;
  if (type == "bool") return Kind::flag;
  if (type == "int") return Kind::count;
  if (type == "SymInt") return Kind::integer;
  return type == "str" ? Kind::text : Kind::unsupported;
}

// The C API reads a count of zero, or an empty text, as "unset". Python refuses those.
bool is_plain_scalar(Kind kind, PyObject* value) {
  switch (kind) {
    case Kind::flag: return PyBool_Check(value);
    case Kind::real: return PyFloat_CheckExact(value);
    case Kind::text:
      return PyUnicode_CheckExact(value) && PyUnicode_IS_ASCII(value) && PyUnicode_GET_LENGTH(value) > 0;
    case Kind::count:
    case Kind::integer: {
      if (!PyLong_CheckExact(value)) return false;
      int overflow = 0;
      const int64_t number = PyLong_AsLongLongAndOverflow(value, &overflow);
      return overflow == 0 && (kind == Kind::integer || (number != 0 && std::in_range<int32_t>(number)));
    }
    default: return false;
  }
}

struct Row {
  size_t index;
  Kind kind;
};

constexpr size_t kMostRows = 64;

// The values of one call, in the order of its table.
class Values {
 public:
  Values() { values_.fill(Py_None); }
  Values(const Values&) = delete;
  Values& operator=(const Values&) = delete;
  ~Values() {
    for (const Row& row : filled()) Py_DECREF(values_[row.index]);
  }

  // Stores the value if it is plain, and says whether it was.
  bool accept(Row row, nb::handle value) {
    if (row.kind == Kind::read || row.kind == Kind::written) {
      const Library* library = library_of(value);
      if (library == nullptr || (library_ != nullptr && library != library_)) return false;
      library_ = library;
    } else if (!is_plain_scalar(row.kind, value.ptr())) {
      return false;
    }
    store(row, value);
    return true;
  }

  void store(Row row, nb::handle value) {
    if (values_[row.index] != Py_None) throw std::logic_error("two arguments of a shortcut fill one row");
    values_[row.index] = value.inc_ref().ptr();
    filled_[count_++] = row;
  }

  [[nodiscard]] nb::handle operator[](size_t index) const { return values_[index]; }
  [[nodiscard]] std::span<PyObject* const> all() const { return values_; }
  [[nodiscard]] std::span<const Row> filled() const { return std::span(filled_).first(count_); }
  [[nodiscard]] const Library* library() const { return library_; }

 private:
  std::array<PyObject*, kMostRows> values_;
  std::array<Row, kMostRows> filled_;
  size_t count_ = 0;
  const Library* library_ = nullptr;
};

// ropekit/_shortcuts.py describes a form.
using FormText = std::pair<nb::object, std::vector<std::pair<nb::object, std::string>>>;

class Shortcut {
 public:
  Shortcut(Operation operation, const std::vector<std::vector<FormText>>& arguments)
      : operation_(std::move(operation)) {
    if (operation_.rows().size() > kMostRows) throw std::length_error("a shortcut has too many rows");
    for (const auto& forms : arguments) {
      auto& argument = arguments_.emplace_back();
      for (const auto& [type, parts] : forms) {
        Form& form = argument.emplace_back(Form{type, {}});
        for (const auto& [key, name] : parts) form.parts.push_back({key, row_named(name)});
      }
    }
    for (const Parameter& row : operation_.rows()) {
      if (row.like.empty()) continue;
      results_.push_back({row_named(row.name), row_named(row.like).index});
    }
  }

  // Returns False if it declines, and else the results, or True.
  nb::object operator()(nb::handle rope, const nb::tuple& given) const {
    if (given.size() != arguments_.size()) throw nb::type_error("a shortcut got the wrong arguments");
    PyObject* const* items = PySequence_Fast_ITEMS(given.ptr());
    Values values;
    for (size_t index = 0; index < arguments_.size(); ++index) {
      if (!accept_argument(arguments_[index], items[index], values)) return nb::bool_(false);
    }
    const Library* library = values.library();
    if (library == nullptr) return nb::bool_(false);
    const bool has_autograd = !library->increment_version.is_none();
    if (has_autograd && needs_dispatcher(values)) return nb::bool_(false);
    nb::object results;
    try {
      results = allocate_results(values);
      operation_.call(rope, values.all());
    } catch (const Interrupted&) {
      throw;
    } catch (const nb::python_error& error) {
      // An array could not be exported, so nothing has run. Python's route may have a better reason to give.
      if (!error.matches(PyExc_Exception)) throw;
      return nb::bool_(false);
    }
    if (has_autograd && results_.empty()) library->increment_version(written_arrays(values));
    return results;
  }

 private:
  struct Part {
    nb::object key;
    Row row;
  };
  struct Form {
    nb::object type;
    std::vector<Part> parts;
  };
  struct Result {
    Row row;
    size_t like;
  };

  [[nodiscard]] Row row_named(const std::string& name) const {
    const auto& rows = operation_.rows();
    const auto row = std::ranges::find(rows, name, &Parameter::name);
    if (row == rows.end()) throw nb::key_error(name.c_str());
    return {static_cast<size_t>(row - rows.begin()), kind_of(*row)};
  }

  static bool accept_argument(const std::vector<Form>& forms, nb::handle value, Values& values) {
    for (const auto& [type, parts] : forms) {
      if (type.is(nb::handle(&PyBaseObject_Type))) return values.accept(parts.front().row, value);
      if (!type.is(value.type())) continue;
      if (PyDict_CheckExact(value.ptr())) return accept_keywords(parts, value, values);
      if (PyTuple_CheckExact(value.ptr())) return accept_items(parts, value, values);
      return std::ranges::all_of(parts, [&](const Part& part) { return accept_field(part, value, values); });
    }
    return false;
  }

  // The keywords of a call are interned, so comparing addresses finds them.
  static bool accept_keywords(const std::vector<Part>& parts, nb::handle keywords, Values& values) {
    PyObject *key = nullptr, *value = nullptr;
    for (Py_ssize_t next = 0; PyDict_Next(keywords.ptr(), &next, &key, &value) != 0;) {
      const auto part = std::ranges::find(parts, key, [](const Part& known) { return known.key.ptr(); });
      if (part == parts.end()) return false;
      if (value == Py_None && part->row.kind != Kind::flag) continue;
      if (!values.accept(part->row, value)) return false;
    }
    return true;
  }

  static bool accept_items(const std::vector<Part>& parts, nb::handle tuple, Values& values) {
    if (std::cmp_not_equal(PyTuple_GET_SIZE(tuple.ptr()), parts.size())) return false;
    PyObject* const* item = PySequence_Fast_ITEMS(tuple.ptr());
    return std::ranges::all_of(parts, [&](const Part& part) { return values.accept(part.row, *item++); });
  }

  static bool accept_field(const Part& part, nb::handle object, Values& values) {
    if (part.key.is_none()) return values.accept(part.row, object);
    if (part.key.is(Py_True)) return values.accept(part.row, Py_True);
    const nb::object field = nb::getattr(object, part.key);
    if (field.is_none()) return part.row.kind == Kind::read || part.row.kind == Kind::written;
    return values.accept(part.row, field);
  }

  [[nodiscard]] bool needs_dispatcher(const Values& values) const {
    static PyObject* const requires_grad = PyUnicode_InternFromString("requires_grad");
    static PyObject* const is_meta = PyUnicode_InternFromString("is_meta");
    const Library& library = *values.library();
    for (const nb::object& probe : library.dispatcher_probes) {
      const nb::object answer = probe();
      if (!answer.is(Py_False) && nb::bool_(answer)) return true;
    }
    const bool records_gradient = library.is_grad_enabled().is(Py_True);
    bool is_first = true;
    for (const auto [index, kind] : values.filled()) {
      if (kind != Kind::written && kind != Kind::read) continue;
      // A later meta tensor fails to export, which also declines the call, though slowly.
      if (std::exchange(is_first, false) && nb::getattr(values[index], is_meta).is(Py_True)) return true;
      if (kind == Kind::read && !records_gradient) continue;
      if (nb::getattr(values[index], requires_grad).is(Py_True)) return true;
    }
    return false;
  }

  [[nodiscard]] nb::object allocate_results(Values& values) const {
    if (results_.empty()) return nb::bool_(true);
    nb::list results;
    for (const auto [row, like] : results_) {
      if (!values[like].is_none()) values.store(row, values.library()->empty_like(values[like]));
      results.append(values[row.index]);
    }
    return nb::tuple(results);
  }

  static nb::object written_arrays(const Values& values) {
    nb::object written =
        nb::steal(PyTuple_New(std::ranges::count(values.filled(), Kind::written, &Row::kind)));
    if (!written.is_valid()) throw nb::python_error();
    Py_ssize_t next = 0;
    for (const auto [index, kind] : values.filled()) {
      if (kind == Kind::written) PyTuple_SET_ITEM(written.ptr(), next++, values[index].inc_ref().ptr());
    }
    return written;
  }

  Operation operation_;
  std::vector<std::vector<Form>> arguments_;
  std::vector<Result> results_;
};

}  // namespace

void bind_shortcuts(nb::module_& module) {
  using namespace nb::literals;
  module.def("shortcut", [](const Operation& operation, const std::vector<std::vector<FormText>>& arguments) {
    return nb::cpp_function([shortcut = Shortcut(operation, arguments)](
                                nb::handle rope, const nb::tuple& given) { return shortcut(rope, given); });
  });
  module.def(
      "admit_to_shortcuts",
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
