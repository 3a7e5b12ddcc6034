#include "kernels/lstm.hpp"

#include "kernels/matmul.hpp"
#include "kernels/sigmoid.hpp"

namespace simyard::kernels::SIMD_LEVEL {
namespace {

// This many sequences run through all their steps together, so their states stay in the cache.
constexpr Index kSequenceBlockSize = 4 * kRowBlockSize;

// One step of a block of sequences.
struct BlockStep {
  BlockStep(const LstmSequences& sequences, Index step, Index first_sequence)
      : sequences(sequences),
        step(step),
        first_sequence(first_sequence),
        first_row(step * sequences.resets.column_count + first_sequence),
        row_count(std::min(kSequenceBlockSize, sequences.resets.column_count - first_sequence)) {}

  bool is_reset(Index row) const { return sequences.resets[step][first_sequence + row]; }

  // Returns the rows of `matrix` for the previous step, or `initial_rows` before the first step.
  ConstMatrix select_previous_rows(ConstMatrix matrix, ConstMatrix initial_rows) const {
    return step > 0 ? matrix.slice_rows(first_row - sequences.resets.column_count, row_count)
                    : initial_rows.slice_rows(first_sequence, row_count);
  }

  // Writes each row's input, followed by its previous output, to `operands`.
  ConstMatrix gather_operands(ConstMatrix outputs, Matrix operands) const {
    const Index input_size = sequences.inputs.column_count, width = outputs.column_count;
    const ConstMatrix previous_outputs = select_previous_rows(outputs, sequences.initial_state);
    for (Index row = 0; row < row_count; ++row) {
      std::copy_n(sequences.inputs[first_row + row], input_size, operands[row]);
      if (is_reset(row)) {
        std::fill_n(operands[row] + input_size, width, 0.0f);
      } else {
        std::copy_n(previous_outputs[row], width, operands[row] + input_size);
      }
    }
    return operands.slice_rows(0, row_count);
  }

