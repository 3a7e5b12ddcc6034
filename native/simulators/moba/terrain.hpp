// The 5v5 map rasterized to grids. Positions are in a side's own frame, in which the map is
// identical for both sides.
#pragma once

#include "simulators/moba/config.hpp"

namespace simyard::moba::match {

constexpr int kMapCells = 48;    // Width and height of the map.
constexpr int kMarginCells = 8;  // Padding around the map; also the maximum vision radius.
constexpr int kPatchSize = 8, kPatchStride = 2;  // Samples per patch row; cells per sample.
constexpr int kMinimapSize = 12, kCellsPerPixel = kMapCells / kMinimapSize;

// One bit per cell, including the margin. Each word is a row, from south to north.
using CellMask = std::array<std::uint64_t, kMapCells + 2 * kMarginCells>;

inline int get_cell_index(int coordinate) {
  return coordinate / kPointsPerCell - (coordinate % kPointsPerCell < 0) + kMapCells / 2;
}
inline bool is_cell_set(const CellMask& cells, Vec position) {
  const std::uint64_t row = cells[get_cell_index(position.y) + kMarginCells];
  return row >> (get_cell_index(position.x) + kMarginCells) & 1;
}

struct Terrain {
  static constexpr int kCoarseSize = kMapCells / kPatchStride + kPatchSize;
  using Plane = std::array<std::array<std::uint8_t, kCoarseSize>, kCoarseSize>;

  explicit Terrain(const Map& map);

  static int get_coarse_index(int coordinate) {
    return get_cell_index(coordinate) / kPatchStride + kPatchSize / 2;
  }
  // Returns the zero-based lane index, or -1 if `position` is in no lane.
  int get_lane_at(Vec position) const {
    return lanes[get_coarse_index(position.y)][get_coarse_index(position.x)] - 1;
  }

  CellMask walkable{}, high_ground{};
  // Padded planes from which observation patches are cropped.
  Plane high_ground_counts{}, walkable_counts{}, lanes{};
  std::array<std::uint8_t, kMinimapSize * kMinimapSize> minimap_walkable_counts{};
};

}  // namespace simyard::moba::match
