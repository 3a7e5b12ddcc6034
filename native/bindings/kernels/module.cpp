// The module simyard._kernels, which only policies and their training need.
// src/simyard/_kernels.pyi is its type stub. Every function validates its arrays, and then runs
// without the GIL.
#include <algorithm>
#include <atomic>
#include <string>
#include <vector>

#include "bindings/kernels/adam_bindings.hpp"
#include "bindings/kernels/arrays.hpp"
#include "bindings/kernels/entity_bindings.hpp"
#include "bindings/kernels/lstm_bindings.hpp"
#include "bindings/kernels/set_bindings.hpp"
#include "bindings/kernels/window_mlp_bindings.hpp"

namespace simyard::kernels {
namespace {

struct SimdLevel {
  std::string name;
  const KernelTable* kernel_table;
};

// Returns the levels that this processor supports, slowest first.
std::vector<SimdLevel> detect_simd_levels() {
  std::vector<SimdLevel> levels = {{"baseline", &baseline::kKernelTable}};
#ifdef SIMYARD_X86_KERNELS
  __builtin_cpu_init();
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
    levels.push_back({"avx2", &avx2::kKernelTable});
  if (__builtin_cpu_supports("avx512f")) levels.push_back({"avx512", &avx512::kKernelTable});
#endif
  return levels;
}

std::atomic<const KernelTable*> kernel_table = detect_simd_levels().back().kernel_table;

std::vector<std::string> get_simd_levels() {
  std::vector<std::string> names;
  for (const SimdLevel& level : detect_simd_levels()) names.push_back(level.name);
  return names;
}

void set_simd_level(const std::string& name) {
  const std::vector<SimdLevel> levels = detect_simd_levels();
  const auto level = std::ranges::find(levels, name, &SimdLevel::name);
  if (level == levels.end())
    throw_value_error("SIMD level {!r} is not one of {}", name, get_simd_levels());
  kernel_table = level->kernel_table;
}

void compute_product(py::array left, py::array right, bool is_right_transposed, float scale,
                     OptionalArray addend, float addend_scale, float negative_slope,
                     py::array output) {
  const Index rows = left.shape(0), depth = left.shape(1), columns = output.shape(1);
  const Product product = {
      view_matrix<const float>("left", left, rows, depth),
      is_right_transposed ? view_matrix<const float>("right", right, columns, depth)
                          : view_matrix<const float>("right", right, depth, columns),
      is_right_transposed,
      scale,
      {view_optional<const float>("addend", addend, rows, columns), addend_scale, negative_slope},
      view_matrix<float>("output", output, rows, columns)};
  const py::gil_scoped_release released;
  get_kernel_table().compute_product(product);
}

void backpropagate_linear(py::array inputs, py::array weight, py::array output_grads,
                          OptionalArray outputs, float negative_slope, bool has_relu_inputs,
                          OptionalArray input_grads, py::array weight_grad, py::array bias_grad) {
  const Index rows = inputs.shape(0), output_size = weight.shape(0), input_size = weight.shape(1);
  const LinearBackward layer = {
      view_matrix<const float>("inputs", inputs, rows, input_size),
      view_matrix<const float>("weight", weight, output_size, input_size),
      view_matrix<const float>("output_grads", output_grads, rows, output_size),
      view_optional<const float>("outputs", outputs, rows, output_size),
      negative_slope,
      has_relu_inputs,
      view_optional<float>("input_grads", input_grads, rows, input_size),
      view_matrix<float>("weight_grad", weight_grad, output_size, input_size),
      view_matrix<float>("bias_grad", bias_grad, 1, output_size).data};
  const py::gil_scoped_release released;
  get_kernel_table().backpropagate_linear(layer);
}

// The arguments that both passes of a GRU take, for all directions. A matrix with a row for each
// input row or sequence holds the directions side by side, and a weight matrix stacks them.
class GruLayout {
 public:
  GruLayout(py::array weights, py::array row_indices, OptionalArray initial_state,
            OptionalArray resets, py::array states)
      : row_count(states.shape(0)),
        sequence_count(row_indices.shape(1)),
        width(weights.shape(1)),
        direction_count(weights.shape(0) / std::max<Index>(3 * width, 1)) {
    const Index step_count = row_indices.shape(0);
    sequences_ = {
        view_matrix<const std::int64_t>("row_indices", row_indices, step_count, sequence_count),
        view_optional<const bool>("resets", resets, step_count, sequence_count), false,
        view_matrix<const float>("weights", weights, direction_count * 3 * width, width),
        view_optional<const float>("initial_state", initial_state, sequence_count,
                                   direction_count * width)};
    mark_present_rows();
  }

  // Views a matrix with `gate_count` x width columns for each direction.
  template <class Element>
  MatrixView<Element> view_rows(const char* name, const OptionalArray& array,
                                Index gate_count) const {
    return view_optional<Element>(name, array, row_count, direction_count * gate_count * width);
  }

