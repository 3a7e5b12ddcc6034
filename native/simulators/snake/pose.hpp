// Egocentric features of Snake's `cells` view, for policies. Memory-safe for arbitrary cell values.
#pragma once

#include <cstdint>
#include <vector>

#include "simulators/snake/snake.hpp"

namespace simyard::egocentric {

// Cell indices are row-major. A missing element, such as food on a full board, has index 0.
struct Pose {
  std::int64_t head, heading, food, tail;
  std::int64_t free_cell_count;  // The number of cells that are empty or hold food.
};

inline bool is_free_cell(std::uint8_t cell) {
  return (cell == Snake::kEmpty) | (cell == Snake::kFood);
}

// Locates the head, food and tail on a [rows, columns] `board`, and derives the heading.
Pose compute_pose(const std::uint8_t* board, int rows, int columns);

// Extracts the square window centered on the head from one layer of the board, rotated so that the
// heading points up.
class WindowExtractor {
 public:
  WindowExtractor(int rows, int columns, int radius);

  int get_cell_count() const { return side_ * side_; }
  // Writes get_cell_count() bytes to `output`. Cells outside the board are set to `padding_value`.
  void extract(const std::uint8_t* layer, const Pose& pose, std::uint8_t padding_value,
               std::uint8_t* output);

 private:
  int rows_, columns_, radius_, side_;
  std::vector<std::uint8_t> unrotated_;
};

}  // namespace simyard::egocentric
