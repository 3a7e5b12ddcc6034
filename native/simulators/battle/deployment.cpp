#include "simulators/battle/deployment.hpp"

#include <algorithm>
#include <numeric>
#include <ranges>
#include <span>
#include <tuple>

#include "simulators/battle/team_view.hpp"

namespace simyard::battle {
namespace {

constexpr float kSpawnGap = 1.0f / 1024;
// A lattice point is occupied within this fraction of the sum of two units' radii.
constexpr float kOccupiedFraction = 0.9f;
constexpr int kLatticeRadius = 48;      // Lattice points from the center to the edge.
constexpr float kReflectionMargin = 1;  // Empty cells on each side of the line of reflection.
// A surrounding group's minimum offset from the center on each axis.
constexpr float kMinSurroundOffset = 2;

// Returns the offsets that a group fills, in fill order, in units of one body diameter.
std::vector<Vec> make_lattice() {
  std::vector<Vec> offsets;
  for (int x = -kLatticeRadius; x <= kLatticeRadius; ++x) {
    for (int y = -kLatticeRadius; y <= kLatticeRadius; ++y) {
      offsets.push_back({static_cast<float>(x), static_cast<float>(y)});
    }
  }
  // At equal distances, each offset in the southeast quadrant is followed by its three
  // counterclockwise rotations.
  std::ranges::sort(offsets, {}, [](Vec offset) {
    int rotation_count = 0;
    for (; offset != Vec{} && (offset.x < 0 || offset.y >= 0); ++rotation_count) {
      offset = {offset.y, -offset.x};
    }
    return std::tuple(squared_length(offset), offset.x, rotation_count);
  });
  return offsets;
}

// Appends units to a vector, at the positions where the game would create them.
class UnitPlacer {
 public:
  UnitPlacer(const Config& config, std::vector<Unit>& units) : config_(config), units_(units) {
    units.clear();
  }

  // Adds a unit at the free lattice position nearest to `point`, or closer if it fits. If none is
  // free, adds it at `point` and returns false.
  bool add_unit(int type_index, Vec point) {
    static const std::vector<Vec> lattice = make_lattice();
    const UnitType& type = config_.unit_types[type_index];
    const Terrain& terrain = config_.terrain;
    point = (type.movement_type == UnitType::kFlies ? terrain.get_playable_bounds()
                                                    : terrain.get_ground_bounds())
                .shrink(type.get_clearance())
                .clamp(point);
    const float width = 2 * type.radius;
    if (type_index != last_type_index_ || point != last_point_) lattice_index_ = 0;
    last_type_index_ = type_index;
    last_point_ = point;
    while (lattice_index_ < lattice.size() &&
           !is_free(type, point + lattice[lattice_index_] * width, point))
      ++lattice_index_;
    const bool found = lattice_index_ < lattice.size();
    const Vec position = found ? move_inward(type, lattice[lattice_index_] * width, point) : point;
    Unit& unit = units_.emplace_back();
    unit.type_index = type_index;
    unit.position = unit.goal =
        terrain.get_playable_bounds().shrink(type.get_clearance()).clamp(position);
    unit.facing = {0, -1};
    unit.health = type.health;
    unit.shield = type.shield;
    unit.energy = type.healer.initial_energy;
    return found;
  }

 private:
  bool is_on_terrain(const UnitType& type, Vec position, Vec point) const {
    const Terrain& terrain = config_.terrain;
    // A position may overhang the playable bounds, and `add_unit` then clamps it.
    const Box& bounds = terrain.get_playable_bounds();
    if (!bounds.shrink(kMinClearance).contains(position)) return false;
    position = bounds.shrink(type.get_clearance() + kSpawnGap).clamp(position);
    return type.movement_type == UnitType::kFlies ||
           terrain.can_occupy(terrain.get_level(point), position, type.get_clearance(),
                              type.movement_type == UnitType::kStrides);
  }

  // Returns the sum of the radii, or 0 if the units are in different collision layers.
  float get_radius_sum(const UnitType& type, const Unit& other) const {
    const UnitType& other_type = config_.unit_types[other.type_index];
    return type.is_in_air_layer() == other_type.is_in_air_layer() ? type.radius + other_type.radius
                                                                  : 0;
  }

