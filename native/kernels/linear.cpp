#include "kernels/linear.hpp"

#include <optional>

#include "kernels/sparse_matmul.hpp"

namespace simyard::kernels::SIMD_LEVEL {
namespace {

// All gradients of a chunk of rows are computed together, so that the rows are loaded only once.
constexpr Index kDenseChunkSize = 8 * kRowBlockSize;
constexpr Index kSparseChunkSize = 4 * kRowBlockSize;  // keeps a wide panel in the L1 cache
constexpr float kSampledProductCost = 1.2f;            // relative to a sparse product's

// Selects the operand whose zeros a gradient's product skips.
enum class SparseOperand { kNone, kGrads, kInputs };

SparseOperand select_cheapest(float sparse_grads_cost, float sparse_inputs_cost) {
  if (std::min(sparse_grads_cost, sparse_inputs_cost) >= 1) return SparseOperand::kNone;
  return sparse_grads_cost < sparse_inputs_cost ? SparseOperand::kGrads : SparseOperand::kInputs;
}

void backpropagate_relu(ConstMatrix output_grads, ConstMatrix outputs, float negative_slope,
                        Matrix grads) {
  for (Index row = 0; row < outputs.row_count; ++row) {
    const float* __restrict output_grad = output_grads[row], * __restrict output = outputs[row];
    float* __restrict grad = grads[row];
    for (Index i = 0; i < outputs.column_count; ++i)
      grad[i] = output_grad[i] * (output[i] > 0 ? 1 : negative_slope);
  }
}

// Consecutive rows of a backward pass.
struct Chunk {
  ConstMatrix inputs, grads;            // `grads` are those of the preactivations.
  const WidePanelMatrix& packed_grads;  // valid if either product has sparse inputs
};

// Computes grads @ weight.
class InputGradient {
 public:
  InputGradient(ConstMatrix weight, SparseOperand sparse_operand, Index chunk_size)
      : sparse_operand_(sparse_operand) {
    const Index output_size = weight.row_count, input_size = weight.column_count;
    switch (sparse_operand) {
      case SparseOperand::kNone:
        packed_weight_.emplace(output_size, input_size).pack_rows(weight);
        break;
      case SparseOperand::kGrads:
        wide_weight_.emplace(output_size, input_size).pack_rows(weight);
        nonzeros_.emplace(chunk_size, output_size);
        break;
      case SparseOperand::kInputs:
        wide_weight_.emplace(input_size, output_size).pack_transposed(weight);
        nonzeros_.emplace(chunk_size, input_size);
        partial_sums_.emplace(chunk_size, input_size * kLaneCount);
    }
  }

  void write_chunk(const Chunk& chunk, Matrix input_grads) {
    switch (sparse_operand_) {
      case SparseOperand::kNone:
        return multiply_packed(chunk.grads, *packed_weight_, {}, input_grads);
      case SparseOperand::kGrads:
        nonzeros_->compress_rows(chunk.grads);
        return multiply_sparse(*nonzeros_, *wide_weight_, {}, input_grads);
      case SparseOperand::kInputs:
        nonzeros_->compress_rows(chunk.inputs);
        return multiply_sampled(chunk.packed_grads, *wide_weight_, *nonzeros_, partial_sums_->data,
                                input_grads);
    }
  }

 private:
  SparseOperand sparse_operand_;
  std::optional<PackedMatrix> packed_weight_;
  std::optional<WidePanelMatrix> wide_weight_;
  std::optional<SparseMatrix> nonzeros_;
  std::optional<ScratchMatrix> partial_sums_;
};

// Accumulates grads.T @ inputs.
class WeightGradient {
 public:
  WeightGradient(Matrix weight_grad, SparseOperand sparse_operand, Index chunk_size)
      : weight_grad_(weight_grad), sparse_operand_(sparse_operand) {
    const Index output_size = weight_grad.row_count, input_size = weight_grad.column_count;
    const bool has_sparse_inputs = sparse_operand == SparseOperand::kInputs;
    fill_zeros(has_sparse_inputs ? transposed_totals_.emplace(input_size, output_size)
                                 : weight_grad);
    if (sparse_operand == SparseOperand::kNone) {
      packed_inputs_.emplace(chunk_size, input_size);
      return;
    }
    if (!has_sparse_inputs) wide_inputs_.emplace(chunk_size, input_size);
    transposed_chunk_.emplace(has_sparse_inputs ? input_size : output_size, chunk_size);
    nonzeros_.emplace(transposed_chunk_->row_count, chunk_size);
  }

  void add_chunk(const Chunk& chunk) {
    switch (sparse_operand_) {
      case SparseOperand::kNone:
        packed_inputs_->pack_rows(chunk.inputs);
        return add_transposed_product(chunk.grads, *packed_inputs_, weight_grad_);
      case SparseOperand::kGrads:
        wide_inputs_->pack_rows(chunk.inputs);
        return add_sparse_product(chunk.grads, *wide_inputs_, weight_grad_);
      case SparseOperand::kInputs:
        return add_sparse_product(chunk.inputs, chunk.packed_grads, *transposed_totals_);
    }
  }

