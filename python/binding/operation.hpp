// Offers an operation's table to Python, as an entry of ropekit._core.operations.
#pragma once

#include "python/binding/call.hpp"

namespace ropekit::python {

using Table = nb::object (*)(Call&);

class Operation {
 public:
  explicit Operation(Table table);

  [[nodiscard]] const std::vector<Parameter>& rows() const { return parameters_; }
  [[nodiscard]] nb::list parameters() const;
  [[nodiscard]] size_t index_of(nb::handle name) const { return nb::cast<size_t>(index_of_[name]); }

  // `values` follow the order of the rows, and may stop short of their end.
  nb::object call(nb::handle rope, std::span<PyObject* const> values, nb::handle stream = Py_None) const;
  [[nodiscard]] nb::object call_by_name(nb::handle rope, const nb::dict& arguments) const;

 private:
  Table table_;
  std::vector<Parameter> parameters_;
  nb::dict index_of_;
};

// This must run before any operation is added.
void bind_operation_class(nb::module_& module);

void add_operation(nb::module_& module, const char* name, Table table);

}  // namespace ropekit::python
