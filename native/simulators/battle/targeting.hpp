// Target selection for enemy units, modeled on the game's automatic targeting.
#pragma once

#include <utility>

#include "simulators/battle/state.hpp"

namespace simyard::battle {

constexpr int kAlertPeriodLoops = 32;  // The minimum interval between one unit's alerts.
constexpr float kAlertRadius = 4;
constexpr int kHuntPeriodLoops = 8;  // The interval of the map trigger that orders idle enemies.

// Returns the next time of an event that occurs in the first loop and every `period` loops after
// it.
inline int get_next_periodic_time(int now, int period) { return now + period - (now - 1) % period; }

// Sets the target. The enemy resumes moving to its goal once it has no target.
inline void assign_target(Unit& enemy, int target) {
  if (target == enemy.target) return;
  enemy.set_target(target);
  enemy.has_goal = true;
}

// A healer keeps its target until that is fully healed, and then selects the unit in scan range
// with the lowest health fraction. If there is none and `config.hunt` is set, it follows the
// nearest non-healer.
inline void select_heal_target(StepContext& context, int id) {
  Unit& healer = context.units[id];
  if (healer.target != kNoUnit) return;
  int heal_target = kNoUnit;
  std::pair<float, float> best_priority = {1, 0};
  float min_distance = std::numeric_limits<float>::max();
  for (int other = context.config.ally_count; other < context.config.count_units(); ++other) {
    if (!context.units[other].is_alive() || context.get_type(other).is_healer()) continue;
    const float distance = context.get_edge_distance(id, other);
    const std::pair priority = {context.units[other].health / context.get_type(other).health,
                                distance};
    if (distance <= context.get_type(id).scan_range && priority < best_priority &&
        context.is_valid_target(id, other)) {
      best_priority = priority;
      heal_target = other;
    }
    if (context.config.hunt != Config::kNoHunt && distance < min_distance) {
      min_distance = distance;
      healer.goal = context.bodies.get_position(other);
      healer.has_goal = true;
    }
  }
  assign_target(healer, heal_target);
}

// Applies `config.hunt`: orders the enemy to attack one ally until that ally dies.
inline void order_hunt(StepContext& context, int id) {
  int target = kNoUnit, candidate_count = 0;
  float min_squared_distance = std::numeric_limits<float>::max();
  for (int ally = 0; ally < context.config.ally_count; ++ally) {
    if (!context.is_valid_target(id, ally)) continue;
    const float squared_distance = squared_length(context.get_offset(id, ally));
    const bool is_selected = context.config.hunt == Config::kRandom
                                 ? context.state.random.uniform_int(++candidate_count) == 0
                                 : squared_distance < min_squared_distance;
    if (!is_selected) continue;
    min_squared_distance = squared_distance;
    target = ally;
  }
  assign_target(context.units[id], target);
  context.units[id].is_target_locked = target != kNoUnit;
}

// Returns whether no scan during this step could replace the unit's target.
inline bool has_stable_target(const StepContext& context, int id) {
  const Unit& unit = context.units[id];
  if (unit.is_target_locked) return true;
  if (unit.aim_time == kNever) return false;
  return context.is_threat(unit.target, id) || !(context.threatened[id] || context.all_threatened);
}

// Scans for a target periodically, and immediately when the current target dies or leaves range.
inline void acquire_target(StepContext& context, int id, bool engaged) {
  Unit& unit = context.units[id];
  const int now = context.state.now;
  const bool target_left_range = unit.aim_time != kNever && !engaged;
  if (now < unit.next_scan_time && !target_left_range) return;
  if (unit.is_target_locked) return;
  const bool hunts = context.config.hunt != Config::kNoHunt;
  if (context.get_type(id).is_healer()) {
    select_heal_target(context, id);
  } else if (hunts && unit.target == kNoUnit && (now - 1) % kHuntPeriodLoops == 0) {
    order_hunt(context, id);
  } else if (unit.wind_up_end == kNever && (target_left_range || !has_stable_target(context, id))) {
    assign_target(unit, context.bodies.select_target(id, context.get_type(id).scan_range,
                                                     unit.target, engaged));
  }
  if (unit.target != kNoUnit) {
    unit.next_scan_time = get_next_periodic_time(now, kCombatScanPeriodLoops);
  } else if (hunts) {
    unit.next_scan_time = get_next_periodic_time(now, kHuntPeriodLoops);
    unit.has_goal &= context.get_type(id).is_healer();  // Any other unit waits for its next order.
  } else {
    unit.next_scan_time = now + kIdleScanPeriodLoops;
  }
}

// Makes `victim`, an enemy that was hit, and its nearby teammates target `attacker` if they have no
// target, or if `attacker` is a threat to them and their target is not.
inline void alert_allies(StepContext& context, int victim, int attacker) {
  const int now = context.state.now;
  const auto alert_unit = [&](int id) {
    Unit& unit = context.units[id];
    if (!unit.is_alive() || unit.is_target_locked || context.get_type(id).is_healer()) return;
    if (unit.target != kNoUnit &&
        (!context.is_threat(attacker, id) || context.is_threat(unit.target, id))) {
      return;
    }
    if (!context.is_valid_target(id, attacker) ||
        context.get_edge_distance(victim, id) > kAlertRadius) {
      return;
    }
    assign_target(unit, attacker);
    unit.next_scan_time =
        std::min(unit.next_scan_time, get_next_periodic_time(now, kCombatScanPeriodLoops));
    context.bodies.schedule_update(id, now);
  };
  alert_unit(victim);
  if (now - context.units[victim].last_alert_time < kAlertPeriodLoops) return;
  context.units[victim].last_alert_time = now;
  for (int id = context.config.ally_count; id < context.config.count_units(); ++id) alert_unit(id);
}

}  // namespace simyard::battle
