// The inputs of the `window` and `lanes` policies, computed from Snake's `cells` view.
#pragma once

#include <cstdint>
#include <vector>

#include "simulators/snake/pose.hpp"

namespace simyard::egocentric {

// An egocentric offset from the head has three embeddings: one for a nearby cell, and one for each
// axis. Offsets beyond these radii, in cells, are clipped.
constexpr int kCellRadius = 9, kAxisRadius = 24;
constexpr int kCellBucketCount = 2 * kCellRadius + 1, kAxisBucketCount = 2 * kAxisRadius + 1;
// The food's embeddings are followed by the tail's.
constexpr int kOffsetEmbeddingCount =
    2 * (kCellBucketCount * kCellBucketCount + 2 * kAxisBucketCount);
constexpr int kOffsetIndexCount = 6, kPositionIndexCount = 2, kMoveCount = 4;

// One board's rows of the feature arrays.
struct FeatureRow {
  std::uint8_t* window;  // centered on the head and facing up; 1 marks an occupied cell
  std::int32_t* embedding_indices;
  std::uint8_t* turns;  // the clockwise quarter turns from the heading to each move
  // These two are written only with `uses_position`.
  float* free_space;   // +2 on an empty board, and -2 on a full one
  std::int32_t* head;  // the cell's row-major index
};

// With `uses_position`, the window marks the free cells instead, and two more indices select an
// embedding by the heading with the head's cell, and with its row's and column's parities.
class FeatureWriter {
 public:
  FeatureWriter(int rows, int columns, int radius, bool uses_position);

  int get_window_size() const { return side_ * side_; }
  int get_index_count() const { return kOffsetIndexCount + uses_position_ * kPositionIndexCount; }
  // `board` is [rows, columns], and its border must consist of walls.
  void write_features(const std::uint8_t* board, const FeatureRow& output);

 private:
  struct Cell {
    int x, y;
  };

  Cell locate_cell(int index) const { return {index % columns_, index / columns_}; }
  void write_window(const std::uint8_t* board, Cell head, int heading, std::uint8_t* window);

  int rows_, columns_, radius_, side_;
  bool uses_position_;
  std::vector<int> column_offsets_;  // each window column's contribution to a board index
};

}  // namespace simyard::egocentric
