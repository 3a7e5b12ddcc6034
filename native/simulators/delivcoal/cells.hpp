// The map's grid. Tasks are located at cell centers, so a cell whose center has been sensed
// contains no hidden task.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>

#include "simulators/allocation/plane.hpp"

namespace simyard::delivcoal {

// Cell indices are row-major.
constexpr int kGridSize = 16, kNumCells = kGridSize * kGridSize;

inline Point get_cell_center(int cell) {
  return {(cell % kGridSize + 0.5f) / kGridSize, (cell / kGridSize + 0.5f) / kGridSize};
}

inline int get_cell_index(Point position) {
  const auto to_grid_index = [](float coordinate) {
    return std::clamp(static_cast<int>(coordinate * kGridSize), 0, kGridSize - 1);
  };
  return to_grid_index(position.y) * kGridSize + to_grid_index(position.x);
}

// A set of grid cells, stored as a bitset.
struct CellSet {
  // Returns the cells whose centers are within `radius` of `position`. `radius` must be at most 1.
  static CellSet from_disc(Point position, float radius) {
    // Coordinates are in cells, relative to the first cell's center. Adding kFloorOffset makes them
    // positive, so that integer truncation rounds down.
    constexpr int kFloorOffset = 2 * kGridSize;
    const auto next_grid_index = [](float coordinate) {
      return std::clamp(int(coordinate + kFloorOffset) - kFloorOffset + 1, 0, kGridSize);
    };
    const float x = position.x * kGridSize - 0.5f, y = position.y * kGridSize - 0.5f;
    const float radius_in_cells = radius * kGridSize;
    CellSet cells;
    for (int row = next_grid_index(y - radius_in_cells), end = next_grid_index(y + radius_in_cells);
         row < end; ++row) {
      const float half_width =
          std::sqrt(std::max(radius_in_cells * radius_in_cells - (row - y) * (row - y), 0.0f));
      const std::uint64_t row_bits =
          (1u << next_grid_index(x + half_width)) - (1u << next_grid_index(x - half_width));
      cells.words[row * kGridSize / 64] |= row_bits << (row * kGridSize % 64);
    }
    return cells;
  }

  bool contains(int cell) const { return words[cell / 64] >> cell % 64 & 1; }
  void add(int cell) { words[cell / 64] |= std::uint64_t{1} << cell % 64; }

  CellSet& operator|=(const CellSet& other) {
    for (std::size_t word = 0; word < words.size(); ++word) words[word] |= other.words[word];
    return *this;
  }

  // Returns the fraction of the map that is in this set and not in `other`.
  float compute_area_excluding(const CellSet& other) const {
    int cell_count = 0;
    for (std::size_t word = 0; word < words.size(); ++word) {
      cell_count += std::popcount(words[word] & ~other.words[word]);
    }
    return static_cast<float>(cell_count) / kNumCells;
  }

  float compute_area() const { return compute_area_excluding({}); }

  std::array<std::uint64_t, kNumCells / 64> words{};
};

}  // namespace simyard::delivcoal
