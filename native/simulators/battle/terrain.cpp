#include "simulators/battle/terrain.hpp"

#include <sys/mman.h>

#include <array>
#include <limits>
#include <new>

namespace simyard::battle {
namespace {

struct Direction {
  int x, y;
};

// Flipping the lowest bit of an index gives the opposite direction.
constexpr std::array<Direction, 8> kDirections = {
    {{1, 0}, {-1, 0}, {0, 1}, {0, -1}, {1, 1}, {-1, -1}, {1, -1}, {-1, 1}}};
constexpr int kSmoothingCells = 8;     // The number of path cells that a waypoint can skip.
constexpr float kProbeSpacing = 0.5f;  // Cells between the samples of a straight path.
constexpr float kProbeClearance = 0.25f;
constexpr float kProbeRoundingError = 1e-3f;  // An upper bound, in cells.

Terrain::Level parse_level(char symbol) {
  switch (symbol) {
    case '.': return Terrain::kLow;
    case '/': return Terrain::kRamp;
    case '^': return Terrain::kHigh;
    case '+': return Terrain::kCliff;
    default: return Terrain::kVoid;
  }
}

Vec get_cell_corner(int x, int y) { return {static_cast<float>(x), static_cast<float>(y)}; }

// Bypasses malloc, which would keep a freed table of up to 16 MB resident in each thread's arena.
std::shared_ptr<std::uint8_t[]> allocate_table(std::size_t size) {
  void* pages = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) throw std::bad_alloc();
  return {static_cast<std::uint8_t*>(pages), [size](std::uint8_t* table) { munmap(table, size); }};
}

}  // namespace

Terrain::Terrain(const Settings::List& rows, int border)
    : width_(static_cast<int>(rows.at(0).as_string().size())),
      height_(static_cast<int>(rows.size())),
      playable_bounds_{get_cell_corner(border, border),
                       get_cell_corner(width_ - border, height_ - border)},
      ground_bounds_{playable_bounds_.high, playable_bounds_.low},
      levels_(width_ * height_, kVoid),
      has_clearance_(levels_.size()) {
  for (int y = border; y < height_ - border; ++y) {
    for (int x = border; x < width_ - border; ++x) {
      levels_[y * width_ + x] = parse_level(rows[height_ - 1 - y].as_string().at(x));
      if (get_level(x, y) == kVoid) continue;
      ground_bounds_.low = {std::min<float>(ground_bounds_.low.x, x),
                            std::min<float>(ground_bounds_.low.y, y)};
      ground_bounds_.high = {std::max<float>(ground_bounds_.high.x, x + 1),
                             std::max<float>(ground_bounds_.high.y, y + 1)};
    }
  }
  std::vector<std::uint8_t> exit_masks(levels_.size());
  for (int cell = 0; cell < std::ssize(levels_); ++cell) {
    exit_masks[cell] = compute_exit_mask(cell % width_, cell / width_);
    has_clearance_[cell] = exit_masks[cell] == 0xff;
  }
  find_largest_level_box();
  if (largest_level_box_.low != ground_bounds_.low ||
      largest_level_box_.high != ground_bounds_.high) {
    compute_paths(exit_masks);
    compute_level_counts();
  }
}

void Terrain::find_largest_level_box() {
  int largest_area = 0;
  // By column: the length of the run of equal levels that ends in this row.
  std::vector<int> run_length(width_);
  for (int y = 0; y < height_; ++y) {
    for (int x = 0; x < width_; ++x) {
      run_length[x] = get_level(x, y) == get_level(x, y - 1) ? run_length[x] + 1 : 1;
      if (get_level(x, y) == kVoid) continue;
      for (int west = x, row_count = height_; get_level(west, y) == get_level(x, y); --west) {
        row_count = std::min(row_count, run_length[west]);
        if (row_count * (x + 1 - west) <= largest_area) continue;
        largest_area = row_count * (x + 1 - west);
        largest_level_box_ = {get_cell_corner(west, y + 1 - row_count),
                              get_cell_corner(x + 1, y + 1)};
      }
    }
  }
}

// Returns a mask of the directions in which a ground unit can leave the cell. A diagonal move
// requires both adjacent cells to be passable.
std::uint8_t Terrain::compute_exit_mask(int x, int y) const {
  std::uint8_t exit_mask = 0;
  for (int direction = 0; direction < 8; ++direction) {
    const auto [dx, dy] = kDirections[direction];
    const Level source_level = get_level(x, y), target_level = get_level(x + dx, y + dy);
    const auto is_passable = [&](Level side) {
      return are_connected(source_level, side) && are_connected(side, target_level);
    };
    exit_mask |= (are_connected(source_level, target_level) && is_passable(get_level(x + dx, y)) &&
                  is_passable(get_level(x, y + dy)))
                 << direction;
  }
  return exit_mask;
}

// Fills `next_direction_` by a breadth-first search from every cell.
void Terrain::compute_paths(const std::vector<std::uint8_t>& exit_masks) {
  const std::size_t cell_count = levels_.size();
  next_direction_ = allocate_table(cell_count * cell_count);
  std::fill_n(next_direction_.get(), cell_count * cell_count, kNoPath);
  std::vector<int> queue;
  for (int goal = 0; goal < static_cast<int>(cell_count); ++goal) {
    std::uint8_t* next_direction = &next_direction_[goal * cell_count];
    queue.assign(1, goal);
    for (std::size_t queue_index = 0; queue_index < queue.size(); ++queue_index) {
      const int cell = queue[queue_index];
      for (int direction = 0; direction < 8; ++direction) {
        const int neighbor = cell + kDirections[direction].y * width_ + kDirections[direction].x;
        if (!(exit_masks[cell] >> direction & 1) || next_direction[neighbor] != kNoPath ||
            neighbor == goal) {
          continue;
        }
        next_direction[neighbor] = direction ^ 1;
        queue.push_back(neighbor);
      }
    }
  }
}

