// What the bindings of simyard._kernels share: validated views of NumPy arrays, and the kernels.
#pragma once

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <optional>
#include <string>

#include "kernels/kernels.hpp"

namespace simyard::kernels {

namespace py = pybind11;
using OptionalArray = std::optional<py::array>;

// Returns the kernels of the selected SIMD level.
const KernelTable& get_kernel_table();

template <class... Arguments>
[[noreturn]] void throw_value_error(const char* format, const Arguments&... arguments) {
  throw py::value_error(std::string(py::str(format).format(arguments...)));
}

// Views `array` as a matrix of the given shape. A vector is viewed as that many identical rows.
template <class Element>
MatrixView<Element> view_matrix(const char* name, py::array array, Index rows, Index columns) {
  constexpr Index kElementSize = sizeof(Element);
  const py::dtype dtype = py::dtype::of<Element>();
  const bool is_vector = array.ndim() == 1 && (std::is_const_v<Element> || rows == 1);
  const bool has_rows = is_vector || (array.ndim() == 2 && array.shape(0) == rows);
  if (!has_rows || array.shape(array.ndim() - 1) != columns || !array.dtype().equal(dtype)) {
    throw_value_error("{} must be {} with shape ({}, {}), got {} with shape {}", name, dtype, rows,
                      columns, array.dtype(), array.attr("shape"));
  }
  if (rows > 0 && columns > 1 && array.strides(array.ndim() - 1) != kElementSize)
    throw_value_error("{} must have contiguous rows, got strides {}", name, array.attr("strides"));
  const Index stride = is_vector ? 0 : array.strides(0) / kElementSize;
  if constexpr (std::is_const_v<Element>) {
    return {static_cast<Element*>(array.data()), rows, columns, stride};
  } else {
    return {static_cast<Element*>(array.mutable_data()), rows, columns, stride};
  }
}

template <class Element>
MatrixView<Element> view_optional(const char* name, const OptionalArray& array, Index rows,
                                  Index columns) {
  return array ? view_matrix<Element>(name, *array, rows, columns) : MatrixView<Element>{};
}

}  // namespace simyard::kernels
