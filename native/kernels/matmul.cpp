#include "kernels/matmul.hpp"

namespace simyard::kernels::SIMD_LEVEL {
namespace {

// A tile of the output stays in these registers. The others hold the operands.
constexpr int kAccumulatorCount = kRegisterCount * 3 / 4;
// The last panel may be one vector wider, since a panel of one vector is limited by its loads.
constexpr int kPanelVectorCount = kRegisterCount == 32 ? 3 : 2;
constexpr int kMaxTileRowCount = 8;

constexpr Index kMaxBlockSize = 56 * 1024;  // floats of the right operand that stay in L2
constexpr Index kRowChunkSize = 8 * kRowBlockSize;

// Returns the padded width of the next panel, given the columns that are not yet in a panel.
Index get_panel_width(Index remaining_columns) {
  const Index padded_width = round_up(remaining_columns, kLaneCount);
  return padded_width <= (kPanelVectorCount + 1) * kLaneCount ? padded_width
                                                              : kPanelVectorCount * kLaneCount;
}

// The left operand, read in place.
struct RowMajorOperand {
  float get_element(Index row, Index k) const { return data[row * stride + k]; }
  RowMajorOperand skip_rows(Index count) const { return {data + count * stride, stride}; }

  const float* data;
  Index stride;
};

// kRowBlockSize rows of the left operand, copied in column-major order.
struct ColumnMajorOperand {
  float get_element(Index row, Index k) const { return data[k * kRowBlockSize + row]; }
  ColumnMajorOperand skip_rows(Index count) const { return {data + count}; }

