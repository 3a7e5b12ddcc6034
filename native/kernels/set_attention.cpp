#include <bit>
#include <vector>

#include "kernels/set_kernels.hpp"

namespace simyard::kernels::SIMD_LEVEL {
namespace {

// Returns exp(x) for x <= 0, accurate to 2e-7. It propagates NaN.
inline Vector compute_exp(Vector x) {
  using Bits [[gnu::vector_size(sizeof(Vector))]] = std::uint32_t;
  constexpr float kLog2E = 1.44269504f, kLn2 = 0.69314718f;
  constexpr float kMinExponent = -40;  // Keeps products with the result from being subnormal.
  // Adding this leaves the nearest integer in the low mantissa bits.
  constexpr float kRoundingBias = 0x1.8p23f;
  x = x < kMinExponent ? Vector{} + kMinExponent : x;
  const Vector rounded = x * kLog2E + kRoundingBias;
  const Vector remainder = x - (rounded - kRoundingBias) * kLn2;
  Vector series = remainder * (1.0f / 720) + 1.0f / 120;
  for (const float coefficient : {1.0f / 24, 1.0f / 6, 0.5f, 1.0f, 1.0f})
    series = series * remainder + coefficient;
  return series * std::bit_cast<Vector>((std::bit_cast<Bits>(rounded) + 127) << 23);
}

// Consecutive rows that hold whole sets.
struct Chunk {
  Index first_row, row_count;
};

// The rows of one set, relative to its chunk.
struct SetRange {
  Index set, first_row, end_row;
};

// Splits the rows into chunks, and finds each row's addends.
class RowLayout {
 public:
  RowLayout(const SetAttention& layer, Index addend_count)
      : set_indices_(layer.set_indices),
        first_addends_(addend_count ? layer.inputs.row_count : 0, -1),
        next_addends_(addend_count) {
    const Index row_count = layer.inputs.row_count;
    for (Index first_row = 0, end_row; first_row < row_count; first_row = end_row) {
      end_row = std::min(first_row + kSetChunkSize, row_count);
      while (end_row < row_count && set_indices_[end_row] == set_indices_[end_row - 1]) ++end_row;
      chunks.push_back({first_row, end_row - first_row});
      max_chunk_size = std::max(max_chunk_size, end_row - first_row);
    }
    for (Index addend = addend_count - 1; addend >= 0; --addend) {
      const Index row = layer.addend_rows[addend];
      if (row < 0) continue;
      next_addends_[addend] = first_addends_[row];
      first_addends_[row] = addend;
    }
  }

  // Calls `function(range)` for each set of `chunk`.
  template <class Function>
  void visit_sets(Chunk chunk, const Function& function) const {
    const std::int64_t* sets = set_indices_ + chunk.first_row;
    for (Index first_row = 0, end_row = 0; first_row < chunk.row_count; first_row = end_row) {
      while (end_row < chunk.row_count && sets[end_row] == sets[first_row]) ++end_row;
      function(SetRange{sets[first_row], first_row, end_row});
    }
  }

  // Calls `function(addend, row)` for each addend of `chunk`, with a row relative to the chunk.
  template <class Function>
  void visit_addends(Chunk chunk, const Function& function) const {
    if (first_addends_.empty()) return;
    for (Index row = 0; row < chunk.row_count; ++row) {
      Index addend = first_addends_[chunk.first_row + row];
      for (; addend >= 0; addend = next_addends_[addend]) function(addend, row);
    }
  }

  std::vector<Chunk> chunks;
  Index max_chunk_size = 0;

 private:
  const std::int64_t* set_indices_;
  std::vector<Index> first_addends_, next_addends_;  // a linked list for each row
};

// Per-head values are stored in contiguous rows of whole quads, so a row of four heads is one quad.
class HeadMatrix : public Matrix {
 public:
  HeadMatrix(Index rows, Index head_count)
      : Matrix{nullptr, rows, head_count, round_up(head_count, 4)},
        values_(round_up(rows * stride, kLaneCount)) {
    data = values_.data();
  }

  Quad load_quad(Index row, Index first_head) const {
    Quad quad;
    std::memcpy(&quad, (*this)[row] + first_head, sizeof quad);
    return quad;
  }
  void store_quad(Index row, Index first_head, Quad quad) const {
    std::memcpy((*this)[row] + first_head, &quad, sizeof quad);
  }