  bool is_free(const UnitType& type, Vec position, Vec point) const {
    return is_on_terrain(type, position, point) &&
           std::ranges::none_of(units_, [&](const Unit& other) {
             const float min_distance = kOccupiedFraction * get_radius_sum(type, other);
             return squared_length(position - other.position) < min_distance * min_distance;
           });
  }

  // Halves `offset`, and pushes that position out of each unit that it overlaps, newest first.
  // Returns the result if it is free and within one radius of the halved offset, and otherwise
  // `point + offset`.
  Vec move_inward(const UnitType& type, Vec offset, Vec point) const {
    const Vec midpoint = point + offset * 0.5f;
    Vec position = midpoint;
    const auto get_contact_distance = [&](const Unit& other) {
      return std::max(0.0f, get_radius_sum(type, other) - 2 * kOverlapTolerance);
    };
    const auto overlaps = [&](const Unit& other) {
      const float contact_distance = get_contact_distance(other);
      return squared_length(position - other.position) < contact_distance * contact_distance;
    };
    for (const Unit& other : std::views::reverse(units_)) {
      if (!overlaps(other)) continue;
      position = other.position +
                 normalize(position - other.position) * (get_contact_distance(other) + kSpawnGap);
    }
    const bool fits = is_within(position - midpoint, type.radius) &&
                      is_on_terrain(type, position, point) &&
                      std::ranges::none_of(units_, overlaps);
    return fits ? position : point + offset;
  }

