// Matrix products that skip the zeros of one operand. After a ReLU, 70% to 90% of a trained
// layer's activations, and of their gradients, are zero.
#pragma once

#include <vector>

#include "kernels/matmul.hpp"

namespace simyard::kernels::SIMD_LEVEL {

// Enough independent sums to hide the latency of two fused multiply-add units.
constexpr int kWidePanelVectorCount = 8;
constexpr Index kWidePanelWidth = kWidePanelVectorCount * kLaneCount;

// The nonzero elements of a matrix with at most kMaxBlockDepth columns, row by row.
class SparseMatrix {
 public:
  SparseMatrix(Index max_row_count, Index max_column_count);

  void compress_rows(ConstMatrix source);

  // Row `row` has the elements from `get_offset(row)` up to `get_offset(row + 1)`.
  Index get_offset(Index row) const { return offsets_[row]; }
  const std::uint8_t* get_columns() const { return columns_.data(); }
  const float* get_values() const { return values_.data; }

 private:
  std::vector<Index> offsets_;
  std::vector<std::uint8_t> columns_;
  ScratchMatrix values_;
};

// A dense operand, copied into contiguous panels of kWidePanelWidth columns and padded with zeros.
class WidePanelMatrix {
 public:
  WidePanelMatrix(Index max_row_count, Index column_count);

  void pack_rows(ConstMatrix source);
  void pack_transposed(ConstMatrix source, float scale = 1);

  Index get_column_count() const { return column_count_; }
  Matrix get_panel(Index first_column) const {
    return {panels_.data + first_column * row_count_, row_count_, kWidePanelWidth, kWidePanelWidth};
  }

 private:
  Index row_count_ = 0, column_count_;
  ScratchMatrix panels_;
};

// Returns the fraction of nonzero elements in a sample of the rows of `matrix`.
float estimate_density(ConstMatrix matrix);

// Returns the time of a sparse product relative to a dense one, for a dense operand with
// `column_count` columns.
float estimate_sparse_cost(float density, Index column_count);

// output = epilogue(left @ right). If `right` is finite, this equals `multiply_packed` exactly.
void multiply_sparse(const SparseMatrix& left, const WidePanelMatrix& right,
                     const Epilogue& epilogue, Matrix output);

// output = left @ right.T where `pattern` is nonzero, and 0 elsewhere. `partial_sums` must hold a
// Vector for each element of `pattern`.
void multiply_sampled(const WidePanelMatrix& left, const WidePanelMatrix& right,
                      const SparseMatrix& pattern, float* partial_sums, Matrix output);

}  // namespace simyard::kernels::SIMD_LEVEL