  template <class Element>
  MatrixView<Element> select_direction(MatrixView<Element> matrix, Index direction) const {
    const Index column_count = matrix.column_count / direction_count;
    return matrix.slice_columns(direction * column_count, column_count);
  }

  GruSequences get_sequences(Index direction) const {
    return {sequences_.row_indices, sequences_.resets, direction > 0,
            sequences_.weight.slice_rows(direction * 3 * width, 3 * width),
            select_direction(sequences_.initial_state, direction)};
  }

  void zero_absent_rows(Matrix matrix) const {
    for (Index row = 0; matrix && row < row_count; ++row) {
      if (!is_row_present_[row]) std::fill_n(matrix[row], matrix.column_count, 0.0f);
    }
  }

  const Index row_count, sequence_count, width, direction_count;

 private:
  void mark_present_rows() {
    is_row_present_.resize(row_count);
    for (Index step = 0; step < sequences_.row_indices.row_count; ++step) {
      for (Index sequence = 0; sequence < sequence_count; ++sequence) {
        const Index row = sequences_.row_indices[step][sequence];
        if (row < 0) continue;
        if (row >= row_count || is_row_present_[row])
          throw_value_error("row_indices must be distinct and below {}, got {}", row_count, row);
        is_row_present_[row] = true;
      }
    }
  }

  GruSequences sequences_;
  std::vector<char> is_row_present_;
};

void scan_gru(py::array input_gates, py::array weights, py::array biases, py::array row_indices,
              OptionalArray initial_state, OptionalArray resets, py::array states,
              py::array final_state, OptionalArray activations) {
  const GruLayout layout(weights, row_indices, initial_state, resets, states);
  const auto bias_rows =
      view_matrix<const float>("biases", biases, layout.direction_count, 3 * layout.width);
  const auto gate_rows = layout.view_rows<const float>("input_gates", input_gates, 3);
  const auto state_rows = layout.view_rows<float>("states", states, 1);
  const auto final_rows = view_matrix<float>("final_state", final_state, layout.sequence_count,
                                             state_rows.column_count);
  const auto activation_rows =
      layout.view_rows<float>("activations", activations, kGruActivationCount);
  const py::gil_scoped_release released;
  layout.zero_absent_rows(state_rows);
  layout.zero_absent_rows(activation_rows);
  for (Index direction = 0; direction < layout.direction_count; ++direction) {
    const auto select = [&](auto matrix) { return layout.select_direction(matrix, direction); };
    get_kernel_table().scan_gru({layout.get_sequences(direction), bias_rows[direction],
                                 select(gate_rows), select(state_rows), select(final_rows),
                                 select(activation_rows)});
  }
}

void backpropagate_gru(py::array state_grads, py::array weights, py::array row_indices,
                       OptionalArray initial_state, OptionalArray resets, py::array states,
                       py::array activations, py::array input_gate_grads, py::array weight_grads,
                       py::array bias_grads) {
  const GruLayout layout(weights, row_indices, initial_state, resets, states);
  const Index gate_width = 3 * layout.width;
  const auto state_grad_rows = layout.view_rows<const float>("state_grads", state_grads, 1);
  const auto state_rows = layout.view_rows<const float>("states", states, 1);
  const auto activation_rows =
      layout.view_rows<const float>("activations", activations, kGruActivationCount);
  const auto gate_grad_rows = layout.view_rows<float>("input_gate_grads", input_gate_grads, 3);
  const auto weight_grad_rows = view_matrix<float>(
      "weight_grads", weight_grads, layout.direction_count * gate_width, layout.width);
  const auto bias_grad_rows =
      view_matrix<float>("bias_grads", bias_grads, layout.direction_count, gate_width);
  const py::gil_scoped_release released;
  layout.zero_absent_rows(gate_grad_rows);
  for (Index direction = 0; direction < layout.direction_count; ++direction) {
    const auto select = [&](auto matrix) { return layout.select_direction(matrix, direction); };
    get_kernel_table().backpropagate_gru(
        {layout.get_sequences(direction), select(state_rows), select(activation_rows),
         select(state_grad_rows), select(gate_grad_rows),
         weight_grad_rows.slice_rows(direction * gate_width, gate_width),
         bias_grad_rows[direction]});
  }
}

}  // namespace

const KernelTable& get_kernel_table() { return *kernel_table; }

PYBIND11_MODULE(_kernels, module) {
  module.attr("GRU_ACTIVATION_COUNT") = kGruActivationCount;
  module.def("get_simd_levels", &get_simd_levels);
  module.def("set_simd_level", &set_simd_level);
  module.def("compute_product", &compute_product);
  module.def("backpropagate_linear", &backpropagate_linear);
  module.def("scan_gru", &scan_gru);
  module.def("backpropagate_gru", &backpropagate_gru);
  bind_set_layers(module);
  bind_window_mlp(module);
  bind_lstm(module);
  bind_entity_mlp(module);
  bind_adam(module);
}

}  // namespace simyard::kernels
