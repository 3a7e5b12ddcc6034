// One step of a battle: issues the agents' orders, then executes every unit's order loop by loop.
// Updates are event-driven: each one schedules the unit's next update.
#pragma once

#include "simulators/battle/weapons.hpp"

namespace simyard::battle {

constexpr int kShieldDelayLoops = 160;  // Time without damage before shields regenerate.
constexpr float kShieldRegenerationPerLoop = 2.0f / 16;
constexpr int kWaypointPeriodLoops = 4;  // The interval between waypoint updates.
// For this long after a beam is fired, an order to attack another target cancels it.
constexpr int kBeamCancelLoops = 3;

// Converts a unit's action to an order. An invalid order, such as healing a unit at full health,
// leaves the previous order in effect.
inline void issue_order(const Config& config, std::span<Unit> units, int id, int action, int now) {
  Unit& unit = units[id];
  const UnitType& type = config.unit_types[unit.type_index];
  unit.last_action = action;
  if (action == kNoOp) return;
  int target = kNoUnit;
  if (action >= kFirstTarget) {
    const Side side = config.get_side(id);
    target = action - kFirstTarget +
             config.get_side_begin(type.is_healer() ? side : get_opposite_side(side));
    if (target == unit.target || !is_valid_target(config, unit, units[target])) return;
    const bool out_of_range = !is_within(units[target].position - unit.position, type.target_range);
    if (out_of_range && config.obs_config.far_targets == ObservationConfig::kIgnored) return;
  }
  unit.set_target(target);
  unit.backswing_end = 0;
  const bool cancels_beam = type.weapon.beam_half_length > 0 && target != kNoUnit &&
                            target != unit.attack.victim &&
                            now - unit.attack.fire_time < kBeamCancelLoops;
  if ((type.weapon.is_instant() && target == kNoUnit) || cancels_beam)
    unit.attack.next_hit_time = kNever;
  if (unit.velocity != Vec{}) unit.facing = std::exchange(unit.velocity, {});
  unit.has_goal = action > kStop && action < kFirstTarget;
  if (!unit.has_goal) return;
  const Vec goal = unit.position + kMoveDirections[action - kNorth] * config.move_amount;
  unit.goal = config.terrain.get_playable_bounds().shrink(kMinClearance).clamp(goal);
}

// Moves the unit toward its target or, without one, its goal. Returns the time of its next update.
inline int update_movement(StepContext& context, int id) {
  Unit& unit = context.units[id];
  const UnitType& type = context.get_type(id);
  const int now = context.state.now, target = unit.target;
  const Vec position = context.bodies.get_position(id);
  const Vec destination = target == kNoUnit ? unit.goal : context.bodies.get_position(target);
  unit.aim_time = kNever;
  if (type.speed == 0) {
    context.bodies.hold_position(id, UnitBodies::kImmobile);
    return target == kNoUnit ? kNever : now + 1;
  }
  int next_update_time = kNever;
  float speed = type.speed;
  if (type.acceleration > 0) {  // The unit also decelerates, in order to stop at its goal.
    if (target == kNoUnit) {
      speed = std::min(speed, std::sqrt(2 * type.acceleration * length(destination - position)));
    }
    speed = unit.current_speed = std::min(speed, unit.current_speed + type.acceleration);
    next_update_time = now + 1;
  }
  const bool uses_pathfinding = !context.config.terrain.is_flat() &&
                                type.movement_type == UnitType::kWalks &&
                                (target != kNoUnit || !context.is_commanded(id));
  const Vec waypoint =
      uses_pathfinding ? context.config.terrain.find_waypoint(position, destination) : destination;
  if (waypoint != destination) {
    next_update_time = std::min(next_update_time, now + kWaypointPeriodLoops);
  }
  if (target == kNoUnit || waypoint != destination) {
    context.bodies.walk_to(id, waypoint, speed);
  } else {
    context.bodies.pursue_target(id, target, context.get_reach(id, target), speed);
  }
  return next_update_time;
}

// Returns the loops needed to face the unit vector `to`. A unit turns 62 degrees per loop, the
// first loop causes no delay, and it can fire within 6 degrees of the target.
inline int count_turn_loops(Vec from, Vec to) {
  const float cosine = dot(normalize(from), to);
  return (cosine < 0.373f) + (cosine < -0.651f);
}

// Turns toward a target in range, waits for the cooldown, and starts the wind-up. Returns the time
// of the unit's next update.
inline int engage_target(StepContext& context, int id) {
  Unit& unit = context.units[id];
  const UnitType& type = context.get_type(id);
  const int now = context.state.now;
  context.bodies.guard_target(id, unit.target, context.get_reach(id, unit.target));
  if (type.is_healer()) {
    unit.current_speed = std::max(0.0f, unit.current_speed - type.acceleration);
    apply_healing(context, id);
    return now + 1;
  }
  unit.current_speed = 0;
  if (unit.aim_time == kNever) {
    const Vec target_direction = normalize(context.get_offset(id, unit.target));
    const Vec velocity = context.bodies.get_velocity(id);
    unit.aim_time =
        now + count_turn_loops(velocity == Vec{} ? unit.facing : velocity, target_direction);
    unit.facing = target_direction;
  }
  if (now < unit.cooldown_end || now < unit.aim_time) {
    return std::max(unit.aim_time, unit.get_ready_time());
  }
  if (unit.attack.next_hit_time != kNever) return unit.attack.next_hit_time + 1;
  // During continuous fire, the fractional loop carries over.
  unit.wind_up_start = now - unit.cooldown_end < 1 ? unit.cooldown_end : now;
  unit.wind_up_end = now + type.weapon.wind_up;
  return unit.wind_up_end;
}

// Advances the order of a living unit, and returns the time of its next update.
inline int execute_order(StepContext& context, int id) {
  Unit& unit = context.units[id];
  UnitBodies& bodies = context.bodies;
  const int now = context.state.now;
  if (context.get_type(id).is_healer() && unit.target != kNoUnit &&
      !context.is_valid_target(id, unit.target)) {
    clear_target(context, id);
  }
  const auto is_target_in_range = [&] {
    return unit.target != kNoUnit && context.is_in_range(id, unit.target);
  };
  const int previous_target = unit.target;
  bool engaged = is_target_in_range();
  if (!context.is_commanded(id)) acquire_target(context, id, engaged);
  if (unit.target != previous_target) engaged = is_target_in_range();

  if (engaged && unit.wind_up_end == kNever) {
    const int next_update_time = engage_target(context, id);
    if (unit.wind_up_end == kNever) return next_update_time;
  }
  if (unit.wind_up_end > now && unit.wind_up_end != kNever) {
    bodies.hold_position(id, UnitBodies::kHolding);
    return unit.wind_up_end;
  }
  if (unit.wind_up_end != kNever) {
    launch_attack(context, id);
    if (!unit.is_alive()) return kNever;
    bodies.guard_target(id, unit.target, context.get_reach(id, unit.target));
    return unit.get_ready_time();
  }
  if (now < unit.backswing_end && (unit.target != kNoUnit || !context.is_commanded(id))) {
    bodies.hold_position(id, UnitBodies::kHolding);
    return unit.backswing_end;
  }
  if (unit.target != kNoUnit) return update_movement(context, id);
  if (unit.has_goal &&
      !is_within(unit.goal - bodies.get_position(id), UnitBodies::kArrivalRadius)) {
    return update_movement(context, id);
  }
  unit.has_goal = false;
  unit.current_speed = 0;
  bodies.hold_position(id, UnitBodies::kIdle);
  return kNever;
}

// Executes the unit's order, schedules its next update, and applies its hits that are due.
inline void update_order(StepContext& context, int id) {
  Unit& unit = context.units[id];
  int next_update_time = unit.is_alive() ? execute_order(context, id) : kNever;
  if (unit.is_alive() && !context.is_commanded(id) && !has_stable_target(context, id)) {
    next_update_time = std::min(next_update_time, unit.next_scan_time);
  }
  if (context.get_type(id).weapon.auto_fire && context.is_commanded(id) && unit.is_alive() &&
      unit.target == kNoUnit) [[unlikely]] {
    next_update_time = std::min(next_update_time, fire_automatically(context, id));
  }
  // Applying a hit may move this time earlier.
  context.bodies.schedule_update(id, std::min(next_update_time, unit.attack.next_hit_time));
  while (unit.attack.next_hit_time <= context.state.now) apply_next_hit(context, id);
}

// Applies one step of health, shield and energy regeneration.
inline void regenerate_units(const Config& config, State& state) {
  const int loops = config.loops_per_step;
  for (Unit& unit : state.units) {
    const UnitType& type = config.unit_types[unit.type_index];
    if (!type.regenerates || !unit.is_alive()) continue;
    const int shield_regeneration_loops =
        std::clamp(state.now - unit.last_hit_time - kShieldDelayLoops, 0, loops);
    unit.health = std::min(type.health, unit.health + type.regeneration * loops);
    unit.shield =
        std::min(type.shield, unit.shield + kShieldRegenerationPerLoop * shield_regeneration_loops);
    unit.energy =
        std::min(type.healer.max_energy, unit.energy + type.healer.energy_regeneration * loops);
  }
}

// Kills each commanded unit whose action in the `kill` head is 1.
[[gnu::noinline]] inline void kill_selected_units(StepContext& context, Actions actions) {
  for (int id = 0; context.is_commanded(id); ++id) {
    if (actions.get(id, /*head=*/1) == 1 && context.units[id].is_alive()) kill_unit(context, id);
  }
}

// Simulates one step, and adds each commanded unit's damage, kills and healing to `credit`. The
// size of `credit` selects the commanded units: the allies, or all units.
inline void simulate_step(const Config& config, State& state, Actions actions,
                          std::span<float> credit) {
  for (int id = 0; id < std::ssize(credit); ++id) {
    issue_order(config, state.units, id, actions.get(id), state.now);
  }
  StepContext context(config, state, credit);
  for (int loop = 0, moved_loops = 0; loop < config.loops_per_step; ++loop) {
    if (loop == config.kill_loop) [[unlikely]]
      kill_selected_units(context, actions);
    // The game updates units in a random order, which decides close duels and varies collisions.
    const std::uint64_t random_bits = state.random.next();
    context.bodies.update_due_units(++state.now, random_bits & 1,
                                    [&](int id) { update_order(context, id); });
    if (loop < moved_loops) continue;
    const float lookahead_loops =
        kMinLookaheadLoops + (kMaxLookaheadLoops - kMinLookaheadLoops) / 3 * (random_bits >> 1 & 3);
    moved_loops += context.bodies.advance(state.now, config.loops_per_step - loop, lookahead_loops);
  }
  context.bodies.write_back(state.units);
  regenerate_units(config, state);
  ++state.step_count;
}

}  // namespace simyard::battle
