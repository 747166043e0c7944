#include "python/binding/operation.hpp"

namespace ropekit::python {

Operation::Operation(Table table) : table_(table) {
  Call recorder(parameters_);
  table_(recorder);
  for (size_t index = 0; index < parameters_.size(); ++index) {
    index_of_[nb::steal(PyUnicode_InternFromString(parameters_[index].name.c_str()))] = index;
  }
  index_of_["stream"] = parameters_.size();  // The stream is no row, since an op uses torch's current one.
}

nb::list Operation::parameters() const {
  constexpr std::array kRoles = {"read", "written", "result", "hidden"};
  nb::list rows;
  for (const Parameter& row : parameters_) {
    rows.append(nb::make_tuple(row.name, std::string(row.type), kRoles.at(static_cast<size_t>(row.role)),
                               row.has_default, row.like, row.source, row.label, row.takes_none));
  }
  return rows;
}

nb::object Operation::call(nb::handle rope, std::span<PyObject* const> values, nb::handle stream) const {
  Call real_call(parameters_, values, rope, stream);
  return table_(real_call);
}

nb::object Operation::call_by_name(nb::handle rope, const nb::dict& arguments) const {
  std::vector<PyObject*> values(parameters_.size() + 1, Py_None);
  for (const auto& [name, value] : arguments) {
    if (!value.is_none()) values[index_of(name)] = value.ptr();
  }
  return call(rope, std::span(values).first(parameters_.size()), values.back());
}

void bind_operation_class(nb::module_& module) {
  nb::class_<Operation>(module, "Operation")
      .def("parameters", &Operation::parameters)
      .def("call", &Operation::call_by_name);
  module.attr("operations") = nb::dict();
}

void add_operation(nb::module_& module, const char* name, Table table) {
  module.attr("operations")[name] = Operation(table);
}

}  // namespace ropekit::python
