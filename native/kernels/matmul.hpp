// Register-blocked matrix products for many rows and a small right operand.
#pragma once

#include "kernels/simd.hpp"

namespace simyard::kernels::SIMD_LEVEL {

// A multiple of every tile's row count, so products of this many rows have no partial tile.
constexpr Index kRowBlockSize = 24;
// A deeper product is summed in several passes, so that a panel stays in the L1 cache.
constexpr Index kMaxBlockDepth = 256;

inline Vector apply_leaky_relu(Vector values, float negative_slope) {
  return values < 0 ? values * negative_slope : values;
}

// target = scale * source.T.
void transpose_matrix(ConstMatrix source, float scale, Matrix target);

// The right operand of a product, copied into contiguous panels of a few vectors' width.
class PackedMatrix {
 public:
  // Allocates for up to `max_depth` rows.
  PackedMatrix(Index max_depth, Index column_count);

  void pack_rows(ConstMatrix source, float scale = 1);
  void pack_transposed(ConstMatrix source, float scale = 1);

  Index get_depth() const { return depth_; }
  Index get_column_count() const { return column_count_; }
  const float* get_panel(Index first_column) const { return panels_.data + first_column * depth_; }

 private:
  Index depth_ = 0, column_count_;
  ScratchMatrix panels_;
};

// output = epilogue(left @ right). The addend may be `output` itself.
void multiply_packed(ConstMatrix left, const PackedMatrix& right, const Epilogue& epilogue,
                     Matrix output);

// totals += left.T @ right. It is efficient for 100 to 200 rows, which stay in the cache.
void add_transposed_product(ConstMatrix left, const PackedMatrix& right, Matrix totals);

// totals += rows.sum(0).
void add_column_sums(ConstMatrix rows, float* totals);

}  // namespace simyard::kernels::SIMD_LEVEL