 private:
  std::vector<float> values_;
};

// Copies `source` to the first rows of `target`.
void copy_head_values(ConstMatrix source, Matrix target) {
  if (source.stride == source.column_count && target.stride == source.column_count) {
    std::copy_n(source.data, source.row_count * source.column_count, target.data);
    return;
  }
  for (Index row = 0; row < source.row_count; ++row)
    std::copy_n(source[row], source.column_count, target[row]);
}

// Returns the sum of each of four vectors.
inline Quad sum_four_vectors(const Vector (&vectors)[4]) {
  const auto add_pairs = [](Quad a, Quad b) {
    return Quad{a[0], a[2], b[0], b[2]} + Quad{a[1], a[3], b[1], b[3]};
  };
  return add_pairs(add_pairs(fold_to_quad(vectors[0]), fold_to_quad(vectors[1])),
                   add_pairs(fold_to_quad(vectors[2]), fold_to_quad(vectors[3])));
}

// Computes each head's dot product of each of `rows` with its set's row of `set_vectors`.
void compute_head_products(ConstMatrix rows, const std::int64_t* set_indices,
                           ConstMatrix set_vectors, const HeadMatrix& results) {
  const Index head_count = results.column_count, head_width = rows.column_count / head_count;
  for (Index first_head = 0; first_head < head_count; first_head += 4) {
    Index offsets[4];  // The padding heads repeat the last one.
    for (int i = 0; i < 4; ++i) offsets[i] = std::min(first_head + i, head_count - 1) * head_width;
    for (Index row = 0; row < rows.row_count; ++row) {
      const float *left = rows[row], *right = set_vectors[set_indices[row]];
      Vector sums[4] = {};
      visit_vectors(head_width, [&](Index column, int lanes) {
        for (int i = 0; i < 4; ++i)
          sums[i] += load_lanes(left + offsets[i] + column, lanes) *
                     load_lanes(right + offsets[i] + column, lanes);
      });
      results.store_quad(row, first_head, sum_four_vectors(sums));
    }
  }
}

// Copies each head's value to all of the head's columns. Each row of `results` must be followed by
// a vector of padding, because a store may extend into the columns that the next one overwrites.
void repeat_head_values(ConstMatrix head_values, Matrix results) {
  const Index head_width = results.column_count / head_values.column_count;
  for (Index head = 0; head < head_values.column_count; ++head) {
    for (Index column = 0; column < head_width; column += kLaneCount) {
      for (Index row = 0; row < results.row_count; ++row)
        store_vector(results[row] + head * head_width + column, head_values[row][head] - Vector{});
    }
  }
}

// Applies a softmax in place to each head's `scores` within each set of `chunk`.
void apply_softmax(const HeadMatrix& scores, const RowLayout& layout, Chunk chunk) {
  layout.visit_sets(chunk, [&](SetRange range) {
    for (Index head = 0; head < scores.column_count; head += 4) {
      Quad maximum = scores.load_quad(range.first_row, head);
      for (Index row = range.first_row + 1; row < range.end_row; ++row) {
        const Quad score = scores.load_quad(row, head);
        maximum = score > maximum ? score : maximum;
      }
      for (Index row = range.first_row; row < range.end_row; ++row)
        scores.store_quad(row, head, scores.load_quad(row, head) - maximum);
    }
  });
  for (Index i = 0; i < chunk.row_count * scores.stride; i += kLaneCount)
    store_vector(scores.data + i, compute_exp(load_vector(scores.data + i)));
  layout.visit_sets(chunk, [&](SetRange range) {
    for (Index head = 0; head < scores.column_count; head += 4) {
      Quad total{};
      for (Index row = range.first_row; row < range.end_row; ++row)
        total += scores.load_quad(row, head);
      const Quad scale = 1 / total;
      for (Index row = range.first_row; row < range.end_row; ++row)
        scores.store_quad(row, head, scores.load_quad(row, head) * scale);
    }
  });
}

// Converts `grads` in place to the gradient of a softmax's scores. The gradient of its `weights` is
// the sum of `grads` and `other_grads`.
void backpropagate_softmax(const HeadMatrix& weights, const HeadMatrix& other_grads,
                           const HeadMatrix& grads, SetRange range) {
  for (Index head = 0; head < weights.column_count; head += 4) {
    const auto load_grad = [&](Index row) {
      return grads.load_quad(row, head) + other_grads.load_quad(row, head);
    };
    Quad mean_grad{};
    for (Index row = range.first_row; row < range.end_row; ++row)
      mean_grad += weights.load_quad(row, head) * load_grad(row);
    for (Index row = range.first_row; row < range.end_row; ++row)
      grads.store_quad(row, head, weights.load_quad(row, head) * (load_grad(row) - mean_grad));
  }
}

// Adds the elementwise product of each row of `left` and `right` to its set's row of `totals`.
void add_products(ConstMatrix left, ConstMatrix right, const std::int64_t* set_indices,
                  Matrix totals) {
  for (Index row = 0; row < left.row_count; ++row) {
    const float *left_row = left[row], *right_row = right[row];
    float* total = totals[set_indices[row]];
    visit_vectors(left.column_count, [=](Index column, int lanes) {
      add_to_lanes(total + column,
                   load_lanes(left_row + column, lanes) * load_lanes(right_row + column, lanes),
                   lanes);
    });
  }
}

}  // namespace

void attend_sets(const SetAttentionForward& pass) {
  const SetAttention& layer = pass.layer;
  const Index input_size = layer.inputs.column_count, width = layer.parameters.column_count;
  const Index head_count = pass.weights.column_count;
  const RowLayout layout(layer, pass.addends.row_count);
  const HeadMatrix weights(layout.max_chunk_size, head_count);
  const ScratchMatrix column_buffer(layout.max_chunk_size, width + kLaneCount);
  PackedMatrix encoder_weight(input_size, width);
  encoder_weight.pack_rows(layer.parameters.slice_rows(0, input_size));
  fill_zeros(pass.outputs);

  for (const Chunk chunk : layout.chunks) {
    const auto slice = [=](auto rows) { return rows.slice_rows(chunk.first_row, chunk.row_count); };
    const Matrix embeddings = slice(pass.embeddings);
    const std::int64_t* set_indices = layer.set_indices + chunk.first_row;
    const Matrix columns = column_buffer.slice_rows(0, chunk.row_count).slice_columns(0, width);
    for (Index row = 0; row < chunk.row_count; ++row)
      copy_row(layer.parameters[input_size], width, columns[row]);
    layout.visit_addends(chunk, [&](Index addend, Index row) {
      add_row(pass.addends[addend], width, columns[row]);
    });
    multiply_packed(slice(layer.inputs), encoder_weight,
                    {.addend = columns, .negative_slope = layer.negative_slope}, embeddings);

    compute_head_products(embeddings, set_indices, layer.queries, weights);
    apply_softmax(weights, layout, chunk);
    copy_head_values(weights.slice_rows(0, chunk.row_count), slice(pass.weights));
    repeat_head_values(weights, columns);
    add_products(columns, embeddings, set_indices, pass.outputs);
  }
}

void backpropagate_set_attention(const SetAttentionBackward& pass) {
  const SetAttention& layer = pass.layer;
  const Index input_size = layer.inputs.column_count, width = layer.parameters.column_count;
  const Index head_count = pass.weights.column_count;
  const RowLayout layout(layer, pass.addend_grads.row_count);
  const HeadMatrix weights(layout.max_chunk_size, head_count);
  const HeadMatrix weight_grads(layout.max_chunk_size, head_count);
  const HeadMatrix score_grads(layout.max_chunk_size, head_count);
  const ScratchMatrix column_buffer(layout.max_chunk_size, width + kLaneCount);
  const ScratchMatrix grad_buffer(layout.max_chunk_size, width + kLaneCount);
  PackedMatrix packed_grads(layout.max_chunk_size, width);
  for (const Matrix grads : {pass.parameter_grads, pass.query_grads, pass.addend_grads})
    fill_zeros(grads);

  for (const Chunk chunk : layout.chunks) {
    const auto slice = [=](auto rows) { return rows.slice_rows(chunk.first_row, chunk.row_count); };
    const std::int64_t* set_indices = layer.set_indices + chunk.first_row;
    const ConstMatrix embeddings = slice(pass.embeddings);
    const Matrix column_weights =
        column_buffer.slice_rows(0, chunk.row_count).slice_columns(0, width);
    const Matrix grads = grad_buffer.slice_rows(0, chunk.row_count).slice_columns(0, width);

    copy_head_values(slice(pass.weights), weights);
    copy_head_values(slice(pass.weight_grads), weight_grads);
    compute_head_products(embeddings, set_indices, pass.output_grads, score_grads);
    layout.visit_sets(chunk, [&](SetRange range) {
      backpropagate_softmax(weights, weight_grads, score_grads, range);
    });
    repeat_head_values(score_grads, grads);
    add_products(grads, embeddings, set_indices, pass.query_grads);

    // An embedding is an output, a key and a value. `grads` becomes its preactivation's gradient.
    repeat_head_values(weights, column_weights);
    for (Index row = 0; row < chunk.row_count; ++row) {
      const float *query = layer.queries[set_indices[row]], *weight = column_weights[row],
                  *output_grad = pass.output_grads[set_indices[row]], *embedding = embeddings[row],
                  *embedding_grad = pass.embedding_grads[chunk.first_row + row];
      const float negative_slope = layer.negative_slope;
      float* grad = grads[row];
      visit_vectors(width, [=](Index column, int lanes) {
        const auto load = [=](const float* values) { return load_lanes(values + column, lanes); };
        const Vector total =
            load(embedding_grad) + load(grad) * load(query) + load(weight) * load(output_grad);
        store_vector(grad + column,
                     backpropagate_relu_lanes(total, load(embedding), negative_slope));
      });
    }

    layout.visit_addends(chunk, [&](Index addend, Index row) {
      copy_row(grads[row], width, pass.addend_grads[addend]);
    });
    add_column_sums(grads, pass.parameter_grads[input_size]);
    packed_grads.pack_rows(grads);
    add_transposed_product(slice(layer.inputs), packed_grads,
                           pass.parameter_grads.slice_rows(0, input_size));
  }
}

}  // namespace simyard::kernels::SIMD_LEVEL
