#include <array>
#include <bit>
#include <vector>

#include "kernels/linear.hpp"
#include "kernels/set_kernels.hpp"
#include "kernels/window_mlp_kernels.hpp"

namespace simyard::kernels::SIMD_LEVEL {
namespace {

// In rows: few enough to stay in the cache, and enough to amortize packing the weights.
constexpr Index kChunkSize = 16 * kRowBlockSize;

// A table row and its coefficient in one input row's sum.
template <class Element>
struct Term {
  Element* row;
  float coefficient;
};

// Expresses the first layer of each row as a sum of rows of `table` and `embeddings`. `table` has
// one row for each cell's mixed difference, and then one for each scalar.
template <class Element>
class TermLister {
 public:
  TermLister(const WindowMlp& mlp, MatrixView<Element> table, MatrixView<Element> embeddings)
      : mlp_(mlp),
        table_(table),
        embeddings_(embeddings),
        cell_count_(mlp.windows.column_count),
        padded_count_(round_up(cell_count_, kMaskBits)),
        stride_(round_up(mlp.side + 1, kMaskBits) + padded_count_),
        windows_(kChunkSize * stride_),
        is_cell_(padded_count_),
        has_left_neighbor_(padded_count_),
        is_cell_used_(padded_count_),
        terms_(table.row_count + mlp.embedding_indices.column_count) {
    for (Index cell = 0; cell < cell_count_; ++cell) {
      is_cell_[cell] = -1;
      has_left_neighbor_[cell] = cell % mlp.side == 0 ? 0 : -1;
    }
  }

  // Copies up to kChunkSize windows, with zeros on both sides of each.
  void load_chunk(Index first_row, Index row_count) {
    first_row_ = first_row;
    for (Index row = 0; row < row_count; ++row)
      std::memcpy(get_window(row), mlp_.windows[first_row + row], cell_count_);
  }

  // Returns the terms of the chunk's `row`, which are valid until the next call.
  std::span<const Term<Element>> list_terms(Index row) {
    Term<Element>* term = terms_.data();
    const MatrixView<Element> table = table_, embeddings = embeddings_;
    const std::int32_t* indices = mlp_.embedding_indices[first_row_ + row];
    for (Index i = 0; i < mlp_.embedding_indices.column_count; ++i)
      *term++ = {embeddings[indices[i]], 1};
    for (Index i = 0; i < mlp_.scalars.column_count; ++i)
      *term++ = {table[cell_count_ + i], mlp_.scalars[first_row_ + row][i]};
    for (Index first_cell = 0; first_cell < padded_count_; first_cell += kMaskBits) {
      std::int8_t differences[kMaskBits];
      std::uint64_t mask = compute_differences(get_window(row), first_cell, differences);
      for (; mask != 0; mask &= mask - 1) {
        const int bit = std::countr_zero(mask);
        *term++ = {table[first_cell + bit], static_cast<float>(differences[bit])};
      }
    }
    return {terms_.data(), term};
  }

  // Returns whether `cell` is 1 in any row whose terms were listed.
  bool is_cell_used(Index cell) const { return is_cell_used_[cell] != 0; }

 private:
  static constexpr Index kMaskBits = 64;
  using Bytes [[gnu::vector_size(16)]] = std::int8_t;

  static Bytes load_bytes(const std::int8_t* source) {
    Bytes bytes;
    std::memcpy(&bytes, source, sizeof bytes);
    return bytes;
  }

  // Returns a mask with one bit for each nonzero byte.
  static std::uint64_t find_nonzero_bytes(Bytes bytes) {
    constexpr Bytes kBits = {1, 2, 4, 8, 16, 32, 64, -128, 1, 2, 4, 8, 16, 32, 64, -128};
    constexpr std::uint64_t kByteSumFactor = 0x0101010101010101;  // sums them in the top byte
    const auto [low, high] = std::bit_cast<std::array<std::uint64_t, 2>>((bytes != 0) & kBits);
    return (low * kByteSumFactor >> 56) | (high * kByteSumFactor >> 56 << 8);
  }

  std::int8_t* get_window(Index row) { return &windows_[(row + 1) * stride_ - padded_count_]; }

  // Writes the mixed differences of kMaskBits cells, and returns the mask of the nonzero ones.
  std::uint64_t compute_differences(const std::int8_t* window, Index first_cell,
                                    std::int8_t* differences) {
    const Index side = mlp_.side;
    const std::int8_t* cells = window + first_cell;
    const std::int8_t* is_cell = &is_cell_[first_cell];
    const std::int8_t* has_left_neighbor = &has_left_neighbor_[first_cell];
    std::int8_t* is_used = &is_cell_used_[first_cell];
    std::uint64_t mask = 0;
    for (Index i = 0; i < kMaskBits; i += sizeof(Bytes)) {
      const Bytes values = load_bytes(cells + i);
      const Bytes vertical = values - load_bytes(cells + i - side);
      const Bytes left_vertical = load_bytes(cells + i - 1) - load_bytes(cells + i - 1 - side);
      const Bytes mixed = (vertical & load_bytes(is_cell + i)) -
                          (left_vertical & load_bytes(has_left_neighbor + i));
      const Bytes used = values | load_bytes(is_used + i);
      std::memcpy(differences + i, &mixed, sizeof mixed);
      std::memcpy(is_used + i, &used, sizeof used);
      mask |= find_nonzero_bytes(mixed) << i;
    }
    return mask;
  }