  const Config& config_;
  std::vector<Unit>& units_;
  int last_type_index_ = -1;  // The search resumes at `lattice_index_` for the same type and point.
  Vec last_point_;
  std::size_t lattice_index_ = 0;
};

// A team's agents are numbered by type and then by position.
std::tuple<int, float, float> get_agent_sort_key(const Unit& unit) {
  return {unit.type_index, unit.position.x, unit.position.y};
}

void sort_allies(const Config& config, std::vector<Unit>& units) {
  std::ranges::stable_sort(units.begin(), units.begin() + config.ally_count, {},
                           get_agent_sort_key);
}

Vec sample_point(Box box, Random& random) {
  const float x = random.uniform(), y = random.uniform();
  return {box.low.x + x * (box.high.x - box.low.x), box.low.y + y * (box.high.y - box.low.y)};
}

// Samples a type for each element of `team`, and resamples while all are support units.
void sample_team(const TeamDistribution& team_distribution, std::span<int> team, Random& random) {
  for (bool support_only = !team.empty(); support_only;) {
    for (int& type : team) {
      float remaining_weight = random.uniform();
      auto entry = team_distribution.entries.begin();
      while (entry + 1 != team_distribution.entries.end() &&
             (remaining_weight -= entry->weight) >= 0)
        ++entry;
      type = entry->type_index;
      support_only &= entry->is_support;
    }
  }
}

// Places the allies uniformly in the west half. Enemy i mirrors ally i, and any additional enemies
// are placed uniformly in the east half.
void sample_reflected_positions(const Config& config, std::span<Vec> points, Random& random) {
  const float width = config.terrain.get_width(), height = config.terrain.get_height();
  for (int ally = 0; ally < config.ally_count; ++ally) {
    points[ally] = sample_point({{0, 0}, {width / 2 - kReflectionMargin, height}}, random);
    if (ally < config.enemy_count) {
      points[config.ally_count + ally] = {width - points[ally].x, points[ally].y};
    }
  }
  for (Vec& extra :
       points.subspan(config.ally_count + std::min(config.ally_count, config.enemy_count))) {
    extra = sample_point({{width / 2, 0}, {width, height}}, random);
  }
}

// Places the allies at the center, and the enemies in one to four groups on different diagonals.
// If agents play both teams, each is at the center with equal probability.
void sample_surrounded_positions(const Config& config, std::span<Vec> points, Random& random) {
  const Side outer_side =
      config.opponent == Controller::kAgent && random.uniform_int(2) ? kAllies : kEnemies;
  const Vec center = {config.terrain.get_width() / 2.0f, config.terrain.get_height() / 2.0f};
  std::array<Vec, 4> group_positions = {{{-1, -1}, {-1, 1}, {1, 1}, {1, -1}}};
  const int group_count = 1 + random.uniform_int(4);
  for (int group = 0; group < group_count; ++group) {
    std::swap(group_positions[group], group_positions[group + random.uniform_int(4 - group)]);
    const Vec sign = group_positions[group], inner = sign * kMinSurroundOffset;
    const Vec corner = {sign.x * center.x, sign.y * center.y};
    group_positions[group] = center + inner + (corner - inner) * random.uniform();
  }
  std::array<int, 4> sizes{};
  for (int unit = 0; unit < config.count_units(outer_side); ++unit) {
    ++sizes[random.uniform_int(group_count)];
  }
  std::ranges::fill(points, center);
  auto next = points.begin() + config.get_side_begin(outer_side);
  for (int group = 0; group < group_count; ++group) {
    next = std::fill_n(next, sizes[group], group_positions[group]);
  }
}

void sample_units(const Config& config, State& state) {
  std::array<int, kMaxUnits> type_buffer;
  std::array<Vec, kMaxUnits> point_buffer;
  const std::span unit_types = std::span(type_buffer).first(config.count_units());
  const std::span points = std::span(point_buffer).first(config.count_units());
  const int shared_count = std::min(config.ally_count, config.enemy_count);
  sample_team(*config.team_distribution, unit_types.first(shared_count), state.random);
  std::copy_n(unit_types.begin(), shared_count, unit_types.begin() + config.ally_count);
  sample_team(*config.team_distribution, unit_types.first(config.ally_count).subspan(shared_count),
              state.random);
  sample_team(*config.team_distribution, unit_types.subspan(config.ally_count + shared_count),
              state.random);
  const bool surrounded = state.random.uniform() < config.team_distribution->surrounded_probability;
  (surrounded ? sample_surrounded_positions : sample_reflected_positions)(config, points,
                                                                          state.random);
  UnitPlacer placer(config, state.units);
  for (int unit = 0; unit < config.count_units(); ++unit) {
    placer.add_unit(unit_types[unit], points[unit]);
  }
}

void apply_placements(const Config& config, State& state) {
  UnitPlacer placer(config, state.units);
  for (int unit = 0; unit < config.count_units(); ++unit) {
    placer.add_unit(config.placements.at(unit).type_index, config.placements.at(unit).position);
  }
}

// Places the units of a map that has no fixed groups. Returns false for any other map.
bool place_episode_units(const Config& config, State& state) {
  if (!config.placements.empty()) {
    apply_placements(config, state);
  } else if (config.team_distribution) {
    sample_units(config, state);
  } else {
    return false;
  }
  return true;
}

// Reproduces the game's enemy order: from the last created to the first, each enemy is randomly
// prepended or appended.
template <class Range, class Item>
void shuffle_enemies(const Range& created, std::span<Item> shuffled, Random& random) {
  std::size_t front = 0, back = shuffled.size() - 1;
  for (const Item& item : created) shuffled[random.uniform_int(2) ? front++ : back--] = item;
}

void add_groups(const Config& config, Side side, UnitPlacer& placer) {
  int group_index = 0;
  for (const UnitGroup& group : config.groups[side]) {
    for (int placed_count = 0; placed_count < group.count; ++placed_count) {
      if (placer.add_unit(group.type_index, group.position)) continue;
      throw_error<OptionError>("map: ", side == kAllies ? "allies." : "enemies.", group_index,
                               ": the ground has room for only ", placed_count, " of these ",
                               group.count, " units");
    }
    ++group_index;
  }
}

void reset_counters(State& state) {
  state.step_count = state.now = 0;
  state.counters = {};
}

// Orders the enemies to attack-move in formation, so that their centroid reaches the objective, and
// applies the first loop of that movement.
void order_attack_move(const Config& config, std::span<Unit> enemies, Random& random) {
  Vec center;
  for (const Unit& unit : enemies) center = center + unit.position * (1.0f / enemies.size());
  const Vec displacement = sample_point(*config.objective, random) - center;
  const Vec heading = normalize(displacement);
  for (Unit& unit : enemies) {
    const UnitType& type = config.unit_types[unit.type_index];
    const Box bounds = config.terrain.get_ground_bounds().shrink(type.get_clearance());
    unit.goal = bounds.clamp(unit.position + displacement);
    if (!Terrain::is_walkable(config.terrain.get_level(unit.goal))) {
      unit.goal = bounds.clamp(center + displacement);
    }
    unit.has_goal = true;
    unit.facing = heading;
    if (type.acceleration > 0 || !config.terrain.has_clearance(unit.position)) continue;
    unit.velocity = heading * type.speed;
    unit.position = unit.position + unit.velocity;
  }
}

}  // namespace

std::vector<Unit> create_initial_units(const Config& config) {
  std::vector<Unit> units;
  UnitPlacer placer(config, units);
  for (const Side side : {kAllies, kEnemies}) add_groups(config, side, placer);
  sort_allies(config, units);
  return units;
}

std::vector<Unit> create_initial_allies(const Config& config) {
  std::vector<Unit> units;
  UnitPlacer placer(config, units);
  add_groups(config, kAllies, placer);
  return units;
}

void deploy_commanded_units(const Config& config, State& state,
                            std::vector<int>& enemy_view_order) {
  reset_counters(state);
  const auto rotate_enemies = [&] {
    for (Unit& unit : std::span(state.units).subspan(config.ally_count)) {
      rotate_unit(config.terrain, unit);
    }
  };
  const bool has_fixed_groups = !place_episode_units(config, state);
  if (has_fixed_groups) {
    state.units = config.team_configs[kAllies].initial_units;
    std::ranges::copy(config.team_configs[kEnemies].initial_units, std::back_inserter(state.units));
  } else {
    rotate_enemies();
    for (Unit& unit : state.units) unit.facing = state.units[0].facing;
  }

  // Both teams are in creation order, each in its own frame. `orders[side]` lists them in the view
  // of `side`. Both shuffles use the same draws, so that equal teams observe equal starts.
  const std::vector<Unit> created = state.units;
  std::array<std::array<int, kMaxUnits>, 2> orders;
  const Random shuffle_random(state.random.next());
  for (const Side side : {kAllies, kEnemies}) {
    const Side other = get_opposite_side(side);
    const std::span own = std::span(orders[side]).first(config.count_units(side));
    const std::span others = std::span(orders[side]).subspan(own.size(), config.count_units(other));
    std::iota(own.begin(), own.end(), config.get_side_begin(side));
    std::ranges::stable_sort(own, {},
                             [&](int index) { return get_agent_sort_key(created[index]); });
    const auto indices = std::views::iota(config.get_side_begin(other), config.get_side_end(other));
    if (Random random = shuffle_random; has_fixed_groups) {
      shuffle_enemies(indices, others, random);
    } else {
      std::ranges::copy(indices, others.begin());
    }
  }
  std::array<int, kMaxUnits> unit_indices;  // By creation order.
  for (int index = 0; index < config.count_units(); ++index) {
    state.units[index] = created[orders[kAllies][index]];
    unit_indices[orders[kAllies][index]] = index;
  }
  rotate_enemies();
  enemy_view_order.resize(config.count_units());
  for (int index = 0; index < config.count_units(); ++index) {
    enemy_view_order[index] = unit_indices[orders[kEnemies][index]];
  }
}

void deploy_units(const Config& config, State& state) {
  reset_counters(state);
  if (place_episode_units(config, state)) {
    sort_allies(config, state.units);
  } else {
    state.units = config.initial_units;
    shuffle_enemies(std::span(config.initial_units).subspan(config.ally_count),
                    std::span(state.units).subspan(config.ally_count), state.random);
  }
  const std::span enemies = std::span(state.units).subspan(config.ally_count);
  for (Unit& unit : enemies)
    unit.next_scan_time =
        config.hunt != Config::kNoHunt ? 1 : 1 + state.random.uniform_int(kIdleScanPeriodLoops);
  if (config.objective) order_attack_move(config, enemies, state.random);
}

}  // namespace simyard::battle
