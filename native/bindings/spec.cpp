// Converts Python values to Settings, and binds Field and ArraySet.
#include "bindings/arrays.hpp"
#include "bindings/bindings.hpp"

namespace simyard {

Settings to_settings(py::handle value) {
  if (value.is_none()) return {};
  if (py::isinstance<py::str>(value)) return value.cast<std::string>();
  if (py::isinstance<py::dict>(value)) {
    Settings::Table table;
    for (const auto& [key, item] : value.cast<py::dict>()) {
      table.emplace_back(key.cast<std::string>(), to_settings(item));
    }
    return table;
  }
  if (py::isinstance<py::sequence>(value)) {
    Settings::List list;
    for (const py::handle item : value) list.push_back(to_settings(item));
    return list;
  }
  return value.cast<double>();
}

void bind_spec(py::module_& module) {
  py::class_<Field>(module, "Field")
      .def_readonly("name", &Field::name)
      .def_property_readonly("dtype", [](const Field& field) { return to_dtype(field.type); })
      .def_readonly("shape", &Field::shape)
      .def_readonly("low", &Field::low)
      .def_readonly("high", &Field::high)
      .def_readonly("per_agent", &Field::per_agent);

  using FieldDescription = std::tuple<std::string, py::dtype, std::vector<int>>;
  py::class_<ArraySet>(module, "ArraySet")
      .def(py::init([](const std::vector<FieldDescription>& descriptions) {
        std::vector<Field> fields;
        for (const auto& [name, dtype, shape] : descriptions)
          fields.push_back({name, from_dtype(dtype), shape});
        return ArraySet(fields);
      }))
      .def("provide_arrays", [](ArraySet& self, std::size_t rows, py::handle out) {
        py::list arrays;
        self.provide_arrays(rows, out, arrays);
        return arrays;
      });
}

}  // namespace simyard