  const LstmSequences& sequences;
  const Index step, first_sequence, first_row, row_count;
};

// Writes tanh(x) = 2 sigmoid(2 x) - 1 of each of `sources` to `targets`, which may be the same.
void compute_tanh(const float* sources, Index count, float* targets) {
  for (Index i = 0; i < count; ++i) targets[i] = compute_sigmoid_exponent(2 * sources[i]);
  for (Index i = 0; i < count; ++i) targets[i] = 2 * compute_sigmoid_from_exponent(targets[i]) - 1;
}

void apply_sigmoid(float* values, Index count) {
  for (Index i = 0; i < count; ++i) values[i] = compute_sigmoid_exponent(values[i]);
  for (Index i = 0; i < count; ++i) values[i] = compute_sigmoid_from_exponent(values[i]);
}

// Replaces the gates' preactivations with the row's activations, and updates `cell`.
void apply_gates(Index width, float* __restrict activations, float* __restrict cell,
                 float* __restrict output) {
  apply_sigmoid(activations, 2 * width);
  compute_tanh(activations + 2 * width, width, activations + 2 * width);
  apply_sigmoid(activations + 3 * width, width);
#pragma GCC ivdep
  for (Index i = 0; i < width; ++i) {
    cell[i] = activations[width + i] * cell[i] + activations[i] * activations[2 * width + i];
    activations[4 * width + i] = cell[i];
  }
  compute_tanh(cell, width, output);
  for (Index i = 0; i < width; ++i) output[i] *= activations[3 * width + i];
}

// `cell_grad` enters as the next step's gradient for this cell, and leaves as the previous cell's.
void backpropagate_gates(Index width, const float* __restrict activations,
                         const float* __restrict previous_cell, const float* __restrict output_grad,
                         const float* __restrict recurrent_grad, float* __restrict cell_grad,
                         float* __restrict gate_grads) {
  compute_tanh(activations + 4 * width, width, gate_grads);  // The loop overwrites it after use.
#pragma GCC ivdep
  for (Index i = 0; i < width; ++i) {
    const float input_gate = activations[i], forget_gate = activations[width + i],
                candidate = activations[2 * width + i], output_gate = activations[3 * width + i],
                cell_tanh = gate_grads[i];
    const float total_output_grad = output_grad[i] + recurrent_grad[i];
    const float total_cell_grad =
        cell_grad[i] + total_output_grad * output_gate * (1 - cell_tanh * cell_tanh);
    gate_grads[i] = total_cell_grad * candidate * input_gate * (1 - input_gate);
    gate_grads[width + i] = total_cell_grad * previous_cell[i] * forget_gate * (1 - forget_gate);
    gate_grads[2 * width + i] = total_cell_grad * input_gate * (1 - candidate * candidate);
    gate_grads[3 * width + i] = total_output_grad * cell_tanh * output_gate * (1 - output_gate);
    cell_grad[i] = total_cell_grad * forget_gate;
  }
}

}  // namespace

void scan_lstm(const LstmForward& lstm) {
  const LstmSequences& sequences = lstm.sequences;
  const Index width = lstm.outputs.column_count, operand_size = sequences.weight.column_count;
  const Index sequence_count = sequences.resets.column_count;
  PackedMatrix weight(operand_size, 4 * width);
  weight.pack_transposed(sequences.weight);
  const ScratchMatrix operands(kSequenceBlockSize, operand_size);
  const ScratchMatrix unsaved_activations(kSequenceBlockSize, kLstmActivationCount * width);
  for (Index sequence = 0; sequence < sequence_count; ++sequence)
    std::copy_n(sequences.initial_state[sequence], 2 * width, lstm.final_state[sequence]);

  for (Index first = 0; first < sequence_count; first += kSequenceBlockSize) {
    for (Index step = 0; step < sequences.resets.row_count; ++step) {
      const BlockStep block(sequences, step, first);
      const Matrix activations = lstm.activations
                                     ? lstm.activations.slice_rows(block.first_row, block.row_count)
                                     : unsaved_activations.slice_rows(0, block.row_count);
      multiply_packed(block.gather_operands(lstm.outputs, operands), weight,
                      {.addend = {lstm.bias, block.row_count, 4 * width, 0}},
                      activations.slice_columns(0, 4 * width));
      for (Index row = 0; row < block.row_count; ++row) {
        float* state = lstm.final_state[first + row];
        if (block.is_reset(row)) std::fill_n(state + width, width, 0.0f);
        apply_gates(width, activations[row], state + width, state);
        std::copy_n(state, width, lstm.outputs[block.first_row + row]);
      }
    }
  }
}

void backpropagate_lstm(const LstmBackward& lstm) {
  const LstmSequences& sequences = lstm.sequences;
  const Index width = lstm.outputs.column_count, input_size = sequences.inputs.column_count;
  PackedMatrix weight(4 * width, input_size + width);
  weight.pack_rows(sequences.weight);
  PackedMatrix packed_operands(kSequenceBlockSize, input_size + width);
  const ScratchMatrix operands(kSequenceBlockSize, input_size + width);
  const ScratchMatrix operand_grads(kSequenceBlockSize, input_size + width);
  const ScratchMatrix gate_grads(kSequenceBlockSize, 4 * width);
  const ScratchMatrix cell_grads(kSequenceBlockSize, width), zero_cell(1, width);
  const ConstMatrix cells = lstm.activations.slice_columns(4 * width, width);
  const ConstMatrix initial_cells = sequences.initial_state.slice_columns(width, width);
  fill_zeros(zero_cell);
  fill_zeros(lstm.weight_grad);
  std::fill_n(lstm.bias_grad, 4 * width, 0.0f);

  for (Index first = 0; first < sequences.resets.column_count; first += kSequenceBlockSize) {
    fill_zeros(operand_grads);
    fill_zeros(cell_grads);
    for (Index step = sequences.resets.row_count; step-- > 0;) {
      const BlockStep block(sequences, step, first);
      const ConstMatrix previous_cells = block.select_previous_rows(cells, initial_cells);
      for (Index row = 0; row < block.row_count; ++row) {
        backpropagate_gates(width, lstm.activations[block.first_row + row],
                            block.is_reset(row) ? zero_cell.data : previous_cells[row],
                            lstm.output_grads[block.first_row + row],
                            operand_grads[row] + input_size, cell_grads[row], gate_grads[row]);
      }
      const ConstMatrix grads = gate_grads.slice_rows(0, block.row_count);
      multiply_packed(grads, weight, {}, operand_grads);
      for (Index row = 0; row < block.row_count; ++row) {
        std::copy_n(operand_grads[row], input_size, lstm.input_grads[block.first_row + row]);
        if (!block.is_reset(row)) continue;
        std::fill_n(operand_grads[row] + input_size, width, 0.0f);
        std::fill_n(cell_grads[row], width, 0.0f);
      }
      packed_operands.pack_rows(block.gather_operands(lstm.outputs, operands));
      add_transposed_product(grads, packed_operands, lstm.weight_grad);
      add_column_sums(grads, lstm.bias_grad);
    }
  }
}

}  // namespace simyard::kernels::SIMD_LEVEL
