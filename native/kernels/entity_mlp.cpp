#include "kernels/entity_mlp.hpp"

#include <deque>
#include <numeric>
#include <vector>

#include "kernels/matmul.hpp"

namespace simyard::kernels::SIMD_LEVEL {
namespace {

// This many rows pass through all layers together, so that they stay in the cache.
constexpr Index kChunkSize = 4 * kRowBlockSize;

struct PresentRow {
  std::int32_t index, set, addend_row;
};

// Calls `function(column, lane_count)` for each vector of a row.
template <class Function>
[[gnu::always_inline]] inline void visit_vectors(Index width, const Function& function) {
  Index column = 0;
  for (; column + kLaneCount <= width; column += kLaneCount) function(column, kLaneCount);
  if (column < width) function(column, width - column);
}

void add_row(const float* source, Index width, float* target) {
  visit_vectors(width, [&](Index i, int lanes) {
    store_lanes(target + i, load_lanes(target + i, lanes) + load_lanes(source + i, lanes), lanes);
  });
}

// Locates the present rows and each layer's parameters.
class MlpLayout {
 public:
  MlpLayout(const EntityMlp& mlp, Index addend_row_count)
      : width(mlp.parameters.column_count), number_count(mlp.statistics.column_count), mlp_(mlp) {
    const Index sets_per_addend = addend_row_count ? mlp.table.row_count / addend_row_count : 1;
    rows_.resize(mlp.table.row_count + 1);
    Index count = 0;
    for (std::int32_t set = 0, index = 0; index < mlp.table.row_count; ++set) {
      std::int32_t addend_row = set / sets_per_addend * mlp.max_size;
      for (Index member = 0; member < mlp.max_size; ++member, ++index, ++addend_row) {
        rows_[count] = {index, set, addend_row};
        count += mlp.table[index][0] != 0;
      }
    }
    rows_.resize(count);
  }

  Index count_rows() const { return rows_.size(); }

  std::span<const PresentRow> get_chunk(Index first) const {
    return std::span(rows_).subspan(first, std::min(kChunkSize, count_rows() - first));
  }

  Index get_bias_row(Index layer) const { return first_bias_row_ + layer * (width + 1); }

  // Selects a layer's weight from parameters or gradients. It excludes the one-hot inputs' rows.
  template <class Element>
  MatrixView<Element> select_weight(MatrixView<Element> parameters, Index layer) const {
    return layer == 0 ? parameters.slice_rows(0, number_count)
                      : parameters.slice_rows(get_bias_row(layer) - width, width);
  }

  template <class Element>
  MatrixView<Element> select_activations(MatrixView<Element> activations, Index layer,
                                         Index first) const {
    return activations.slice_rows(layer * mlp_.table.row_count + first, get_chunk(first).size());
  }

  // Calls `function(parameter_row)` for each symbol of `row`.
  template <class Function>
  void visit_symbols(const PresentRow& row, const Function& function) const {
    const std::uint8_t* symbol = mlp_.table[row.index];
    Index first_row = number_count;
    for (const Index vocabulary_size : mlp_.vocabulary_sizes) {
      function(first_row + *symbol++);
      first_row += vocabulary_size;
    }
  }

  ConstMatrix standardize_numbers(std::span<const PresentRow> chunk, Matrix numbers) const {
    const float* __restrict mean = mlp_.statistics[0], * __restrict scale = mlp_.statistics[1];
    const float limit = mlp_.max_z_score;
    const Index count = number_count;
    for (Index row = 0; row < std::ssize(chunk); ++row) {
      const std::uint8_t* __restrict bytes =
          mlp_.table[chunk[row].index] + mlp_.vocabulary_sizes.size();
      float* __restrict target = numbers[row];
      const auto standardize_range = [&](Index first, Index size) {
        for (Index i = first; i < first + size; ++i)
          target[i] = std::min(std::max((bytes[i] - mean[i]) * scale[i], -limit), limit);
      };
      // Ranges of a constant size vectorize without a scalar remainder. The last one overlaps.
      constexpr Index kRangeSize = 16;
      if (count < kRangeSize) {
        standardize_range(0, count);
        continue;
      }
      for (Index first = 0; first < count; first += kRangeSize)
        standardize_range(std::min(first, count - kRangeSize), kRangeSize);
    }
    return numbers.slice_rows(0, chunk.size());
  }

