// A single-layer LSTM over equally long sequences, with its input projection.
#pragma once

#include "kernels/kernels.hpp"

namespace simyard::kernels {

// For each row: the input gate, the forget gate, the candidate, the output gate, and the cell.
constexpr Index kLstmActivationCount = 5;

// Step t of sequence s has the row t x sequences + s. A state is the output, then the cell.
struct LstmSequences {
  ConstMatrix inputs;             // [rows, input size]
  ConstMatrix weight;             // [4 x width, input size + width]
  MatrixView<const bool> resets;  // [steps, sequences]: zeroes the state before the step
  ConstMatrix initial_state;      // [sequences, 2 x width]
};

struct LstmForward {
  LstmSequences sequences;
  const float* bias;   // [4 x width]
  Matrix outputs;      // [rows, width]
  Matrix final_state;  // [sequences, 2 x width]
  Matrix activations;  // optional [rows, kLstmActivationCount x width]
};

struct LstmBackward {
  LstmSequences sequences;
  ConstMatrix outputs, activations, output_grads;
  Matrix input_grads, weight_grad;
  float* bias_grad;
};

#ifdef SIMD_LEVEL
namespace SIMD_LEVEL {
void scan_lstm(const LstmForward& lstm);
void backpropagate_lstm(const LstmBackward& lstm);
}  // namespace SIMD_LEVEL
#endif

}  // namespace simyard::kernels
