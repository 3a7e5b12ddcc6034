// The arguments of a fused MLP whose inputs are a square binary window, scalars and embeddings.
//
// The first layer computes weight @ [window, scalars] + bias + the sum of the indexed embeddings.
// A window is the 2D prefix sum of its mixed differences, which are nonzero only at the corners of
// its regions. So its product is a sum of rows of the weight's summed-area table, one per corner.
#pragma once

#include <span>

#include "kernels/kernels.hpp"

namespace simyard::kernels {

// A linear layer's parameters, or their gradients.
template <class Element>
struct LayerParameters {
  MatrixView<Element> weight;  // [output size, input size]
  Element* bias;
};

// All layers but the last have the embeddings' width.
struct WindowMlp {
  MatrixView<const std::uint8_t> windows;  // [rows, side x side], each 0 or 1
  Index side;
  ConstMatrix scalars;  // [rows, any count]
  MatrixView<const std::int32_t> embedding_indices;
  ConstMatrix embeddings;
  std::span<const LayerParameters<const float>> layers;
  float negative_slope;         // of the leaky ReLU after each layer but the last
  float output_negative_slope;  // of the one after the last layer; 1 is the identity
};

struct WindowMlpForward {
  WindowMlp mlp;
  Matrix outputs;
  Matrix activations;  // optional [(layers - 1) x rows, width]
};

struct WindowMlpBackward {
  WindowMlp mlp;
  ConstMatrix outputs, activations, output_grads;
  Matrix embedding_grads;
  std::span<const LayerParameters<float>> layer_grads;
};

}  // namespace simyard::kernels
