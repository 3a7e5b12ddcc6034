#include "kernels/sparse_matmul.hpp"

#include <array>
#include <bit>

namespace simyard::kernels::SIMD_LEVEL {
namespace {

constexpr Index kSampledRowCount = 16;
// Measured on Zen 3: the time of a multiplication relative to a dense product's, and the time to
// find an element's zeros, in dense multiplications.
constexpr float kSparseMultiplicationCost = 1.9f, kCompressionCost = 16;

static_assert(kMaxBlockDepth <= 256, "A column index must fit in a byte.");
constexpr int kGroupSize = 8;  // columns that are compressed at once

#ifdef __AVX2__
// For each 8-bit mask, the indices of its set bits, one in each byte.
constexpr auto kSetBitIndices = [] {
  std::array<std::uint64_t, 1 << kGroupSize> table{};
  for (unsigned mask = 0; mask < table.size(); ++mask) {
    for (int bit = kGroupSize - 1; bit >= 0; --bit) {
      if (mask >> bit & 1) table[mask] = table[mask] << 8 | bit;
    }
  }
  return table;
}();
#endif

// Appends the nonzero elements of `row`, and returns their count. It may write kGroupSize more.
inline Index compress_row(const float* row, Index length, std::uint8_t* columns, float* values) {
  Index count = 0, column = 0;
#ifdef __AVX2__
  for (; column + kGroupSize <= length; column += kGroupSize) {
    const __m256 group = _mm256_loadu_ps(row + column);
    const unsigned mask =
        _mm256_movemask_ps(_mm256_cmp_ps(group, _mm256_setzero_ps(), _CMP_NEQ_UQ));
    const __m256i lanes = _mm256_cvtepu8_epi32(_mm_loadu_si64(&kSetBitIndices[mask]));
    _mm256_storeu_ps(values + count, _mm256_permutevar8x32_ps(group, lanes));
    const std::uint64_t group_columns = kSetBitIndices[mask] + column * 0x0101010101010101u;
    std::memcpy(columns + count, &group_columns, sizeof group_columns);
    count += std::popcount(mask);
  }
#endif
  for (; column < length; ++column) {
    columns[count] = column;
    values[count] = row[column];
    count += row[column] != 0;
  }
  return count;
}

// Calls `function(vector)` for each vector of a panel's row. Unrolling keeps them in registers.
template <class Function>
[[gnu::always_inline]] inline void visit_panel(const Function& function) {
#pragma GCC unroll 8
  for (int vector = 0; vector < kWidePanelVectorCount; ++vector) function(vector);
}

template <bool kIsPadded>
[[gnu::flatten]] void multiply_panel(const SparseMatrix& left, const float* panel,
                                     const Epilogue epilogue, const Matrix output) {
  const std::uint8_t* columns = left.get_columns();
  const float* values = left.get_values();
  // Calls `function(vector, offset, lane_count)` for each vector that has output columns.
  const auto visit_outputs = [&](const auto& function) {
    visit_panel([&](int vector) {
      const Index offset = vector * kLaneCount;
      const int lane_count =
          kIsPadded ? std::min<Index>(kLaneCount, output.column_count - offset) : kLaneCount;
      if (lane_count > 0) function(vector, offset, lane_count);
    });
  };
  for (Index row = 0; row < output.row_count; ++row) {
    Vector sums[kWidePanelVectorCount];
    visit_panel([&](int vector) {
      sums[vector] = Vector{};
      if (vector * kLaneCount % 16 == 0) __builtin_prefetch(output[row] + vector * kLaneCount, 1);
    });
    for (Index i = left.get_offset(row), end = left.get_offset(row + 1); i < end; ++i) {
      const float* right_row = panel + columns[i] * kWidePanelWidth;
      visit_panel([&](int vector) {
        sums[vector] += values[i] * load_vector(right_row + vector * kLaneCount);
      });
    }
    if (epilogue.addend) {
      visit_outputs([&](int vector, Index offset, int lane_count) {
        sums[vector] +=
            epilogue.addend_scale * load_lanes(epilogue.addend[row] + offset, lane_count);
      });
    }
    if (epilogue.negative_slope != 1) {
      visit_panel([&](int vector) {
        sums[vector] = apply_leaky_relu(sums[vector], epilogue.negative_slope);
      });
    }
    visit_outputs([&](int vector, Index offset, int lane_count) {
      store_lanes(output[row] + offset, sums[vector], lane_count);
    });
  }
}

template <bool kIsFirstPanel>
[[gnu::flatten]] void add_sampled_panel(ConstMatrix left, const float* right,
                                        const SparseMatrix& pattern, float* partial_sums) {
  const std::uint8_t* columns = pattern.get_columns();
  for (Index row = 0; row < left.row_count; ++row) {
    Vector left_row[kWidePanelVectorCount];
    visit_panel(
        [&](int vector) { left_row[vector] = load_vector(left[row] + vector * kLaneCount); });
    for (Index i = pattern.get_offset(row), end = pattern.get_offset(row + 1); i < end; ++i) {
      const float* right_row = right + columns[i] * kWidePanelWidth;
      Vector sums[2] = {};  // Two chains halve the latency.
      if (!kIsFirstPanel) sums[0] = load_vector(partial_sums + i * kLaneCount);
      visit_panel([&](int vector) {
        sums[vector % 2] += left_row[vector] * load_vector(right_row + vector * kLaneCount);
      });
      store_vector(partial_sums + i * kLaneCount, sums[0] + sums[1]);
    }
  }
}

inline float add_lanes(const float* lanes) {
  Quad sum;
  std::memcpy(&sum, lanes, sizeof sum);
  for (int offset = 4; offset < kLaneCount; offset += 4) {
    Quad next;
    std::memcpy(&next, lanes + offset, sizeof next);
    sum += next;
  }
  sum += Quad{sum[2], sum[3], sum[2], sum[3]};
  return sum[0] + sum[1];
}

}  // namespace

SparseMatrix::SparseMatrix(Index max_row_count, Index max_column_count)
    : offsets_(max_row_count + 1),
      columns_(max_row_count * max_column_count + kGroupSize),
      values_(1, columns_.size()) {}

void SparseMatrix::compress_rows(ConstMatrix source) {
  Index offset = 0;
  for (Index row = 0; row < source.row_count; ++row) {
    offset += compress_row(source[row], source.column_count, columns_.data() + offset,
                           values_.data + offset);
    offsets_[row + 1] = offset;
  }
}

WidePanelMatrix::WidePanelMatrix(Index max_row_count, Index column_count)
    : column_count_(column_count),
      panels_(max_row_count, round_up(column_count, kWidePanelWidth)) {}

void WidePanelMatrix::pack_rows(ConstMatrix source) {
  row_count_ = source.row_count;
  const Index full_width = column_count_ / kWidePanelWidth * kWidePanelWidth;
  if (full_width < column_count_) fill_zeros(get_panel(full_width));
  for (Index row = 0; row < row_count_; ++row) {
    for (Index column = 0; column < full_width; column += kWidePanelWidth) {
      visit_panel([&](int vector) {
        const Index offset = vector * kLaneCount;
        store_vector(get_panel(column)[row] + offset, load_vector(source[row] + column + offset));
      });
    }
    if (full_width < column_count_)
      std::copy(source[row] + full_width, source[row] + column_count_, get_panel(full_width)[row]);
  }
}

void WidePanelMatrix::pack_transposed(ConstMatrix source, float scale) {
  row_count_ = source.column_count;
  for (Index column = 0; column < column_count_; column += kWidePanelWidth) {
    const Index width = std::min(kWidePanelWidth, column_count_ - column);
    if (width < kWidePanelWidth) fill_zeros(get_panel(column));
    transpose_matrix(source.slice_rows(column, width), scale, get_panel(column));
  }
}

float estimate_density(ConstMatrix matrix) {
  if (matrix.row_count == 0 || matrix.column_count == 0) return 1;
  Index nonzero_count = 0;
  for (Index sample = 0; sample < kSampledRowCount; ++sample) {
    const float* row = matrix[sample * matrix.row_count / kSampledRowCount];
    for (Index i = 0; i < matrix.column_count; ++i) nonzero_count += row[i] != 0;
  }
  return static_cast<float>(nonzero_count) / (kSampledRowCount * matrix.column_count);
}

float estimate_sparse_cost(float density, Index column_count) {
  const float multiplication_count = density * round_up(column_count, kWidePanelWidth);
  return (kSparseMultiplicationCost * multiplication_count + kCompressionCost) /
         std::max<Index>(column_count, 1);
}

void multiply_sparse(const SparseMatrix& left, const WidePanelMatrix& right,
                     const Epilogue& epilogue, Matrix output) {
  for (Index column = 0; column < output.column_count; column += kWidePanelWidth) {
    const Index width = std::min(kWidePanelWidth, output.column_count - column);
    const auto multiply = width < kWidePanelWidth ? multiply_panel<true> : multiply_panel<false>;
    multiply(left, right.get_panel(column).data,
             {epilogue.addend.slice_columns(column, width), epilogue.addend_scale,
              epilogue.negative_slope},
             output.slice_columns(column, width));
  }
}

void multiply_sampled(const WidePanelMatrix& left, const WidePanelMatrix& right,
                      const SparseMatrix& pattern, float* partial_sums, Matrix output) {
  for (Index column = 0; column < left.get_column_count(); column += kWidePanelWidth) {
    const auto add_panel = column == 0 ? add_sampled_panel<true> : add_sampled_panel<false>;
    add_panel(left.get_panel(column), right.get_panel(column).data, pattern, partial_sums);
  }
  const std::uint8_t* columns = pattern.get_columns();
  for (Index row = 0; row < output.row_count; ++row) {
    std::fill_n(output[row], output.column_count, 0.0f);
    for (Index i = pattern.get_offset(row), end = pattern.get_offset(row + 1); i < end; ++i)
      output[row][columns[i]] = add_lanes(partial_sums + i * kLaneCount);
  }
}

}  // namespace simyard::kernels::SIMD_LEVEL
