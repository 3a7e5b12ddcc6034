// The functions of simyard._kernels for the MLP over entity tables.
#pragma once

#include <limits>
#include <vector>

#include "bindings/kernels/arrays.hpp"
#include "kernels/entity_mlp.hpp"

namespace simyard::kernels {

// Validates the arguments that both passes take. `vocabulary_sizes` must outlive the result.
inline EntityMlp view_entity_mlp(py::array table, const std::vector<Index>& vocabulary_sizes,
                                 py::array statistics, float max_z_score, py::array parameters,
                                 Index layer_count, Index set_count) {
  const Index rows = table.shape(0), width = parameters.shape(1);
  const Index symbol_count = vocabulary_sizes.size(), number_count = statistics.shape(1);
  const Index max_size = set_count > 0 ? rows / set_count : 0;
  if (symbol_count < 1 || layer_count < 1)
    throw_value_error("the symbol count {} and layer_count {} must be at least 1", symbol_count,
                      layer_count);
  if (constexpr Index kMaxRows = std::numeric_limits<std::int32_t>::max(); rows > kMaxRows)
    throw_value_error("table must have at most {} rows, got {}", kMaxRows, rows);
  const auto bytes = view_matrix<const std::uint8_t>("table", table, set_count * max_size,
                                                     symbol_count + number_count);
  Index parameter_rows = number_count + 1 + (layer_count - 1) * (width + 1);
  for (Index column = 0; column < symbol_count; ++column) {
    const Index limit = vocabulary_sizes[column];
    Index max_symbol = 0;
    for (Index row = 0; row < rows; ++row)
      max_symbol = std::max<Index>(max_symbol, bytes[row][column] * (bytes[row][0] != 0));
    if (max_symbol >= limit)
      throw_value_error("column {} of table must be below {}, got {}", column, limit, max_symbol);
    parameter_rows += limit;
  }
  return {bytes,
          max_size,
          vocabulary_sizes,
          view_matrix<const float>("statistics", statistics, 2, number_count),
          max_z_score,
          view_matrix<const float>("parameters", parameters, parameter_rows, width),
          layer_count};
}

// Views the addends or their gradients, which hold `max_size` rows for each equal run of sets.
template <class Element>
MatrixView<Element> view_addends(const char* name, py::array array, const EntityMlp& mlp) {
  const Index rows = array.shape(0), table_rows = mlp.table.row_count;
  if (rows > 0 && (table_rows == 0 || table_rows % rows != 0 || rows % mlp.max_size != 0))
    throw_value_error("the row count of {} must divide {} and be a multiple of {}, got {}", name,
                      table_rows, mlp.max_size, rows);
  return view_matrix<Element>(name, array, rows, mlp.parameters.column_count);
}

// Views the members or their gradients, which have at most the layers' width.
template <class Element>
MatrixView<Element> view_members(const char* name, py::array array, const EntityMlp& mlp) {
  return view_matrix<Element>(name, array, mlp.table.row_count,
                              std::min<Index>(array.shape(1), mlp.parameters.column_count));
}

inline void encode_entities(py::array table, const std::vector<Index>& vocabulary_sizes,
                            py::array statistics, float max_z_score, py::array parameters,
                            Index layer_count, py::array addends, py::array pooled,
                            py::array members, OptionalArray activations) {
  const Index set_count = pooled.shape(0), width = parameters.shape(1);
  const EntityMlp mlp = view_entity_mlp(table, vocabulary_sizes, statistics, max_z_score,
                                        parameters, layer_count, set_count);
  const EntityMlpForward pass = {
      mlp, view_addends<const float>("addends", addends, mlp),
      view_matrix<float>("pooled", pooled, set_count, width),
      view_members<float>("members", members, mlp),
      view_optional<float>("activations", activations, layer_count * table.shape(0), width)};
  const py::gil_scoped_release released;
  get_kernel_table().encode_entities(pass);
}

inline void backpropagate_entities(py::array table, const std::vector<Index>& vocabulary_sizes,
                                   py::array statistics, float max_z_score, py::array parameters,
                                   Index layer_count, py::array pooled, py::array activations,
                                   py::array pooled_grads, py::array member_grads,
                                   py::array parameter_grads, py::array addend_grads) {
  const Index set_count = pooled.shape(0), width = parameters.shape(1);
  const EntityMlp mlp = view_entity_mlp(table, vocabulary_sizes, statistics, max_z_score,
                                        parameters, layer_count, set_count);
  const EntityMlpBackward pass = {
      mlp,
      view_matrix<const float>("pooled", pooled, set_count, width),
      view_matrix<const float>("activations", activations, layer_count * table.shape(0), width),
      view_matrix<const float>("pooled_grads", pooled_grads, set_count, width),
      view_members<const float>("member_grads", member_grads, mlp),
      view_matrix<float>("parameter_grads", parameter_grads, parameters.shape(0), width),
      view_addends<float>("addend_grads", addend_grads, mlp)};
  const py::gil_scoped_release released;
  get_kernel_table().backpropagate_entities(pass);
}

inline void bind_entity_mlp(py::module_& module) {
  module.def("encode_entities", &encode_entities);
  module.def("backpropagate_entities", &backpropagate_entities);
}

}  // namespace simyard::kernels
