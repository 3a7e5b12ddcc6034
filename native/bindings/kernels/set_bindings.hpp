// The functions of simyard._kernels for the fused layers over sets.
#pragma once

#include <algorithm>
#include <span>

#include "bindings/kernels/arrays.hpp"
#include "kernels/set_layers.hpp"

namespace simyard::kernels {

// Views a vector of `count` indices, each of which must be in [minimum, limit).
inline std::span<const std::int64_t> view_indices(const char* name, py::array array, Index count,
                                                  Index minimum, Index limit) {
  const std::span indices(view_matrix<const std::int64_t>(name, array, 1, count).data, count);
  for (const std::int64_t index : indices) {
    if (index < minimum || index >= limit)
      throw_value_error("{} must be in [{}, {}), got {}", name, minimum, limit, index);
  }
  return indices;
}

// Validates the arguments that both passes of the attention layer take.
inline SetAttention view_attention(py::array set_indices, py::array inputs, py::array parameters,
                                   py::array queries, py::array addend_rows, Index head_count,
                                   float negative_slope) {
  const Index rows = inputs.shape(0), input_size = inputs.shape(1);
  const Index set_count = queries.shape(0), width = queries.shape(1);
  if (head_count < 1 || width % head_count != 0)
    throw_value_error("the head count {} must divide the width {}", head_count, width);
  const auto sets = view_indices("set_indices", set_indices, rows, 0, set_count);
  if (!std::ranges::is_sorted(sets)) throw_value_error("set_indices must be non-decreasing");
  return {sets.data(),
          view_matrix<const float>("inputs", inputs, rows, input_size),
          view_matrix<const float>("parameters", parameters, input_size + 1, width),
          view_matrix<const float>("queries", queries, set_count, width),
          view_indices("addend_rows", addend_rows, addend_rows.shape(0), -1, rows).data(),
          negative_slope};
}

inline void attend_sets(py::array set_indices, py::array inputs, py::array parameters,
                        py::array queries, py::array addend_rows, py::array addends,
                        py::array outputs, py::array embeddings, py::array weights,
                        float negative_slope) {
  const Index rows = inputs.shape(0), head_count = weights.shape(1), width = queries.shape(1);
  const SetAttentionForward pass = {
      view_attention(set_indices, inputs, parameters, queries, addend_rows, head_count,
                     negative_slope),
      view_matrix<const float>("addends", addends, addend_rows.shape(0), width),
      view_matrix<float>("outputs", outputs, queries.shape(0), width),
      view_matrix<float>("embeddings", embeddings, rows, width),
      view_matrix<float>("weights", weights, rows, head_count)};
  const py::gil_scoped_release released;
  get_kernel_table().attend_sets(pass);
}

inline void backpropagate_set_attention(py::array set_indices, py::array inputs,
                                        py::array parameters, py::array queries,
                                        py::array addend_rows, py::array embeddings,
                                        py::array weights, py::array output_grads,
                                        py::array embedding_grads, py::array weight_grads,
                                        py::array parameter_grads, py::array query_grads,
                                        py::array addend_grads, float negative_slope) {
  const Index rows = inputs.shape(0), head_count = weights.shape(1);
  const Index set_count = queries.shape(0), width = queries.shape(1);
  const SetAttentionBackward pass = {
      view_attention(set_indices, inputs, parameters, queries, addend_rows, head_count,
                     negative_slope),
      view_matrix<const float>("embeddings", embeddings, rows, width),
      view_matrix<const float>("weights", weights, rows, head_count),
      view_matrix<const float>("output_grads", output_grads, set_count, width),
      view_matrix<const float>("embedding_grads", embedding_grads, rows, width),
      view_matrix<const float>("weight_grads", weight_grads, rows, head_count),
      view_matrix<float>("parameter_grads", parameter_grads, parameters.shape(0), width),
      view_matrix<float>("query_grads", query_grads, set_count, width),
      view_matrix<float>("addend_grads", addend_grads, addend_rows.shape(0), width)};
  const py::gil_scoped_release released;
  get_kernel_table().backpropagate_set_attention(pass);
}

using DecoderInputs = std::array<py::array, kSetDecoderInputCount>;

// Validates the arguments that both passes of the decoder take.
inline SetDecoder view_decoder(py::array set_indices, const DecoderInputs& inputs,
                               py::array parameters, Index set_count, Index hidden_layer_count,
                               float negative_slope) {
  if (hidden_layer_count < 1)
    throw_value_error("hidden_layer_count must be at least 1, got {}", hidden_layer_count);
  const Index rows = set_indices.shape(0), width = parameters.shape(1);
  std::array<ConstMatrix, kSetDecoderInputCount> matrices;
  Index parameter_rows = (hidden_layer_count - 1) * (width + 1) + 1;
  for (int input = 0; input < kSetDecoderInputCount; ++input) {
    const Index input_size = inputs[input].shape(1);
    matrices[input] = view_matrix<const float>("inputs", inputs[input], rows, input_size);
    parameter_rows += input_size;
  }
  return {view_indices("set_indices", set_indices, rows, 0, set_count).data(), matrices,
          view_matrix<const float>("parameters", parameters, parameter_rows, width),
          hidden_layer_count, negative_slope};
}

inline void decode_sets(py::array set_indices, const DecoderInputs& inputs, py::array parameters,
                        py::array set_biases, py::array outputs, OptionalArray activations,
                        Index hidden_layer_count, float negative_slope) {
  const Index rows = set_indices.shape(0), width = parameters.shape(1);
  const Index set_count = set_biases.shape(0);
  const SetDecoderForward pass = {
      view_decoder(set_indices, inputs, parameters, set_count, hidden_layer_count, negative_slope),
      view_matrix<const float>("set_biases", set_biases, set_count, width),
      view_matrix<float>("outputs", outputs, 1, rows).data,
      view_optional<float>("activations", activations, hidden_layer_count * rows, width)};
  const py::gil_scoped_release released;
  get_kernel_table().decode_sets(pass);
}

inline void backpropagate_set_decoder(
    py::array set_indices, const DecoderInputs& inputs, py::array parameters, py::array activations,
    py::array output_grads, const std::array<OptionalArray, kSetDecoderInputCount>& input_grads,
    py::array parameter_grads, py::array set_bias_grads, Index hidden_layer_count,
    float negative_slope) {
  const Index rows = set_indices.shape(0), width = parameters.shape(1);
  const Index set_count = set_bias_grads.shape(0);
  SetDecoderBackward pass = {
      view_decoder(set_indices, inputs, parameters, set_count, hidden_layer_count, negative_slope),
      view_matrix<const float>("activations", activations, hidden_layer_count * rows, width),
      view_matrix<const float>("output_grads", output_grads, 1, rows).data,
      {},
      view_matrix<float>("parameter_grads", parameter_grads, parameters.shape(0), width),
      view_matrix<float>("set_bias_grads", set_bias_grads, set_count, width)};
  for (int input = 0; input < kSetDecoderInputCount; ++input)
    pass.input_grads[input] =
        view_optional<float>("input_grads", input_grads[input], rows, inputs[input].shape(1));
  const py::gil_scoped_release released;
  get_kernel_table().backpropagate_set_decoder(pass);
}

inline void bind_set_layers(py::module_& module) {
  module.def("attend_sets", &attend_sets);
  module.def("backpropagate_set_attention", &backpropagate_set_attention);
  module.def("decode_sets", &decode_sets);
  module.def("backpropagate_set_decoder", &backpropagate_set_decoder);
}

}  // namespace simyard::kernels
