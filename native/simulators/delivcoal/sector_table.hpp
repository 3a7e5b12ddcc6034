// Precomputed cell sets for estimating the area that exploring a sector would reveal.
#pragma once

#include <array>
#include <vector>

#include "core/exports.hpp"
#include "simulators/delivcoal/cells.hpp"

namespace simyard::delivcoal {

constexpr int kNumSectors = 8;
SIMYARD_EXPORT_CONSTANT(delivcoal, kNumSectors);
constexpr float kDiagonal = 0.70710678f;
// Unit vectors, clockwise from the east. The y axis points down.
constexpr std::array<Point, kNumSectors> kSectorDirections = {{{1, 0},
                                                               {kDiagonal, kDiagonal},
                                                               {0, 1},
                                                               {-kDiagonal, kDiagonal},
                                                               {-1, 0},
                                                               {-kDiagonal, -kDiagonal},
                                                               {0, -1},
                                                               {kDiagonal, -kDiagonal}}};
constexpr float kMaxSensorRadius = 0.5f;

class SectorTable {
 public:
  SectorTable() : discs_(kNumRadii * kNumCells), sector_cells_(kNumCells * kNumSectors) {
    for (int cell = 0; cell < kNumCells; ++cell) {
      const Point center = get_cell_center(cell);
      for (int radius_index = 0; radius_index < kNumRadii; ++radius_index) {
        discs_[radius_index * kNumCells + cell] =
            CellSet::from_disc(center, radius_index * kRadiusStep);
      }
      for (int other = 0; other < kNumCells; ++other) {
        if (other == cell) continue;
        sector_cells_[cell * kNumSectors + find_sector(center, get_cell_center(other))].add(other);
      }
    }
  }

  // Approximates the cells sensed on the path from `from` to `to` as the union of three discs, each
  // snapped to the nearest cell center.
  CellSet estimate_swept_cells(Point from, Point to, float sensor_radius) const {
    const CellSet* discs =
        &discs_[static_cast<int>(sensor_radius / kRadiusStep + 0.5f) * kNumCells];
    CellSet sensed_cells = discs[get_cell_index(to)];
    sensed_cells |= discs[get_cell_index(allocation::interpolate_point(from, to, 1 / 3.0f))];
    sensed_cells |= discs[get_cell_index(allocation::interpolate_point(from, to, 2 / 3.0f))];
    return sensed_cells;
  }

  // Returns all cells in the direction of `sector` from `from`, up to the edge of the map.
  const CellSet& get_sector_cells(Point from, int sector) const {
    return sector_cells_[get_cell_index(from) * kNumSectors + sector];
  }

  // Returns the sector whose direction is closest to the direction from `from` to `to`.
  static int find_sector(Point from, Point to) {
    const auto project = [&](Point direction) {
      return direction.x * (to.x - from.x) + direction.y * (to.y - from.y);
    };
    return static_cast<int>(std::ranges::max_element(kSectorDirections, {}, project) -
                            kSectorDirections.begin());
  }

 private:
  static constexpr float kRadiusStep = 0.25f / kGridSize;
  static constexpr int kNumRadii = static_cast<int>(kMaxSensorRadius / kRadiusStep) + 1;

  std::vector<CellSet> discs_, sector_cells_;
};

}  // namespace simyard::delivcoal
