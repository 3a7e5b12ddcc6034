#include "simulators/battle/metrics.hpp"

#include <algorithm>
#include <limits>
#include <utility>

namespace simyard::battle {
namespace {

using enum MetricCounters::Counter;

constexpr int kContactLoops = 32;  // The armies count as in contact for this long after any shot.
// Cells. A shorter move may be a push from a neighbor.
constexpr float kMinRetreatDistance = 0.25f;
constexpr float kLowHitPointFraction = 0.5f;  // Applies to a unit or to the whole team.
constexpr int kRetreatSteps = 2;

// Updates the behavior counters from one step.
class BehaviorRecorder {
 public:
  BehaviorRecorder(const StepDelta& delta, State& state)
      : delta_(delta), config_(delta.config), state_(state), counters_(state.counters) {}

  void record_step() {
    for (int ally = 0; ally < config_.ally_count; ++ally) {
      counters_[kAliveSteps] += delta_.was_alive(ally);
      nearest_enemy_[ally] = get_unit(ally).is_alive() ? delta_.find_nearest_enemy(ally) : kNoUnit;
      record_move(ally);
      record_hit_and_run(ally);
    }
    record_formation();
    record_focus_fire();
    record_cover();
    record_retreat();
  }

 private:
  const Unit& get_unit(int id) const { return state_.units[id]; }
  const UnitType& get_type(int id) const { return config_.unit_types[get_unit(id).type_index]; }
  float get_distance(int a, int b) const {
    return length(get_unit(a).position - get_unit(b).position);
  }
  int get_last_shot_time(int id) const {
    return get_type(id).is_healer() ? kDistantPast : get_unit(id).attack.fire_time;
  }
  bool has_fired(int id) const { return get_last_shot_time(id) > delta_.start_time; }
  bool has_move_action(int ally) const {
    return get_unit(ally).is_alive() && get_unit(ally).last_action >= kNorth &&
           get_unit(ally).last_action < kFirstTarget;
  }
  bool has_moved_away(int ally, int enemy) const {
    const Vec away =
        normalize(delta_.get_previous_position(ally) - delta_.get_previous_position(enemy));
    return has_move_action(ally) && dot(delta_.get_displacement(ally), away) > kMinRetreatDistance;
  }

  // Counts a move as blocked if it covered less than half of the expected distance. Skips units
  // with acceleration, which cover less than that even when unobstructed.
  void record_move(int ally) {
    if (!has_move_action(ally) || get_type(ally).acceleration > 0 || get_type(ally).speed == 0) {
      return;
    }
    const float expected_distance =
        std::min(config_.move_amount, get_type(ally).speed * config_.loops_per_step);
    ++counters_[kMoves];
    counters_[kMovesBlocked] +=
        dot(delta_.get_displacement(ally), kMoveDirections[get_unit(ally).last_action - kNorth]) <
        expected_distance / 2;
  }

  // Counts the shots that an ally fires between two moves away from an enemy that targets it.
  void record_hit_and_run(int ally) {
    int& shot_count = state_.units[ally].shots_since_fleeing;
    if (has_fired(ally)) {
      ++counters_[kShots];
      shot_count = shot_count == kNotFleeing || shot_count == kMaxShotsWhileFleeing
                       ? kNotFleeing
                       : shot_count + 1;
    }
    for (int enemy = config_.ally_count; has_move_action(ally) && enemy < config_.count_units();
         ++enemy) {
      if (delta_.previous[enemy].target != ally || !has_moved_away(ally, enemy)) continue;
      counters_[kHitAndRunShots] += std::max(shot_count, 0);
      shot_count = 0;
    }
  }