  const WindowMlp& mlp_;
  MatrixView<Element> table_, embeddings_;
  Index cell_count_, padded_count_, stride_, first_row_ = 0;
  std::vector<std::int8_t> windows_;
  std::vector<std::int8_t> is_cell_, has_left_neighbor_;  // bit masks for each padded cell
  std::vector<std::int8_t> is_cell_used_;
  std::vector<Term<Element>> terms_;
};

// Calls `function.operator()<kVectors>(column, lane_count)` for blocks that cover `width` columns.
// Each of a block's vectors has `lane_count` lanes, and together they fit the registers.
template <class Function>
[[gnu::always_inline]] inline void visit_blocks(Index width, const Function& function) {
  Index column = 0;
  for (; column + 8 * kLaneCount <= width; column += 8 * kLaneCount)
    function.template operator()<8>(column, kLaneCount);
  for (; column + 4 * kLaneCount <= width; column += 4 * kLaneCount)
    function.template operator()<4>(column, kLaneCount);
  for (; column < width; column += kLaneCount)
    function.template operator()<1>(column, std::min<Index>(kLaneCount, width - column));
}

// output = leaky_relu(bias + the sum of `terms`).
[[gnu::flatten]] void sum_terms(std::span<const Term<const float>> terms, const float* bias,
                                float negative_slope, Index width, float* output) {
  visit_blocks(width, [&]<int kVectors>(Index column, int lanes) {
    Vector sums[kVectors];
#pragma GCC unroll 8
    for (int i = 0; i < kVectors; ++i) sums[i] = load_lanes(bias + column + i * kLaneCount, lanes);
    for (const auto [row, coefficient] : terms) {
#pragma GCC unroll 8
      for (int i = 0; i < kVectors; ++i)
        sums[i] += coefficient * load_lanes(row + column + i * kLaneCount, lanes);
    }
#pragma GCC unroll 8
    for (int i = 0; i < kVectors; ++i)
      store_lanes(output + column + i * kLaneCount, apply_leaky_relu(sums[i], negative_slope),
                  lanes);
  });
}

// Adds `grads`, times each term's coefficient, to that term's row.
[[gnu::flatten]] void add_to_terms(std::span<const Term<float>> terms, const float* grads,
                                   Index width) {
  visit_blocks(width, [&]<int kVectors>(Index column, int lanes) {
    Vector values[kVectors];
#pragma GCC unroll 8
    for (int i = 0; i < kVectors; ++i)
      values[i] = load_lanes(grads + column + i * kLaneCount, lanes);
    for (const auto [row, coefficient] : terms) {
#pragma GCC unroll 8
      for (int i = 0; i < kVectors; ++i)
        add_to_lanes(row + column + i * kLaneCount, coefficient * values[i], lanes);
    }
  });
}

// Replaces the rows of a square's cells with their inclusive 2D prefix sums.
void accumulate_cells(Matrix cells, Index side) {
  for (Index cell = 0; cell < side * side; ++cell) {
    if (cell % side > 0) add_row(cells[cell - 1], cells.column_count, cells[cell]);
  }
  for (Index cell = side; cell < side * side; ++cell)
    add_row(cells[cell - side], cells.column_count, cells[cell]);
}

float get_negative_slope(const WindowMlp& mlp, Index layer) {
  return layer + 1 == std::ssize(mlp.layers) ? mlp.output_negative_slope : mlp.negative_slope;
}

}  // namespace

void apply_window_mlp(const WindowMlpForward& pass) {
  const WindowMlp& mlp = pass.mlp;
  const Index total_rows = mlp.windows.row_count, width = mlp.embeddings.column_count;
  const Index last_layer = std::ssize(mlp.layers) - 1, cell_count = mlp.windows.column_count;
  const ScratchMatrix table(mlp.layers[0].weight.column_count, width);
  transpose_matrix(mlp.layers[0].weight, 1, table);
  // The negative stride makes these suffix sums.
  accumulate_cells({table[cell_count - 1], cell_count, width, -table.stride}, mlp.side);
  TermLister<const float> lister(mlp, table, mlp.embeddings);
  const ScratchMatrix scratch(2 * kChunkSize, width);  // Consecutive layers alternate halves.

  for (Index first_row = 0; first_row < total_rows; first_row += kChunkSize) {
    const Index row_count = std::min(kChunkSize, total_rows - first_row);
    const auto get_outputs = [&](Index layer) {
      if (layer == last_layer) return pass.outputs.slice_rows(first_row, row_count);
      return pass.activations
                 ? pass.activations.slice_rows(layer * total_rows + first_row, row_count)
                 : scratch.slice_rows(layer % 2 * kChunkSize, row_count);
    };
    lister.load_chunk(first_row, row_count);
    const Matrix first_outputs = get_outputs(0);
    for (Index row = 0; row < row_count; ++row)
      sum_terms(lister.list_terms(row), mlp.layers[0].bias, get_negative_slope(mlp, 0), width,
                first_outputs[row]);
    for (Index layer = 1; layer <= last_layer; ++layer) {
      const Matrix outputs = get_outputs(layer);
      const ConstMatrix biases = {mlp.layers[layer].bias, row_count, outputs.column_count, 0};
      compute_product({get_outputs(layer - 1),
                       mlp.layers[layer].weight,
                       true,
                       1,
                       {biases, 1, get_negative_slope(mlp, layer)},
                       outputs});
    }
  }
}

void backpropagate_window_mlp(const WindowMlpBackward& pass) {
  const WindowMlp& mlp = pass.mlp;
  const Index total_rows = mlp.windows.row_count, width = mlp.embeddings.column_count;
  const Index last_layer = std::ssize(mlp.layers) - 1;
  const ScratchMatrix table_grads(mlp.layers[0].weight.column_count, width);
  fill_zeros(table_grads);
  fill_zeros(pass.embedding_grads);
  for (const auto& [weight_grad, bias_grad] : pass.layer_grads) {
    fill_zeros(weight_grad);
    std::fill_n(bias_grad, weight_grad.row_count, 0.0f);
  }
  TermLister<float> lister(mlp, table_grads, pass.embedding_grads);
  const Index max_output_size = std::max(width, pass.outputs.column_count);
  const ScratchMatrix chunk_weight_grad(max_output_size, width),
      chunk_bias_grad(1, max_output_size);
  const ScratchMatrix scratch(2 * kChunkSize, width);  // Consecutive layers alternate halves.

  for (Index first_row = 0; first_row < total_rows; first_row += kChunkSize) {
    const Index row_count = std::min(kChunkSize, total_rows - first_row);
    ConstMatrix outputs = pass.outputs.slice_rows(first_row, row_count);
    ConstMatrix output_grads = pass.output_grads.slice_rows(first_row, row_count);
    for (Index layer = last_layer; layer > 0; --layer) {
      const ConstMatrix inputs =
          pass.activations.slice_rows((layer - 1) * total_rows + first_row, row_count);
      const Matrix input_grads = scratch.slice_rows(layer % 2 * kChunkSize, row_count);
      const auto [weight_grad, bias_grad] = pass.layer_grads[layer];
      backpropagate_linear({.inputs = inputs,
                            .weight = mlp.layers[layer].weight,
                            .output_grads = output_grads,
                            .outputs = outputs,
                            .negative_slope = get_negative_slope(mlp, layer),
                            .has_relu_inputs = mlp.negative_slope == 0,
                            .input_grads = input_grads,
                            .weight_grad = chunk_weight_grad.slice_rows(0, weight_grad.row_count),
                            .bias_grad = chunk_bias_grad.data});
      for (Index row = 0; row < weight_grad.row_count; ++row)
        add_row(chunk_weight_grad[row], width, weight_grad[row]);
      add_row(chunk_bias_grad.data, weight_grad.row_count, bias_grad);
      outputs = inputs;
      output_grads = input_grads;
    }
    lister.load_chunk(first_row, row_count);
    for (Index row = 0; row < row_count; ++row) {
      float* grads = scratch.data;  // of the preactivations
      visit_vectors(width, [&](Index column, int lanes) {
        const Vector values = backpropagate_relu_lanes(
            load_lanes(output_grads[row] + column, lanes), load_lanes(outputs[row] + column, lanes),
            get_negative_slope(mlp, 0));
        store_lanes(grads + column, values, lanes);
        add_to_lanes(pass.layer_grads[0].bias + column, values, lanes);
      });
      add_to_terms(lister.list_terms(row), grads, width);
    }
  }

  accumulate_cells(table_grads, mlp.side);
  // An unused cell's terms cancel only up to rounding, and Adam would amplify the remainder.
  for (Index cell = 0; cell < mlp.windows.column_count; ++cell) {
    if (!lister.is_cell_used(cell)) std::fill_n(table_grads[cell], width, 0.0f);
  }
  transpose_matrix(table_grads, 1, pass.layer_grads[0].weight);
}

}  // namespace simyard::kernels::SIMD_LEVEL
