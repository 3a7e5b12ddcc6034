// The arguments of the fused layers over sets. A set's members are consecutive rows.
// In a parameter matrix, each row is one input's weights or a bias, with a column for each unit.
#pragma once

#include <array>

#include "kernels/kernels.hpp"

namespace simyard::kernels {

// embeddings = leaky_relu(inputs @ weight + bias + addends), followed by multi-head attention with
// one query per set. Each head uses its slice of an embedding as both key and value.
struct SetAttention {
  const std::int64_t* set_indices;  // [rows], in non-decreasing order
  ConstMatrix inputs;               // [rows, input size]
  ConstMatrix parameters;           // [input size + 1, width]: the weight, then the bias
  ConstMatrix queries;              // [sets, width], already scaled
  const std::int64_t* addend_rows;  // [addends]: the row that each is added to, or negative if none
  float negative_slope;
};

struct SetAttentionForward {
  SetAttention layer;
  ConstMatrix addends;  // [addends, width]
  Matrix outputs;       // [sets, width]; zero for an empty set
  Matrix embeddings;    // [rows, width]
  Matrix weights;       // [rows, heads]
};

struct SetAttentionBackward {
  SetAttention layer;
  ConstMatrix embeddings, weights;
  ConstMatrix output_grads, embedding_grads, weight_grads;
  Matrix parameter_grads, query_grads, addend_grads;
};

constexpr int kSetDecoderInputCount = 3;

// An MLP with one output per row. Its first layer takes the concatenated `inputs`, and has a bias
// for each set. All layers but the last have the same width and a leaky ReLU.
struct SetDecoder {
  const std::int64_t* set_indices;                        // [rows]
  std::array<ConstMatrix, kSetDecoderInputCount> inputs;  // each [rows, any size]
  // The first layer's weight, each further hidden layer's weight and bias, and a last row that
  // holds the output layer's weight.
  ConstMatrix parameters;
  Index hidden_layer_count;
  float negative_slope;
};

struct SetDecoderForward {
  SetDecoder decoder;
  ConstMatrix set_biases;  // [sets, width]
  float* outputs;          // [rows]
  Matrix activations;      // optional [hidden layers x rows, width]
};

struct SetDecoderBackward {
  SetDecoder decoder;
  ConstMatrix activations;
  const float* output_grads;
  std::array<Matrix, kSetDecoderInputCount> input_grads;  // each is optional
  Matrix parameter_grads, set_bias_grads;
};

}  // namespace simyard::kernels