  // Records the spacing of the allies, and whether those with more hit points are nearer the enemy.
  void record_formation() {
    int last_shot_time = kDistantPast;
    for (int id = 0; id < config_.count_units(); ++id) {
      last_shot_time = std::max(last_shot_time, get_last_shot_time(id));
    }
    const bool in_contact = state_.now - last_shot_time < kContactLoops;
    if (!in_contact && last_shot_time != kDistantPast) return;
    std::array<float, kMaxUnitsPerSide> enemy_distance;
    for (int ally = 0; ally < config_.ally_count; ++ally) {
      if (nearest_enemy_[ally] == kNoUnit) continue;
      if (const int nearest_ally = find_nearest_unit(state_.units, ally, 0, config_.ally_count);
          nearest_ally != kNoUnit) {
        ++counters_[in_contact ? kSpacingInContactCount : kSpacingBeforeCount];
        counters_[in_contact ? kSpacingInContactSum : kSpacingBeforeSum] +=
            get_distance(ally, nearest_ally);
      }
      enemy_distance[ally] = get_distance(ally, nearest_enemy_[ally]);
      for (int other = 0; in_contact && other < ally; ++other) {
        const float hit_point_difference =
            get_unit(ally).get_hit_points() - get_unit(other).get_hit_points();
        if (nearest_enemy_[other] == kNoUnit || hit_point_difference == 0) continue;
        ++counters_[kPairs];
        counters_[kPairsToughInFront] +=
            (hit_point_difference > 0) == (enemy_distance[ally] < enemy_distance[other]);
      }
    }
  }

  // Counts the shots at the most targeted enemy. The chance baseline reassigns each shot uniformly
  // among the enemies that its agent could have targeted.
  void record_focus_fire() {
    std::array<int, kMaxUnits> actual_shots, sampled_shots, candidates;
    std::fill_n(actual_shots.begin(), config_.count_units(), 0);
    std::fill_n(sampled_shots.begin(), config_.count_units(), 0);
    Random rng = state_.random.derive_stream(0);
    int shot_count = 0, max_actual = 0, max_sampled = 0;
    for (int ally = 0; ally < config_.ally_count; ++ally) {
      const int victim = get_unit(ally).attack.victim;
      if (!has_fired(ally) || victim == kNoUnit) continue;
      int candidate_count = 0;
      for (int enemy = config_.ally_count; enemy < config_.count_units(); ++enemy) {
        const bool is_candidate =
            delta_.was_alive(enemy) &&
            get_type(ally).weapon.damage[get_unit(enemy).type_index] > 0 &&
            is_within(delta_.get_previous_position(enemy) - delta_.get_previous_position(ally),
                      get_type(ally).target_range);
        if (is_candidate || enemy == victim) candidates[candidate_count++] = enemy;
      }
      ++shot_count;
      max_actual = std::max(max_actual, ++actual_shots[victim]);
      max_sampled =
          std::max(max_sampled, ++sampled_shots[candidates[rng.uniform_int(candidate_count)]]);
    }
    if (shot_count < 2) return;
    counters_[kJointShots] += shot_count;
    counters_[kJointShotsFocused] += max_actual;
    counters_[kJointShotsByChance] += max_sampled;
  }

  // Counts the damaged allies that moved away while their attacker switched to a healthy ally.
  void record_cover() {
    std::array<bool, kMaxUnitsPerSide> covered{};
    for (int enemy = config_.ally_count; enemy < config_.count_units(); ++enemy) {
      const int previous_target = delta_.previous[enemy].target;
      const int new_target = get_unit(enemy).target;
      if (get_type(enemy).is_healer() || previous_target == kNoUnit || new_target == kNoUnit) {
        continue;
      }
      const bool is_cover =
          get_hit_point_fraction(config_, get_unit(previous_target)) < kLowHitPointFraction &&
          get_hit_point_fraction(config_, get_unit(new_target)) >= kLowHitPointFraction &&
          has_moved_away(previous_target, enemy) && !has_moved_away(new_target, enemy);
      if (is_cover && !std::exchange(covered[previous_target], true)) ++counters_[kCovers];
    }
  }