  const Index width, number_count;

 private:
  const EntityMlp& mlp_;
  const Index first_bias_row_ =
      std::accumulate(mlp_.vocabulary_sizes.begin(), mlp_.vocabulary_sizes.end(), number_count);
  std::vector<PresentRow> rows_;
};

// Writes the terms that precede the ReLU of `layer`, besides the product, to `sums`.
ConstMatrix gather_addends(const EntityMlpForward& pass, const MlpLayout& layout, Index layer,
                           std::span<const PresentRow> chunk, Matrix sums) {
  const ConstMatrix parameters = pass.mlp.parameters;
  const float* bias = parameters[layout.get_bias_row(layer)];
  const Index width = layout.width, row_count = chunk.size();
  const bool has_addends = layer == pass.mlp.layer_count - 1 && pass.addends.row_count > 0;
  if (layer > 0 && !has_addends) return {bias, row_count, width, 0};
  for (Index row = 0; row < row_count; ++row) {
    const float* partial_sum = bias;
    const auto add_term = [&](const float* term) {
      float* sum = sums[row];
      visit_vectors(width, [&](Index i, int lanes) {
        store_lanes(sum + i, load_lanes(partial_sum + i, lanes) + load_lanes(term + i, lanes),
                    lanes);
      });
      partial_sum = sum;
    };
    if (layer == 0) layout.visit_symbols(chunk[row], [&](Index i) { add_term(parameters[i]); });
    if (has_addends) add_term(pass.addends[chunk[row].addend_row]);
  }
  return sums.slice_rows(0, row_count);
}

void pool_outputs(const EntityMlpForward& pass, std::span<const PresentRow> chunk,
                  ConstMatrix outputs) {
  for (Index row = 0; row < outputs.row_count; ++row) {
    const float* output = outputs[row];
    float *pooled = pass.pooled[chunk[row].set], *member = pass.members[chunk[row].index];
    visit_vectors(outputs.column_count, [&](Index i, int lanes) {
      const Vector value = load_lanes(output + i, lanes), maximum = load_lanes(pooled + i, lanes);
      store_lanes(pooled + i, value > maximum ? value : maximum, lanes);
    });
    visit_vectors(pass.members.column_count, [&](Index i, int lanes) {
      store_lanes(member + i, load_lanes(output + i, lanes), lanes);
    });
  }
}

void backpropagate_pooling(const EntityMlpBackward& pass, std::span<const PresentRow> chunk,
                           ConstMatrix outputs, Matrix grads) {
  for (Index row = 0; row < outputs.row_count; ++row) {
    const float *output = outputs[row], *pooled = pass.pooled[chunk[row].set];
    const float* pooled_grad = pass.pooled_grads[chunk[row].set];
    float* grad = grads[row];
    visit_vectors(outputs.column_count, [&](Index i, int lanes) {
      const Vector maximum_grad = load_lanes(pooled_grad + i, lanes);
      const auto is_maximum = load_lanes(output + i, lanes) == load_lanes(pooled + i, lanes);
      store_lanes(grad + i, is_maximum ? maximum_grad : Vector{}, lanes);
    });
    add_row(pass.member_grads[chunk[row].index], pass.member_grads.column_count, grad);
  }
}

void backpropagate_relu(ConstMatrix outputs, Matrix grads) {
  for (Index row = 0; row < outputs.row_count; ++row) {
    const float* output = outputs[row];
    float* grad = grads[row];
    visit_vectors(outputs.column_count, [&](Index i, int lanes) {
      const Vector value = load_lanes(grad + i, lanes);
      store_lanes(grad + i, load_lanes(output + i, lanes) > 0 ? value : Vector{}, lanes);
    });
  }
}

// Zeroes a matrix in one call if its rows are adjacent, which is much faster for short rows.
void fill_rows_with_zeros(Matrix matrix) {
  const Index size = matrix.row_count * matrix.column_count;
  const bool is_contiguous = matrix.stride == matrix.column_count || size == 0;
  fill_zeros(is_contiguous ? Matrix{matrix.data, 1, size, size} : matrix);
}

}  // namespace

void encode_entities(const EntityMlpForward& pass) {
  const EntityMlp& mlp = pass.mlp;
  const MlpLayout layout(mlp, pass.addends.row_count);
  const Index width = layout.width;
  std::deque<PackedMatrix> weights;
  for (Index layer = 0; layer < mlp.layer_count; ++layer) {
    const ConstMatrix weight = layout.select_weight(mlp.parameters, layer);
    weights.emplace_back(weight.row_count, width).pack_rows(weight);
  }
  const ScratchMatrix numbers(kChunkSize, layout.number_count), sums(kChunkSize, width);
  const ScratchMatrix unsaved_activations(2 * kChunkSize, width);
  fill_rows_with_zeros(pass.pooled);
  fill_rows_with_zeros(pass.members);

  for (Index first = 0; first < layout.count_rows(); first += kChunkSize) {
    const auto chunk = layout.get_chunk(first);
    ConstMatrix inputs = layout.standardize_numbers(chunk, numbers);
    for (Index layer = 0; layer < mlp.layer_count; ++layer) {
      const Matrix outputs =
          pass.activations ? layout.select_activations(pass.activations, layer, first)
                           : unsaved_activations.slice_rows(layer % 2 * kChunkSize, chunk.size());
      const ConstMatrix addends = gather_addends(pass, layout, layer, chunk, sums);
      multiply_packed(inputs, weights[layer], {.addend = addends, .negative_slope = 0}, outputs);
      inputs = outputs;
    }
    pool_outputs(pass, chunk, inputs);
  }
}

void backpropagate_entities(const EntityMlpBackward& pass) {
  const EntityMlp& mlp = pass.mlp;
  const MlpLayout layout(mlp, pass.addend_grads.row_count);
  const Index width = layout.width, last_layer = mlp.layer_count - 1;
  std::deque<PackedMatrix> weights;  // of the layers after the first
  for (Index layer = 1; layer < mlp.layer_count; ++layer)
    weights.emplace_back(width, width).pack_transposed(layout.select_weight(mlp.parameters, layer));
  PackedMatrix packed_grads(kChunkSize, width);
  const ScratchMatrix numbers(kChunkSize, layout.number_count), grad_buffers(2 * kChunkSize, width);
  fill_rows_with_zeros(pass.parameter_grads);
  fill_rows_with_zeros(pass.addend_grads);

  for (Index first = 0; first < layout.count_rows(); first += kChunkSize) {
    const auto chunk = layout.get_chunk(first);
    const Index row_count = chunk.size();
    const auto get_outputs = [&](Index layer) {
      return layout.select_activations(pass.activations, layer, first);
    };
    Matrix grads = grad_buffers.slice_rows(0, row_count);
    Matrix input_grads = grad_buffers.slice_rows(kChunkSize, row_count);
    backpropagate_pooling(pass, chunk, get_outputs(last_layer), grads);
    for (Index layer = last_layer; layer >= 0; --layer) {
      backpropagate_relu(get_outputs(layer), grads);
      if (layer == last_layer && pass.addend_grads.row_count > 0) {
        for (Index row = 0; row < row_count; ++row)
          add_row(grads[row], width, pass.addend_grads[chunk[row].addend_row]);
      }
      add_column_sums(grads, pass.parameter_grads[layout.get_bias_row(layer)]);
      packed_grads.pack_rows(grads);
      add_transposed_product(
          layer > 0 ? get_outputs(layer - 1) : layout.standardize_numbers(chunk, numbers),
          packed_grads, layout.select_weight(pass.parameter_grads, layer));
      if (layer == 0) break;
      multiply_packed(grads, weights[layer - 1], {}, input_grads);
      std::swap(grads, input_grads);
    }
    for (Index row = 0; row < row_count; ++row)
      layout.visit_symbols(chunk[row],
                           [&](Index i) { add_row(grads[row], width, pass.parameter_grads[i]); });
  }
}

}  // namespace simyard::kernels::SIMD_LEVEL