  void write_totals() const {
    if (transposed_totals_) transpose_matrix(*transposed_totals_, 1, weight_grad_);
  }

 private:
  // totals += left.T @ right.
  void add_sparse_product(ConstMatrix left, const WidePanelMatrix& right, Matrix totals) {
    transpose_matrix(left, 1, *transposed_chunk_);
    nonzeros_->compress_rows(transposed_chunk_->slice_columns(0, left.row_count));
    multiply_sparse(*nonzeros_, right, {.addend = totals}, totals);
  }

  Matrix weight_grad_;
  SparseOperand sparse_operand_;
  std::optional<PackedMatrix> packed_inputs_;
  std::optional<WidePanelMatrix> wide_inputs_;
  std::optional<ScratchMatrix> transposed_chunk_, transposed_totals_;
  std::optional<SparseMatrix> nonzeros_;
};

void compute_sparse_product(const Product& product) {
  const Index depth = product.left.column_count;
  WidePanelMatrix right(depth, product.output.column_count);
  right.pack_transposed(product.right, product.scale);
  SparseMatrix left(kSparseChunkSize, depth);
  for (Index row = 0; row < product.left.row_count; row += kSparseChunkSize) {
    const Index row_count = std::min(kSparseChunkSize, product.left.row_count - row);
    Epilogue epilogue = product.epilogue;
    epilogue.addend = epilogue.addend.slice_rows(row, row_count);
    left.compress_rows(product.left.slice_rows(row, row_count));
    multiply_sparse(left, right, epilogue, product.output.slice_rows(row, row_count));
  }
}

}  // namespace

void compute_product(const Product& product) {
  const Index depth = product.left.column_count, column_count = product.output.column_count;
  if (product.is_right_transposed && depth <= kMaxBlockDepth &&
      estimate_sparse_cost(estimate_density(product.left), column_count) < 1)
    return compute_sparse_product(product);
  PackedMatrix right(depth, column_count);
  if (product.is_right_transposed) {
    right.pack_transposed(product.right, product.scale);
  } else {
    right.pack_rows(product.right, product.scale);
  }
  multiply_packed(product.left, right, product.epilogue, product.output);
}

void backpropagate_linear(const LinearBackward& layer) {
  const Index output_size = layer.weight.row_count, input_size = layer.weight.column_count;
  const bool has_relu = layer.outputs && layer.negative_slope == 0;
  const float sparse_grads_cost = estimate_sparse_cost(
      estimate_density(has_relu ? layer.outputs : layer.output_grads), input_size);
  const float sparse_inputs_cost =
      estimate_sparse_cost(estimate_density(layer.inputs), output_size);
  const bool can_sample =
      layer.input_grads && layer.has_relu_inputs && input_size <= kMaxBlockDepth;
  const SparseOperand input_operand =
      select_cheapest(output_size <= kMaxBlockDepth ? sparse_grads_cost : 1,
                      can_sample ? kSampledProductCost * sparse_inputs_cost : 1);
  const SparseOperand weight_operand = select_cheapest(sparse_grads_cost, sparse_inputs_cost);
  const bool packs_grads =
      input_operand == SparseOperand::kInputs || weight_operand == SparseOperand::kInputs;
  const Index chunk_size =
      weight_operand == SparseOperand::kNone ? kDenseChunkSize : kSparseChunkSize;

  std::optional<InputGradient> input_gradient;
  if (layer.input_grads) input_gradient.emplace(layer.weight, input_operand, chunk_size);
  WeightGradient weight_gradient(layer.weight_grad, weight_operand, chunk_size);
  WidePanelMatrix packed_grads(packs_grads ? chunk_size : 0, output_size);
  const ScratchMatrix preactivation_grads(layer.outputs ? chunk_size : 0, output_size);
  std::fill_n(layer.bias_grad, output_size, 0.0f);
  for (Index row = 0; row < layer.inputs.row_count; row += chunk_size) {
    const Index row_count = std::min(chunk_size, layer.inputs.row_count - row);
    Chunk chunk{layer.inputs.slice_rows(row, row_count),
                layer.output_grads.slice_rows(row, row_count), packed_grads};
    if (layer.outputs) {
      backpropagate_relu(chunk.grads, layer.outputs.slice_rows(row, row_count),
                         layer.negative_slope, preactivation_grads);
      chunk.grads = preactivation_grads.slice_rows(0, row_count);
    }
    if (packs_grads) packed_grads.pack_rows(chunk.grads);
    if (input_gradient)
      input_gradient->write_chunk(chunk, layer.input_grads.slice_rows(row, row_count));
    add_column_sums(chunk.grads, layer.bias_grad);
    weight_gradient.add_chunk(chunk);
  }
  weight_gradient.write_totals();
}

}  // namespace simyard::kernels::SIMD_LEVEL