  const float* data;
};

// The product of some rows with one panel.
struct PanelProduct {
  const float* panel;
  Index depth;
  Epilogue epilogue;
  Matrix output;
};

// Calls `function(row, vector)` for each accumulator. Unrolling keeps them in registers.
template <int kRows, int kVectors, class Function>
[[gnu::always_inline]] inline void visit_tile(const Function& function) {
#pragma GCC unroll 8
  for (int row = 0; row < kRows; ++row) {
#pragma GCC unroll 4
    for (int vector = 0; vector < kVectors; ++vector) function(row, vector);
  }
}

// Every output is summed in the order of `k`, so it does not depend on the tile's shape.
template <int kRows, int kVectors, bool kIsPadded, class Operand>
[[gnu::flatten]] inline void multiply_tile(Operand left, const PanelProduct& product,
                                           Index first_row) {
  const Matrix output = product.output.slice_rows(first_row, kRows);
  Vector sums[kRows][kVectors];
  visit_tile<kRows, kVectors>([&](int row, int vector) {
    sums[row][vector] = Vector{};
    if (vector * kLaneCount % 16 == 0) __builtin_prefetch(output[row] + vector * kLaneCount, 1);
  });
  const float* panel = product.panel;
#pragma GCC unroll 2
  for (Index k = 0; k < product.depth; ++k, panel += kVectors * kLaneCount) {
    visit_tile<kRows, kVectors>([&](int row, int vector) {
      sums[row][vector] += left.get_element(row, k) * load_vector(panel + vector * kLaneCount);
    });
  }

  const auto count_lanes = [&](int vector) -> int {
    const bool is_partial = kIsPadded && vector == kVectors - 1;
    return is_partial ? output.column_count - vector * kLaneCount : kLaneCount;
  };
  const Epilogue& epilogue = product.epilogue;
  if (epilogue.addend) {
    const ConstMatrix addend = epilogue.addend.slice_rows(first_row, kRows);
    visit_tile<kRows, kVectors>([&](int row, int vector) {
      sums[row][vector] += epilogue.addend_scale *
                           load_lanes(addend[row] + vector * kLaneCount, count_lanes(vector));
    });
  }
  if (epilogue.negative_slope != 1) {
    visit_tile<kRows, kVectors>([&](int row, int vector) {
      sums[row][vector] = apply_leaky_relu(sums[row][vector], epilogue.negative_slope);
    });
  }
  visit_tile<kRows, kVectors>([&](int row, int vector) {
    store_lanes(output[row] + vector * kLaneCount, sums[row][vector], count_lanes(vector));
  });
}

// Covers the rows from `row` on with tiles of kRows rows, and the remainder with smaller ones.
template <int kRows, int kVectors, bool kIsPadded, class Operand>
void multiply_tiles(Operand left, const PanelProduct& product, Index row = 0) {
  for (; row + kRows <= product.output.row_count; row += kRows)
    multiply_tile<kRows, kVectors, kIsPadded>(left.skip_rows(row), product, row);
  if constexpr (kRows > 1) {
    if (row < product.output.row_count)
      multiply_tiles<(kRows > 4 ? 4 : kRows - 1), kVectors, kIsPadded>(left, product, row);
  }
}

// Selects the tile that fits the panel's width.
template <int kVectors = kPanelVectorCount + 1, class Operand>
void multiply_panel(Operand left, const PanelProduct& product) {
  const Index column_count = product.output.column_count;
  if constexpr (kVectors > 1) {
    if (column_count <= (kVectors - 1) * kLaneCount)
      return multiply_panel<kVectors - 1>(left, product);
  }
  constexpr int kRows = std::min(kMaxTileRowCount, kAccumulatorCount / kVectors);
  static_assert(kRowBlockSize % kRows == 0);
  if (column_count == kVectors * kLaneCount) {
    multiply_tiles<kRows, kVectors, false>(left, product);
  } else {
    multiply_tiles<kRows, kVectors, true>(left, product);
  }
}

// A range of the right operand's rows and columns. Its panels are those that start in the range.
struct Block {
  Index first_k, depth, first_column, end_column;
};

// Multiplies up to kRowBlockSize rows by `block`. `epilogue` and `output` span all columns.
template <class Operand>
void multiply_block(Operand left, const PackedMatrix& right, Block block, const Epilogue& epilogue,
                    Matrix output) {
  for (Index column = block.first_column; column < block.end_column;) {
    const Index remaining_columns = right.get_column_count() - column;
    const Index panel_width = get_panel_width(remaining_columns);
    const Index column_count = std::min(panel_width, remaining_columns);
    multiply_panel(left, {right.get_panel(column) + block.first_k * panel_width,
                          block.depth,
                          {epilogue.addend.slice_columns(column, column_count),
                           epilogue.addend_scale, epilogue.negative_slope},
                          output.slice_columns(column, column_count)});
    column += panel_width;
  }
}

// Returns the first panel boundary at which the columns from `first_column` fill the L2 cache.
Index find_block_end(Index first_column, Index column_count, Index depth) {
  Index end_column = first_column;
  while (end_column < column_count && (end_column - first_column) * depth < kMaxBlockSize)
    end_column += get_panel_width(column_count - end_column);
  return std::min(end_column, column_count);
}

// Transposes 4 x 4 values. Compilers turn the element lists into shuffles.
inline void transpose_quad(ConstMatrix source, float scale, Matrix target) {
  Quad rows[4];
  for (int i = 0; i < 4; ++i) std::memcpy(&rows[i], source[i], sizeof(Quad));
  const auto interleave = [&](Quad a, Quad b, int i) {
    return Quad{a[i], b[i], a[i + 1], b[i + 1]};
  };
  for (int i = 0; i < 4; i += 2) {
    const Quad even = interleave(rows[0], rows[2], i), odd = interleave(rows[1], rows[3], i);
    const Quad first = scale * interleave(even, odd, 0), second = scale * interleave(even, odd, 2);
    std::memcpy(target[i], &first, sizeof(Quad));
    std::memcpy(target[i + 1], &second, sizeof(Quad));
  }
}

}  // namespace

void transpose_matrix(ConstMatrix source, float scale, Matrix target) {
  const Index quad_row_count = source.row_count / 4 * 4;
  const Index quad_column_count = source.column_count / 4 * 4;
  constexpr Index kStripHeight = 16;  // fills a cache line of each target row
  for (Index first_row = 0; first_row < quad_row_count; first_row += kStripHeight) {
    const Index end_row = std::min(first_row + kStripHeight, quad_row_count);
    for (Index column = 0; column < quad_column_count; column += 4) {
      for (Index row = first_row; row < end_row; row += 4)
        transpose_quad(source.slice_rows(row, 4).slice_columns(column, 4), scale,
                       target.slice_rows(column, 4).slice_columns(row, 4));
    }
  }
  for (Index row = 0; row < source.row_count; ++row) {
    for (Index column = row < quad_row_count ? quad_column_count : 0; column < source.column_count;
         ++column)
      target[column][row] = scale * source[row][column];
  }
}

PackedMatrix::PackedMatrix(Index max_depth, Index column_count)
    : column_count_(column_count), panels_(max_depth, column_count) {}

void PackedMatrix::pack_rows(ConstMatrix source, float scale) {
  depth_ = source.row_count;
  // Reading a few rows at a time keeps both the reads and the writes nearly sequential.
  constexpr Index kRowGroupSize = 8;
  for (Index first_k = 0; first_k < depth_; first_k += kRowGroupSize) {
    const Index end_k = std::min(first_k + kRowGroupSize, depth_);
    for (Index first_column = 0; first_column < column_count_;) {
      const Index width = get_panel_width(column_count_ - first_column);
      float* panel = panels_.data + first_column * depth_;
      for (Index offset = 0; offset < width; offset += kLaneCount) {
        const Index column = first_column + offset;
        const int lane_count = std::min<Index>(kLaneCount, column_count_ - column);
        for (Index k = first_k; k < end_k; ++k)
          store_vector(panel + k * width + offset,
                       scale * load_lanes(source[k] + column, lane_count));
      }
      first_column += width;
    }
  }
}

void PackedMatrix::pack_transposed(ConstMatrix source, float scale) {
  depth_ = source.column_count;
  for (Index first_column = 0; first_column < column_count_;) {
    const Index width = get_panel_width(column_count_ - first_column);
    const Matrix panel{panels_.data + first_column * depth_, depth_, width, width};
    const ConstMatrix rows =
        source.slice_rows(first_column, std::min(width, column_count_ - first_column));
    if (rows.row_count < width) std::fill_n(panel.data, depth_ * width, 0.0f);
    transpose_matrix(rows, scale, panel);
    first_column += width;
  }
}

void multiply_packed(ConstMatrix left, const PackedMatrix& right, const Epilogue& epilogue,
                     Matrix output) {
  const Index depth = right.get_depth(), column_count = right.get_column_count();
  const Index pass_count = std::max<Index>(1, divide_rounding_up(depth, kMaxBlockDepth));
  for (Index first_row = 0; first_row < left.row_count; first_row += kRowChunkSize) {
    const Index end_row = std::min(first_row + kRowChunkSize, left.row_count);
    for (Index pass = 0; pass < pass_count; ++pass) {
      const Index first_k = depth * pass / pass_count;
      Block block{first_k, depth * (pass + 1) / pass_count - first_k, 0, 0};
      const ConstMatrix addend = pass == 0 ? epilogue.addend : ConstMatrix(output);
      const float addend_scale = pass == 0 ? epilogue.addend_scale : 1;
      const float negative_slope = pass == pass_count - 1 ? epilogue.negative_slope : 1;
      for (; block.first_column < column_count; block.first_column = block.end_column) {
        block.end_column = find_block_end(block.first_column, column_count, block.depth);
        for (Index row = first_row; row < end_row; row += kRowBlockSize) {
          const Index row_count = std::min(kRowBlockSize, end_row - row);
          multiply_block(RowMajorOperand{left[row] + first_k, left.stride}, right, block,
                         {addend.slice_rows(row, row_count), addend_scale, negative_slope},
                         output.slice_rows(row, row_count));
        }
      }
    }
  }
}

void add_transposed_product(ConstMatrix left, const PackedMatrix& right, Matrix totals) {
  alignas(Vector) float columns[kMaxBlockDepth * kRowBlockSize];
  for (Index first_k = 0; first_k < left.row_count; first_k += kMaxBlockDepth) {
    const Index depth = std::min(kMaxBlockDepth, left.row_count - first_k);
    for (Index row = 0; row < totals.row_count; row += kRowBlockSize) {
      const Index row_count = std::min(kRowBlockSize, totals.row_count - row);
      for (Index k = 0; k < depth; ++k) {
        const float* source = left[first_k + k] + row;
        float* target = columns + k * kRowBlockSize;
        if (row_count == kRowBlockSize) {
          std::memcpy(target, source, kRowBlockSize * sizeof(float));
          continue;
        }
        for (Index i = 0; i < row_count; i += kLaneCount) {
          const int lane_count = std::min<Index>(kLaneCount, row_count - i);
          store_lanes(target + i, load_lanes(source + i, lane_count),
                      std::min<Index>(kLaneCount, kRowBlockSize - i));
        }
      }
      const Matrix rows = totals.slice_rows(row, row_count);
      multiply_block(ColumnMajorOperand{columns}, right, {first_k, depth, 0, totals.column_count},
                     {.addend = rows}, rows);
    }
  }
}

void add_column_sums(ConstMatrix rows, float* totals) {
  for (Index first_row = 0; first_row < rows.row_count; first_row += kRowBlockSize) {
    const Index end_row = std::min(first_row + kRowBlockSize, rows.row_count);
    for (Index column = 0; column < rows.column_count; column += kLaneCount) {
      const int lane_count = std::min<Index>(kLaneCount, rows.column_count - column);
      Vector sum{};
      for (Index row = first_row; row < end_row; ++row)
        sum += load_lanes(rows[row] + column, lane_count);
      store_lanes(totals + column, sum + load_lanes(totals + column, lane_count), lane_count);
    }
  }
}

}  // namespace simyard::kernels::SIMD_LEVEL
