// The functions of simyard._kernels for the fused window MLP.
#pragma once

#include <cmath>
#include <vector>

#include "bindings/kernels/arrays.hpp"
#include "kernels/window_mlp.hpp"

namespace simyard::kernels {

// The embeddings, and then each layer's weight and bias; or the gradients of all those.
using WindowMlpArrays = std::vector<py::array>;

// Views the layers of `arrays`, for the given sizes of the first one's input and last one's output.
template <class Element>
std::vector<LayerParameters<Element>> view_layers(const WindowMlpArrays& arrays, Index input_size,
                                                  Index output_size) {
  if (arrays.size() < 3 || arrays.size() % 2 == 0)
    throw_value_error("expected embeddings and pairs of weight and bias, got {} arrays",
                      arrays.size());
  const Index width = arrays[0].shape(1);
  std::vector<LayerParameters<Element>> layers;
  for (std::size_t i = 1; i < arrays.size(); i += 2) {
    const Index rows = i > 1 && i + 2 == arrays.size() ? output_size : width;
    layers.push_back({view_matrix<Element>("weight", arrays[i], rows, i == 1 ? input_size : width),
                      view_matrix<Element>("bias", arrays[i + 1], 1, rows).data});
  }
  return layers;
}

// Validates the arguments that both passes take.
struct WindowMlpView {
  WindowMlpView(py::array windows, py::array scalars, py::array embedding_indices,
                const WindowMlpArrays& parameters, float negative_slope,
                float output_negative_slope)
      : row_count(windows.shape(0)),
        input_size(windows.shape(1) + scalars.shape(1)),
        width(parameters.at(0).shape(1)),
        output_size(parameters.back().shape(0)),
        layers(view_layers<const float>(parameters, input_size, output_size)),
        activation_row_count((std::ssize(layers) - 1) * row_count),
        mlp{view_matrix<const std::uint8_t>("windows", windows, row_count, windows.shape(1)),
            std::lround(std::sqrt(windows.shape(1))),
            view_matrix<const float>("scalars", scalars, row_count, scalars.shape(1)),
            view_matrix<const std::int32_t>("embedding_indices", embedding_indices, row_count,
                                            embedding_indices.shape(1)),
            view_matrix<const float>("embeddings", parameters[0], parameters[0].shape(0), width),
            layers,
            negative_slope,
            output_negative_slope} {
    if (mlp.side == 0 || mlp.side * mlp.side != windows.shape(1))
      throw_value_error("a window's size must be a positive square, got {}", windows.shape(1));
    const Index limit = mlp.embeddings.row_count;
    for (Index row = 0; row < row_count; ++row) {
      for (const std::int32_t index :
           std::span(mlp.embedding_indices[row], mlp.embedding_indices.column_count)) {
        if (index < 0 || index >= limit)
          throw_value_error("embedding_indices must be in [0, {}), got {}", limit, index);
      }
    }
  }

  const Index row_count, input_size, width, output_size;
  const std::vector<LayerParameters<const float>> layers;
  const Index activation_row_count;
  const WindowMlp mlp;
};

inline void apply_window_mlp(py::array windows, py::array scalars, py::array embedding_indices,
                             const WindowMlpArrays& parameters, float negative_slope,
                             float output_negative_slope, py::array outputs,
                             OptionalArray activations) {
  const WindowMlpView view(windows, scalars, embedding_indices, parameters, negative_slope,
                           output_negative_slope);
  const WindowMlpForward pass = {
      view.mlp, view_matrix<float>("outputs", outputs, view.row_count, view.output_size),
      view_optional<float>("activations", activations, view.activation_row_count, view.width)};
  const py::gil_scoped_release released;
  get_kernel_table().apply_window_mlp(pass);
}

inline void backpropagate_window_mlp(py::array windows, py::array scalars,
                                     py::array embedding_indices, const WindowMlpArrays& parameters,
                                     float negative_slope, float output_negative_slope,
                                     py::array outputs, py::array activations,
                                     py::array output_grads, const WindowMlpArrays& grads) {
  const WindowMlpView view(windows, scalars, embedding_indices, parameters, negative_slope,
                           output_negative_slope);
  if (grads.size() != parameters.size())
    throw_value_error("expected {} gradients, got {}", parameters.size(), grads.size());
  const auto embedding_grads =
      view_matrix<float>("embedding_grads", grads[0], view.mlp.embeddings.row_count, view.width);
  const auto layer_grads = view_layers<float>(grads, view.input_size, view.output_size);
  const WindowMlpBackward pass = {
      view.mlp,
      view_matrix<const float>("outputs", outputs, view.row_count, view.output_size),
      view_matrix<const float>("activations", activations, view.activation_row_count, view.width),
      view_matrix<const float>("output_grads", output_grads, view.row_count, view.output_size),
      embedding_grads,
      layer_grads};
  const py::gil_scoped_release released;
  get_kernel_table().backpropagate_window_mlp(pass);
}

inline void bind_window_mlp(py::module_& module) {
  module.def("apply_window_mlp", &apply_window_mlp);
  module.def("backpropagate_window_mlp", &backpropagate_window_mlp);
}

}  // namespace simyard::kernels
