// Attack resolution after the wind-up: missile flight, hits and deaths. Also healing.
#pragma once

#include "simulators/battle/targeting.hpp"

namespace simyard::battle {

constexpr float kMinDamage = 0.5f;
constexpr float kBeamRadius = 0.18f;
// After its backswing, a unit waits this long before it follows a target that has left its range.
constexpr int kPursuitDelayLoops = 3;
// A unit that moves less than this fraction of its speed is blocked.
constexpr float kBlockedSpeedFraction = 0.5f;

// Clears the unit's target, and schedules an immediate order update and target scan.
inline void clear_target(StepContext& context, int id) {
  Unit& unit = context.units[id];
  unit.set_target(kNoUnit);
  unit.next_scan_time = context.state.now;
  context.bodies.schedule_update(id, context.state.now);
}

// Kills the unit, triggers its blast if it has one, and clears it as a target. Its missiles in
// flight still hit.
inline void kill_unit(StepContext& context, int id) {
  Unit& unit = context.units[id];
  const Weapon& weapon = context.get_type(id).weapon;
  const int now = context.state.now;
  unit.health = unit.shield = 0;
  unit.set_target(kNoUnit);
  if (weapon.blast_radius > 0) {
    unit.attack = {.next_hit_time = now,
                   .hit_count = 1,
                   .fire_time = now,
                   .impact_position = context.bodies.get_position(id)};
  } else if (weapon.is_instant()) {
    unit.attack.next_hit_time = kNever;
  }
  context.bodies.remove_unit(id);
  context.bodies.schedule_update(id, unit.attack.next_hit_time);
  for (int other = 0; other < context.config.count_units(); ++other) {
    if (context.units[other].target == id) clear_target(context, other);
  }
}

// Applies one hit to unit `id`. The shield absorbs damage first, and armor reduces the remainder.
inline void apply_hit(StepContext& context, int attacker, int id) {
  Unit& unit = context.units[id];
  const float damage = context.get_type(attacker).weapon.damage[unit.type_index];
  if (damage == 0) return;
  const float absorbed = std::min(unit.shield, damage);
  const float damage_after_armor =
      std::max(damage - absorbed - context.get_type(id).armor, absorbed > 0 ? 0 : kMinDamage);
  const float health_lost = std::min(unit.health, damage_after_armor);
  unit.shield -= absorbed;
  unit.health -= health_lost;
  unit.last_hit_time = context.state.now;
  if (context.is_commanded(attacker)) {
    context.credit[attacker] +=
        absorbed + health_lost + (unit.is_alive() ? 0 : context.config.rewards.kill_value);
  }
  if (context.is_ally(attacker)) {
    context.state.counters[MetricCounters::kDamage] += absorbed + damage_after_armor;
    context.state.counters[MetricCounters::kOverkillDamage] += damage_after_armor - health_lost;
    if (!context.is_commanded(id)) alert_allies(context, id, attacker);
  }
  if (!unit.is_alive()) kill_unit(context, id);
}

// Applies the next hit of the unit's attack. Splash damage hits every opponent that touches the
// beam or the blast disc.
inline void apply_next_hit(StepContext& context, int id) {
  Attack& attack = context.units[id].attack;
  const Weapon& weapon = context.get_type(id).weapon;
  attack.next_hit_time = --attack.hit_count > 0 ? context.state.now + weapon.hit_interval : kNever;
  const bool has_splash = weapon.blast_radius > 0 || weapon.beam_half_length > 0;
  int begin = attack.victim, end = begin + 1;
  Vec beam_axis;
  if (has_splash) {
    if (weapon.blast_radius == 0 && context.units[attack.victim].is_alive()) {
      attack.impact_position = context.bodies.get_position(attack.victim);  // A beam tracks it.
    }
    begin = context.is_ally(id) ? context.config.ally_count : 0;
    end = context.is_ally(id) ? context.config.count_units() : context.config.ally_count;
    const Vec shot_direction = normalize(attack.impact_position - context.bodies.get_position(id));
    beam_axis = {-shot_direction.y, shot_direction.x};
  }
  if (!has_splash && context.is_ally(id) && !context.units[begin].is_alive()) {
    const float damage = weapon.damage[context.units[begin].type_index];
    context.state.counters[MetricCounters::kDamage] += damage;
    context.state.counters[MetricCounters::kOverkillDamage] += damage;
  }
  for (int victim = begin; victim < end; ++victim) {
    if (!context.units[victim].is_alive()) continue;
    if (has_splash) {
      const Vec offset = context.bodies.get_position(victim) - attack.impact_position;
      const float projection =
          std::clamp(dot(offset, beam_axis), -weapon.beam_half_length, weapon.beam_half_length);
      const float radius = weapon.blast_radius > 0 ? weapon.blast_radius : kBeamRadius;
      if (!is_within(offset - beam_axis * projection, radius + context.get_type(victim).radius)) {
        continue;
      }
    }
    apply_hit(context, id, victim);
  }
}

// Starts the cooldown from `unit.wind_up_start`, and schedules the hits of an attack on `target`
// that is launched at `launch_time`.
inline void schedule_hits(StepContext& context, int id, int target, int launch_time) {
  Unit& unit = context.units[id];
  const Weapon& weapon = context.get_type(id).weapon;
  const float delay = kMinAttackDelayLoops + (kMaxAttackDelayLoops - kMinAttackDelayLoops) *
                                                 context.state.random.uniform();
  unit.cooldown_end = unit.wind_up_start + weapon.period + delay;
  int hit_time = launch_time + weapon.hit_delay;
  if (weapon.missile_speed > 0) {
    hit_time += 1 + static_cast<int>(std::max(0.0f, context.get_edge_distance(id, target)) /
                                     weapon.missile_speed);
  }
  unit.attack = {hit_time, weapon.hit_count, target, context.state.now,
                 context.bodies.get_position(target)};
}

// Completes a wind-up. If the target has moved out of range, the attack is canceled without a
// cooldown.
inline void launch_attack(StepContext& context, int id) {
  Unit& unit = context.units[id];
  const Weapon& weapon = context.get_type(id).weapon;
  const int now = context.state.now, target = unit.target;
  unit.wind_up_end = kNever;
  if (!is_within(context.get_offset(id, target),
                 context.get_reach(id, target) + weapon.wind_up_range_bonus)) {
    return;
  }
  if (weapon.blast_radius > 0) return kill_unit(context, id);
  unit.backswing_end = now + weapon.backswing + kPursuitDelayLoops;
  schedule_hits(context, id, target, now);
}

// Fires the `auto_fire` weapon of an ally that has no attack order, if the ally is idle or blocked.
// It selects the enemy in range that is nearest to its previous impact. Returns the time of the
// next attempt.
inline int fire_automatically(StepContext& context, int id) {
  Unit& unit = context.units[id];
  const UnitType& type = context.get_type(id);
  const int now = context.state.now;
  if (now < unit.cooldown_end) return unit.get_ready_time();
  if (unit.attack.next_hit_time != kNever) return unit.attack.next_hit_time + 1;
  // No displacement is known in the first loop of a step.
  if (unit.has_goal &&
      (now == context.start_time + 1 ||
       !is_within(context.bodies.get_displacement(id), type.speed * kBlockedSpeedFraction))) {
    return now + 1;
  }
  const Vec origin =
      unit.attack.victim == kNoUnit ? context.bodies.get_position(id) : unit.attack.impact_position;
  int target = kNoUnit;
  float min_squared_distance = std::numeric_limits<float>::max();
  const Side enemy_side = get_opposite_side(context.config.get_side(id));
  for (int enemy = context.config.get_side_begin(enemy_side);
       enemy < context.config.get_side_end(enemy_side); ++enemy) {
    if (!context.is_valid_target(id, enemy) || !context.is_in_range(id, enemy)) continue;
    const float squared_distance = squared_length(context.bodies.get_position(enemy) - origin);
    if (squared_distance >= min_squared_distance) continue;
    min_squared_distance = squared_distance;
    target = enemy;
  }
  if (target == kNoUnit) return now + 1;
  unit.wind_up_start = now - unit.cooldown_end < 1 ? unit.cooldown_end : now;
  schedule_hits(context, id, target, now + type.weapon.wind_up);
  return unit.get_ready_time();
}

// Heals the unit's target for one loop.
inline void apply_healing(StepContext& context, int id) {
  Unit& unit = context.units[id];
  Unit& heal_target = context.units[unit.target];
  const Healer& healer = context.get_type(id).healer;
  const float max_health = context.get_type(unit.target).health;
  const float amount =
      std::min({healer.rate, max_health - heal_target.health, unit.energy / healer.cost});
  if (amount <= 0) return;
  heal_target.health = std::min(max_health, heal_target.health + amount);
  unit.energy = std::max(0.0f, unit.energy - amount * healer.cost);
  unit.attack = {.victim = unit.target, .fire_time = context.state.now};
  if (context.is_commanded(id)) context.credit[id] += amount;
  if (!context.is_ally(id)) return;
  MetricCounters& counters = context.state.counters;
  counters[MetricCounters::kHealing] += amount;
  counters[MetricCounters::kHealthWeightedHealing] += amount * heal_target.health / max_health;
  counters.healing_by_type[heal_target.type_index] += amount;
}

}  // namespace simyard::battle
