// The terrain grid: walkability tests and pathfinding around walls and cliffs.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <vector>

#include "core/settings.hpp"
#include "simulators/battle/vec.hpp"

namespace simyard::battle {

// An axis-aligned rectangle that includes its edges.
struct Box {
  Vec low, high;

  Box shrink(float margin) const { return {low + Vec{margin, margin}, high - Vec{margin, margin}}; }
  bool contains(Vec point) const { return clamp(point) == point; }
  Vec clamp(Vec point) const {
    return {std::min(std::max(point.x, low.x), high.x), std::min(std::max(point.y, low.y), high.y)};
  }
};

class Terrain {
 public:
  // A ground unit can move between cells whose levels differ by at most 1. Only a striding unit
  // can enter a kCliff cell.
  enum Level : std::uint8_t { kVoid = 0, kLow = 2, kRamp, kHigh, kCliff = 6 };

  static bool is_walkable(Level level) { return level != kVoid && level != kCliff; }

  // `rows` has one string per grid row, north first. The outermost `border` cells are not playable.
  Terrain(const Settings::List& rows, int border);

  int get_width() const { return width_; }
  int get_height() const { return height_; }
  // The area that air units can reach.
  const Box& get_playable_bounds() const { return playable_bounds_; }
  // The bounding box of all walkable cells.
  const Box& get_ground_bounds() const { return ground_bounds_; }
  // The largest rectangle of walkable cells on a single level.
  const Box& get_largest_level_box() const { return largest_level_box_; }
  // Whether that rectangle covers all walkable cells.
  bool is_flat() const { return !next_direction_; }

  bool contains(int x, int y) const { return x >= 0 && x < width_ && y >= 0 && y < height_; }
  Level get_level(int x, int y) const { return contains(x, y) ? levels_[y * width_ + x] : kVoid; }
  Level get_level(Vec position) const {
    return get_level(static_cast<int>(position.x), static_cast<int>(position.y));
  }

  // Returns whether this cell and its eight neighbors are free of walls and cliffs.
  bool has_clearance(Vec position) const { return has_clearance_[get_cell_index(position)]; }
  // Returns whether a unit on level `from` can occupy `to` while keeping `clearance` (less than
  // 0.5) from every wall. A unit that `climbs` ignores cliffs.
  bool can_occupy(Level from, Vec to, float clearance, bool climbs) const;
  // Returns the end point of a short move that slides along any wall that blocks it.
  Vec slide_along_walls(Vec from, Vec to, float clearance, bool climbs) const;
  // Returns `to` if the straight path to it is walkable, otherwise the next point of a detour.
  Vec find_waypoint(Vec from, Vec to) const;

 private:
  static constexpr std::uint8_t kNoPath = 8;

  static bool are_connected(Level a, Level b) { return is_walkable(a) && a - b <= 1 && b - a <= 1; }
  int get_cell_index(Vec position) const {
    return static_cast<int>(position.y) * width_ + static_cast<int>(position.x);
  }
  std::uint8_t compute_exit_mask(int x, int y) const;
  void compute_level_counts();
  bool is_on_one_level(Box box) const;
  bool has_straight_path(Vec from, Vec to) const;
  Vec find_walkable_neighbor(Vec position) const;
  void find_largest_level_box();
  void compute_paths(const std::vector<std::uint8_t>& exit_masks);

  int width_, height_;
  Box playable_bounds_, ground_bounds_, largest_level_box_;
  std::vector<Level> levels_;
  std::vector<std::uint8_t> has_clearance_;
  // [height + 1, width + 1]: the numbers of kLow cells and, in the upper 32 bits, of kHigh cells
  // southwest of each cell corner. Empty for flat terrain.
  std::vector<std::uint64_t> level_counts_;
  // [goal cell, cell]: the first direction of a shortest path, or null for flat terrain.
  // simulators/battle/memory.py estimates its size.
  std::shared_ptr<std::uint8_t[]> next_direction_;
};

}  // namespace simyard::battle