  // Counts a retreat when most of a damaged team moves away for kRetreatSteps steps, and a regroup
  // at the next shot.
  void record_retreat() {
    int alive_count = 0, retreating_count = 0, shot_count = 0;
    float hit_points = 0, max_hit_points = 0;
    for (int ally = 0; ally < config_.ally_count; ++ally) {
      hit_points += get_unit(ally).get_hit_points();
      max_hit_points += get_type(ally).health + get_type(ally).shield;
      shot_count += has_fired(ally);
      alive_count += get_unit(ally).is_alive();
      retreating_count +=
          nearest_enemy_[ally] != kNoUnit && has_moved_away(ally, nearest_enemy_[ally]);
    }
    const bool withdrawing = hit_points < kLowHitPointFraction * max_hit_points &&
                             retreating_count >= 2 && 2 * retreating_count > alive_count;
    counters_[kWithdrawalSteps] = withdrawing ? counters_[kWithdrawalSteps] + 1 : 0;
    if (counters_[kWithdrawalSteps] >= kRetreatSteps) {
      counters_[kRetreats] += std::exchange(counters_[kHasRetreated], 1) == 0;
    } else if (shot_count > 0) {
      counters_[kRegroups] += std::exchange(counters_[kHasRetreated], 0);
    }
  }

  const StepDelta& delta_;
  const Config& config_;
  State& state_;
  MetricCounters& counters_;
  std::array<int, kMaxUnitsPerSide> nearest_enemy_;  // The nearest enemy of each living ally.
};

// Calls `report(name, value)` for each metric. This is the only list of the metrics.
template <class Report>
void for_each_metric(const Config& config, const MetricCounters& counters, Report report) {
  const auto divide_or_nan = [](float numerator, float denominator) {
    return denominator > 0 ? numerator / denominator : std::numeric_limits<float>::quiet_NaN();
  };
  const auto get_ratio = [&](MetricCounters::Counter numerator,
                             MetricCounters::Counter denominator) {
    return divide_or_nan(counters[numerator], counters[denominator]);
  };
  report("survival", counters[kAliveSteps] / config.ally_count);
  report("spacing_before", get_ratio(kSpacingBeforeSum, kSpacingBeforeCount));
  report("spacing_in_contact", get_ratio(kSpacingInContactSum, kSpacingInContactCount));
  report("tough_in_front", get_ratio(kPairsToughInFront, kPairs));
  report("focus", get_ratio(kJointShotsFocused, kJointShots));
  report("focus_by_chance", get_ratio(kJointShotsByChance, kJointShots));
  report("overkill", get_ratio(kOverkillDamage, kDamage));
  report("covers", counters[kCovers]);
  report("retreats", counters[kRetreats]);
  report("regroups", counters[kRegroups]);
  report("hit_and_run", get_ratio(kHitAndRunShots, kShots));
  report("blocked", get_ratio(kMovesBlocked, kMoves));
  if (config.healable_types.empty()) return;
  report("patient_health", get_ratio(kHealthWeightedHealing, kHealing));
  for (const auto& [type_index, name] : config.healable_types) {
    report("healing_to_" + name,
           divide_or_nan(counters.healing_by_type[type_index], counters[kHealing]));
  }
}

}  // namespace

void record_behavior(const StepDelta& delta, State& state) {
  BehaviorRecorder(delta, state).record_step();
}

std::vector<Field> get_behavior_metric_fields(const Config& config) {
  std::vector<Field> fields;
  for_each_metric(config, {}, [&](std::string name, float) {
    fields.push_back({std::move(name), Type::kFloat32});
  });
  return fields;
}

void write_behavior_metrics(const Config& config, const MetricCounters& counters, Row row,
                            std::size_t first_field) {
  for_each_metric(config, counters,
                  [&](const auto&, float value) { *row.get_field<float>(first_field++) = value; });
}

}  // namespace simyard::battle
