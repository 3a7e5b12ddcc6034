// The difference that one step makes to a battle, for rewards and behavior metrics.
#pragma once

#include <array>
#include <span>

#include "simulators/battle/config.hpp"

namespace simyard::battle {

// Returns the living unit in [begin, end) that is nearest to `self`, excluding `self`, or kNoUnit.
inline int find_nearest_unit(std::span<const Unit> units, int self, int begin, int end) {
  int nearest = kNoUnit;
  float min_squared_distance = 1e18f;
  for (int other = begin; other < end; ++other) {
    const float squared_distance = squared_length(units[other].position - units[self].position);
    if (other == self || !units[other].is_alive() || squared_distance >= min_squared_distance) {
      continue;
    }
    nearest = other;
    min_squared_distance = squared_distance;
  }
  return nearest;
}

// Returns the unit's health plus shield as a fraction of their maximum.
inline float get_hit_point_fraction(const Config& config, const Unit& unit) {
  const UnitType& type = config.unit_types[unit.type_index];
  return unit.get_hit_points() / (type.health + type.shield);
}

// Construct this before a step and query it afterward. `units` is a view of the current state.
struct StepDelta {
  struct PreviousUnitState {
    float x, y, hit_points;
    int target;
  };

  StepDelta(const Config& config, const State& state)
      : config(config), units(state.units), start_time(state.now) {
    for (int id = 0; id < config.count_units(); ++id) {
      previous[id] = {units[id].position.x, units[id].position.y, units[id].get_hit_points(),
                      units[id].target};
    }
  }

  bool was_alive(int id) const { return previous[id].hit_points > 0; }
  Vec get_previous_position(int id) const { return {previous[id].x, previous[id].y}; }
  Vec get_displacement(int id) const { return units[id].position - get_previous_position(id); }
  float get_hit_point_loss(int id) const {
    return previous[id].hit_points - units[id].get_hit_points();
  }
  int find_nearest_enemy(int ally) const {
    return find_nearest_unit(units, ally, config.ally_count, config.count_units());
  }

  const Config& config;
  std::span<const Unit> units;
  int start_time;
  std::array<PreviousUnitState, kMaxUnits> previous;
};

}  // namespace simyard::battle
