// The functions of simyard._kernels for the LSTM.
#pragma once

#include "bindings/kernels/arrays.hpp"
#include "kernels/lstm.hpp"

namespace simyard::kernels {

// Validates the arguments that both passes take.
inline LstmSequences view_lstm_sequences(py::array inputs, py::array weight, py::array resets,
                                         py::array initial_state, Index width) {
  const Index step_count = resets.shape(0), sequence_count = resets.shape(1);
  const Index input_size = inputs.shape(1);
  return {view_matrix<const float>("inputs", inputs, step_count * sequence_count, input_size),
          view_matrix<const float>("weight", weight, 4 * width, input_size + width),
          view_matrix<const bool>("resets", resets, step_count, sequence_count),
          view_matrix<const float>("initial_state", initial_state, sequence_count, 2 * width)};
}

inline void scan_lstm(py::array inputs, py::array weight, py::array resets, py::array initial_state,
                      py::array bias, py::array outputs, py::array final_state,
                      OptionalArray activations) {
  const Index rows = inputs.shape(0), width = outputs.shape(1);
  const LstmForward lstm = {
      view_lstm_sequences(inputs, weight, resets, initial_state, width),
      view_matrix<const float>("bias", bias, 1, 4 * width).data,
      view_matrix<float>("outputs", outputs, rows, width),
      view_matrix<float>("final_state", final_state, resets.shape(1), 2 * width),
      view_optional<float>("activations", activations, rows, kLstmActivationCount * width)};
  const py::gil_scoped_release released;
  get_kernel_table().scan_lstm(lstm);
}

inline void backpropagate_lstm(py::array inputs, py::array weight, py::array resets,
                               py::array initial_state, py::array outputs, py::array activations,
                               py::array output_grads, py::array input_grads, py::array weight_grad,
                               py::array bias_grad) {
  const Index rows = inputs.shape(0), input_size = inputs.shape(1), width = outputs.shape(1);
  const LstmBackward lstm = {
      view_lstm_sequences(inputs, weight, resets, initial_state, width),
      view_matrix<const float>("outputs", outputs, rows, width),
      view_matrix<const float>("activations", activations, rows, kLstmActivationCount * width),
      view_matrix<const float>("output_grads", output_grads, rows, width),
      view_matrix<float>("input_grads", input_grads, rows, input_size),
      view_matrix<float>("weight_grad", weight_grad, 4 * width, input_size + width),
      view_matrix<float>("bias_grad", bias_grad, 1, 4 * width).data};
  const py::gil_scoped_release released;
  get_kernel_table().backpropagate_lstm(lstm);
}

inline void bind_lstm(py::module_& module) {
  module.attr("LSTM_ACTIVATION_COUNT") = kLstmActivationCount;
  module.def("scan_lstm", &scan_lstm);
  module.def("backpropagate_lstm", &backpropagate_lstm);
}

}  // namespace simyard::kernels
