// The working state of one step, with the queries that orders, targeting and weapons share.
#pragma once

#include <span>

#include "simulators/battle/movement.hpp"

namespace simyard::battle {

// Returns whether `unit` can damage `other` or, if `unit` is a healer, restore health to it.
inline bool is_valid_target(const Config& config, const Unit& unit, const Unit& other) {
  const UnitType &type = config.unit_types[unit.type_index],
                 &other_type = config.unit_types[other.type_index];
  if (!other.is_alive()) return false;
  if (!type.is_healer()) return type.weapon.damage[other.type_index] > 0;
  return other_type.healable && !other_type.is_healer() && other.health < other_type.health;
}

struct StepContext {
  StepContext(const Config& config, State& state, std::span<float> credit)
      : config(config),
        state(state),
        units(state.units),
        credit(credit),
        start_time(state.now),
        bodies(config, units) {
    for (int id = 0; id < config.count_units(); ++id) {
      unit_types[id] = &config.unit_types[units[id].type_index];
      threatened[id] = false;
    }
    for (const Unit& ally : units.first(config.ally_count)) {
      if (ally.target != kNoUnit) threatened[ally.target] = true;
      all_threatened |= ally.is_alive() & config.unit_types[ally.type_index].is_always_threat();
    }
  }

  const UnitType& get_type(int id) const { return *unit_types[id]; }
  bool is_ally(int id) const { return id < config.ally_count; }
  // Whether the unit takes its orders from an agent or a script, and not from the built-in AI.
  bool is_commanded(int id) const { return id < std::ssize(credit); }
  bool is_valid_target(int id, int other) const {
    return battle::is_valid_target(config, units[id], units[other]);
  }
  bool is_threat(int ally, int enemy) const {
    return units[ally].is_alive() &&
           (units[ally].target == enemy || get_type(ally).is_always_threat());
  }

  // These require living units. During a step, `bodies` has the current positions and `units` does
  // not.
  Vec get_offset(int from, int to) const {
    return bodies.get_position(to) - bodies.get_position(from);
  }
  float get_edge_distance(int a, int b) const {
    return length(get_offset(a, b)) - get_type(a).radius - get_type(b).radius;
  }
  float get_reach(int id, int target) const {
    const float engaged_range_bonus =
        units[id].aim_time == kNever ? 0 : get_type(id).weapon.engaged_range_bonus;
    return get_type(id).range + get_type(id).radius + get_type(target).radius + engaged_range_bonus;
  }
  bool is_in_range(int id, int target) const {
    return is_within(get_offset(id, target), get_reach(id, target));
  }

  const Config& config;
  State& state;
  std::span<Unit> units;
  std::span<float> credit;  // Accumulates each commanded unit's damage, kills and healing.
  int start_time;           // The value of `state.now` before the step's first loop.
  UnitBodies bodies;
  std::array<const UnitType*, kMaxUnits> unit_types;
  // An enemy is threatened by an ally that targets it, and by any that is always a threat.
  std::array<bool, kMaxUnits> threatened;
  bool all_threatened = false;
};

}  // namespace simyard::battle
