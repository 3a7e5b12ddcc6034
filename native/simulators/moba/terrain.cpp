#include "simulators/moba/terrain.hpp"

#include <algorithm>

namespace simyard::moba::match {
namespace {

constexpr int kLaneHalfWidth = 3 * kPointsPerCell;

// Returns whether `position` is inside any of `circles` or their 180-degree rotations.
bool is_inside_any(const std::vector<Circle>& circles, Vec position) {
  return std::ranges::any_of(circles, [&](const Circle& circle) {
    return is_within(position - circle.center, circle.radius) ||
           is_within(position + circle.center, circle.radius);
  });
}

bool is_near_segment(Vec from, Vec to, Vec position) {
  const Vec direction = to - from;
  const int projected_length =
      static_cast<int>(dot(position - from, direction) / length(direction));
  const Vec closest_point =
      from + scale_to_length(direction,
                             std::clamp(projected_length, 0, static_cast<int>(length(direction))));
  return is_within(position - closest_point, kLaneHalfWidth);
}

}  // namespace

Terrain::Terrain(const Map& map) {
  for (int row = 0; row < kMapCells; ++row) {
    for (int column = 0; column < kMapCells; ++column) {
      const Vec position = Vec{column, row} * kPointsPerCell +
                           Vec{kPointsPerCell / 2, kPointsPerCell / 2} - map.half_size;
      const bool is_walkable = !is_inside_any(map.forests, position),
                 is_high_ground = is_inside_any(map.plateaus, position);
      walkable[row + kMarginCells] |= std::uint64_t{is_walkable} << (column + kMarginCells);
      high_ground[row + kMarginCells] |= std::uint64_t{is_high_ground} << (column + kMarginCells);
      minimap_walkable_counts[row / kCellsPerPixel * kMinimapSize + column / kCellsPerPixel] +=
          is_walkable;
      const int y = get_coarse_index(position.y), x = get_coarse_index(position.x);
      high_ground_counts[y][x] += is_high_ground;
      walkable_counts[y][x] += is_walkable;
      for (int lane = 1; const Vec corner : map.lane_corners) {
        if (is_near_segment(map.get_base_position(), corner, position) ||
            is_near_segment(corner, map.get_base_position() * -1, position)) {
          lanes[y][x] = static_cast<std::uint8_t>(lane);
        }
        ++lane;
      }
    }
  }
}

}  // namespace simyard::moba::match
