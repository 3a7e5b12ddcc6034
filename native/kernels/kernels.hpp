// The interface of the neural network kernels. The sources of this directory are compiled once for
// each SIMD level, into a namespace of that name. They use fused multiply-adds, so results differ
// between levels by rounding. At one level, a row's outputs do not depend on the other rows.
#pragma once

#include <cstddef>
#include <cstdint>

namespace simyard::kernels {

using Index = std::ptrdiff_t;

// A view of a matrix whose rows are contiguous. An optional matrix is absent if `data` is null.
template <class Element>
struct MatrixView {
  Element* operator[](Index row) const { return data + row * stride; }
  explicit operator bool() const { return data != nullptr; }
  operator MatrixView<const Element>() const { return {data, row_count, column_count, stride}; }

  MatrixView slice_rows(Index first, Index count) const {
    return {data ? data + first * stride : nullptr, count, column_count, stride};
  }
  MatrixView slice_columns(Index first, Index count) const {
    return {data ? data + first : nullptr, row_count, count, stride};
  }

  Element* data = nullptr;
  Index row_count = 0, column_count = 0;
  Index stride = 0;  // in elements; 0 repeats one row
};

using Matrix = MatrixView<float>;
using ConstMatrix = MatrixView<const float>;

// Turns a product into leaky_relu(product + addend_scale * addend).
struct Epilogue {
  ConstMatrix addend = {};  // optional
  float addend_scale = 1;
  float negative_slope = 1;  // 1 is the identity, and 0 is a ReLU
};

// output = epilogue(scale * left @ right), where `right` is optionally stored transposed.
struct Product {
  ConstMatrix left, right;
  bool is_right_transposed;
  float scale;
  Epilogue epilogue;
  Matrix output;
};

// The backward pass of outputs = leaky_relu(inputs @ weight.T + bias).
struct LinearBackward {
  ConstMatrix inputs, weight, output_grads;
  ConstMatrix outputs;  // absent if the layer has no activation
  float negative_slope;
  bool has_relu_inputs;  // allows any finite gradient for an input that is 0
  Matrix input_grads;    // optional
  Matrix weight_grad;
  float* bias_grad;
};

// One direction of a GRU over sequences with gaps. Gates are in torch's order: reset, update,
// candidate.
struct GruSequences {
  // [steps, sequences]: each step's row, or a negative value if the step is absent.
  MatrixView<const std::int64_t> row_indices;
  MatrixView<const bool> resets;  // optional [steps, sequences]: zeroes the state before the step
  bool is_reversed;
  ConstMatrix weight;         // [3 x width, width]
  ConstMatrix initial_state;  // optional [sequences, width]
};

// For each row: the reset gate, the update gate, the candidate, and its hidden projection.
constexpr Index kGruActivationCount = 4;

// Rows that `row_indices` omits are not written, in either pass.
struct GruForward {
  GruSequences sequences;
  const float* bias;        // [3 x width]
  ConstMatrix input_gates;  // [rows, 3 x width]
  Matrix states;            // [rows, width]
  Matrix final_state;       // [sequences, width]
  Matrix activations;       // optional [rows, kGruActivationCount x width]
};

struct GruBackward {
  GruSequences sequences;
  ConstMatrix states, activations, state_grads;
  Matrix input_gate_grads, weight_grad;
  float* bias_grad;
};

// set_layers.hpp defines these.
struct SetAttentionForward;
struct SetAttentionBackward;
struct SetDecoderForward;
struct SetDecoderBackward;

// window_mlp.hpp defines these.
struct WindowMlpForward;
struct WindowMlpBackward;

// adam.hpp, lstm.hpp and entity_mlp.hpp define these.
struct AdamUpdate;
struct LstmForward;
struct LstmBackward;
struct EntityMlpForward;
struct EntityMlpBackward;

struct KernelTable {
  void (*compute_product)(const Product&);
  void (*backpropagate_linear)(const LinearBackward&);
  void (*scan_gru)(const GruForward&);
  void (*backpropagate_gru)(const GruBackward&);
  void (*attend_sets)(const SetAttentionForward&);
  void (*backpropagate_set_attention)(const SetAttentionBackward&);
  void (*decode_sets)(const SetDecoderForward&);
  void (*backpropagate_set_decoder)(const SetDecoderBackward&);
  void (*apply_window_mlp)(const WindowMlpForward&);
  void (*backpropagate_window_mlp)(const WindowMlpBackward&);
  void (*scan_lstm)(const LstmForward&);
  void (*backpropagate_lstm)(const LstmBackward&);
  void (*encode_entities)(const EntityMlpForward&);
  void (*backpropagate_entities)(const EntityMlpBackward&);
  void (*apply_adam)(const AdamUpdate&);
  double (*sum_squares)(const float*, Index);
};

namespace baseline {
extern const KernelTable kKernelTable;
}
namespace avx2 {
extern const KernelTable kKernelTable;
}
namespace avx512 {
extern const KernelTable kKernelTable;
}

}  // namespace simyard::kernels
