// The mutable state of a battle. Times are in game loops since the start of the episode.
#pragma once

#include <cstdint>
#include <vector>

#include "core/random.hpp"
#include "simulators/battle/metric_counters.hpp"
#include "simulators/battle/vec.hpp"

namespace simyard::battle {

constexpr int kNoUnit = -1;
constexpr int kNever = 1 << 30;
constexpr int kDistantPast = -1000;
// A unit that fires more shots than the maximum has stopped fleeing.
constexpr int kNotFleeing = -1, kMaxShotsWhileFleeing = 2;

// A unit's most recent attack. `hit_count` is the number of hits that are still pending.
struct Attack {
  int next_hit_time = kNever;
  int hit_count = 0;
  int victim = kNoUnit;  // Retained after the last hit, for rendering.
  int fire_time = kDistantPast;
  Vec impact_position = {};  // The center of splash damage.
};

struct Unit {
  bool is_alive() const { return health > 0; }
  float get_hit_points() const { return health + shield; }
  int get_ready_time() const {
    return static_cast<int>(cooldown_end) + (static_cast<int>(cooldown_end) < cooldown_end);
  }
  void set_target(int unit) {
    target = unit;
    is_target_locked = false;
    wind_up_end = aim_time = kNever;
  }

  int type_index = 0;
  Vec position, velocity;
  Vec facing;  // Not necessarily normalized.
  float health = 0, shield = 0, energy = 0;
  float current_speed = 0;  // Used only by unit types with acceleration.

  // The current order: attack or heal `target` if it is set, otherwise move to `goal` if
  // `has_goal`.
  int target = kNoUnit;
  int is_target_locked = false;  // Whether an enemy keeps `target` without scanning for others.
  int has_goal = false;
  Vec goal;

  float cooldown_end = 0;    // When the weapon can next fire.
  float wind_up_start = 0;   // When the current wind-up began.
  int wind_up_end = kNever;  // kNever unless a wind-up is in progress.
  int aim_time = kNever;     // When the unit faces its target; kNever while out of range.
  int backswing_end = 0;
  int last_hit_time = kDistantPast;
  Attack attack;

  int last_action = -1;                // Allies only.
  int next_scan_time = 0;              // When an enemy next searches for a target.
  int last_alert_time = kDistantPast;  // When an enemy last alerted nearby enemies.
  int spotter = kNoUnit;               // The ally that first saw this enemy.
  int visibility_seed = 0;  // Seeds the sampling of which other allies observe this enemy.
  int shots_since_fleeing = kNotFleeing;
};

struct State {
  std::vector<Unit> units;  // Allies first, then enemies.
  Random random;
  int step_count = 0, now = 0;
  MetricCounters counters;
};

}  // namespace simyard::battle