bool Terrain::can_occupy(Level from, Vec to, float clearance, bool climbs) const {
  for (const Vec corner_sign : {Vec{-1, -1}, Vec{-1, 1}, Vec{1, -1}, Vec{1, 1}}) {
    const Level target_level = get_level(to + corner_sign * clearance);
    if (climbs ? target_level == kVoid : !are_connected(target_level, from)) return false;
  }
  return true;
}

Vec Terrain::slide_along_walls(Vec from, Vec to, float clearance, bool climbs) const {
  const Level source_level = get_level(from);
  if (can_occupy(source_level, to, clearance, climbs)) return to;
  // A unit that already lacks clearance, such as after leaving a ramp, may move as long as its
  // center stays walkable.
  if (!can_occupy(source_level, from, clearance, climbs)) {
    return can_occupy(source_level, to, 0, climbs) ? to : from;
  }
  const Vec move = to - from;
  Vec major_axis_end{to.x, from.y}, minor_axis_end{from.x, to.y};
  if (std::abs(move.y) > std::abs(move.x)) std::swap(major_axis_end, minor_axis_end);
  if (can_occupy(source_level, major_axis_end, clearance, climbs)) return major_axis_end;
  return can_occupy(source_level, minor_axis_end, clearance, climbs) ? minor_axis_end : from;
}

void Terrain::compute_level_counts() {
  const int stride = width_ + 1;
  level_counts_.resize((height_ + 1) * stride);
  for (int y = 0; y < height_; ++y) {
    std::uint64_t row_counts = 0;
    for (int x = 0; x < width_; ++x) {
      row_counts += (get_level(x, y) == kLow) + (std::uint64_t{get_level(x, y) == kHigh} << 32);
      level_counts_[(y + 1) * stride + x + 1] = level_counts_[y * stride + x + 1] + row_counts;
    }
  }
}

// Returns whether the cells that `box` touches are all kLow or all kHigh.
bool Terrain::is_on_one_level(Box box) const {
  const int west = static_cast<int>(box.low.x), east = static_cast<int>(box.high.x) + 1;
  const int south = static_cast<int>(box.low.y), north = static_cast<int>(box.high.y) + 1;
  if (west < 0 || south < 0 || east > width_ || north > height_) return false;
  const auto get_counts = [&](int x, int y) { return level_counts_[y * (width_ + 1) + x]; };
  const std::uint64_t counts = get_counts(east, north) - get_counts(west, north) -
                               get_counts(east, south) + get_counts(west, south);
  const std::uint64_t area = (east - west) * (north - south);
  return counts == area || counts == area << 32;
}

bool Terrain::has_straight_path(Vec from, Vec to) const {
  const Box safe_area = largest_level_box_.shrink(kProbeClearance);
  if (safe_area.contains(from) && safe_area.contains(to)) return true;
  const Box path_bounds = {{std::min(from.x, to.x), std::min(from.y, to.y)},
                           {std::max(from.x, to.x), std::max(from.y, to.y)}};
  if (is_on_one_level(path_bounds.shrink(-kProbeClearance - kProbeRoundingError))) return true;
  const int probe_count = static_cast<int>(length(to - from) / kProbeSpacing) + 1;
  const Vec probe_step = (to - from) * (1.0f / probe_count);
  Level previous_level = get_level(from);
  for (int probe = 1; probe <= probe_count; ++probe) {
    const Vec position = from + probe_step * probe;
    if (!has_clearance(position) && !can_occupy(previous_level, position, kProbeClearance, false)) {
      return false;
    }
    previous_level = get_level(position);
  }
  return true;
}

// Returns the center of the nearest walkable cell adjacent to the cell of `position`, or `position`
// if there is none.
Vec Terrain::find_walkable_neighbor(Vec position) const {
  Vec nearest = position;
  float min_squared_distance = std::numeric_limits<float>::max();
  for (const Direction direction : kDirections) {
    const int x = static_cast<int>(position.x) + direction.x;
    const int y = static_cast<int>(position.y) + direction.y;
    const Vec center = get_cell_corner(x, y) + Vec{0.5f, 0.5f};
    const float squared_distance = squared_length(center - position);
    if (!is_walkable(get_level(x, y)) || squared_distance >= min_squared_distance) continue;
    min_squared_distance = squared_distance;
    nearest = center;
  }
  return nearest;
}

Vec Terrain::find_waypoint(Vec from, Vec to) const {
  if (is_flat()) return to;
  const Vec goal = get_level(to) == kCliff ? find_walkable_neighbor(to) : to;
  if (has_straight_path(from, goal)) return to;
  const std::uint8_t* next_direction = &next_direction_[get_cell_index(goal) * levels_.size()];
  int x = static_cast<int>(from.x), y = static_cast<int>(from.y);
  Vec waypoint = to;
  for (int path_index = 0; path_index < kSmoothingCells; ++path_index) {
    const std::uint8_t direction = next_direction[y * width_ + x];
    if (direction == kNoPath) break;
    x += kDirections[direction].x;
    y += kDirections[direction].y;
    const Vec center = get_cell_corner(x, y) + Vec{0.5f, 0.5f};
    if (path_index > 0 && !has_straight_path(from, center)) break;
    waypoint = center;
  }
  return waypoint;
}

}  // namespace simyard::battle
