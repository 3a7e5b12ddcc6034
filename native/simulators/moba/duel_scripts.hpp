// The scripted players of moba/1v1. They use the same 22 actions as an agent.
#pragma once

#include "simulators/moba/duel_context.hpp"

namespace simyard::moba::duel {

enum Script { kBot, kRusher, kScriptCount };

// Attacks the nearest legal target, or moves forward if there is none.
inline int run_rusher(const DuelState& game, const HeroContext& context) {
  int action = context.is_legal(kForward) ? kForward : kWait, min_distance = INT32_MAX;
  for (const int attack : {kAttackHero, kAttackMinion, kAttackStructure}) {
    if (!context.is_legal(attack)) continue;
    const int distance = squared_length(game.get_position(context.get_attack_target(attack)) -
                                        game.get_position(context.self));
    if (distance < min_distance) {
      min_distance = distance;
      action = attack;
    }
  }
  return action;
}

// Farms behind its minions, attacks the enemy hero unless it has much less health, avoids tower
// range, and returns to the fountain at low health.
class Bot {
 public:
  Bot(const DuelState& game, const HeroContext& context)
      : game_(game),
        context_(context),
        side_(game.get_side(context.self)),
        position_(game.get_position(context.self)),
        health_percent_(game.get_health_percent(context.self)) {}

  int choose_action() const {
    if (!context_.is_legal(kForward)) return kWait;
    Random script_random = game_.random.derive_stream(side_);
    if (script_random.uniform_int(100) < kSidestepPercent) {
      return kForward + 2 + 4 * script_random.uniform_int(2);
    }
    if (health_percent_ < kHealThreshold && context_.is_legal(kHeal)) return kHeal;
    if (is_enemy_within(get_attack_range()) &&
        game_.health[context_.enemy] < 2 * game_.get_stats(context_.self).damage) {
      return kAttackHero;
    }
    if (should_recover()) return game_.is_at_fountain(context_.self) ? kWait : move_to_fountain();
    if (is_in_danger()) return kBack;
    if (const int action = choose_combat_action(); action != kWait) return action;
    return choose_farming_action();
  }

 private:
  // Thresholds are in percent of maximum health.
  static constexpr int kSidestepPercent = 10, kHealThreshold = 45, kRetreatThreshold = 22;
  static constexpr int kSafeRetreatThreshold = 45, kRecoveredThreshold = 90,
                       kHealthLeadThreshold = 20;

  int get_attack_range() const { return game_.get_stats(context_.self).range; }
  int get_lane_progress(int id) const { return flip_for_side(game_.get_position(id), side_).x; }
  bool is_enemy_within(int distance) const {
    return game_.is_alive(context_.enemy) &&
           is_within(game_.get_position(context_.enemy) - position_, distance);
  }
  bool is_in_structure_range(Vec position, int margin = 0) const {
    return is_within(game_.get_position(context_.structure) - position,
                     game_.get_stats(context_.structure).range + margin);
  }
  // Returns whether the hero can attack unit `id` without entering the structure's range.
  bool is_safe_to_attack(int id) const {
    const Vec offset = game_.get_position(id) - position_;
    return !is_in_structure_range(is_within(offset, get_attack_range())
                                      ? position_
                                      : position_ + scale_to_length(offset, 2 * kPointsPerCell));
  }
  int move_to_fountain() const {
    return kForward +
           find_nearest_direction(game_.data->map.fountain - flip_for_side(position_, side_));
  }

  bool is_behind_tower() const {
    return get_lane_progress(context_.self) < game_.data->map.structures[0].x;
  }

  bool should_recover() const {
    if (game_.is_at_fountain(context_.self)) return health_percent_ < kRecoveredThreshold;
    return health_percent_ < (is_behind_tower() ? kSafeRetreatThreshold : kRetreatThreshold);
  }

  bool is_in_danger() const {
    if (!is_in_structure_range(position_)) return false;
    return game_.units[context_.structure].target == context_.self || context_.escort_count == 0;
  }

  int choose_combat_action() const {
    if (!game_.is_alive(context_.enemy) || is_in_structure_range(position_)) return kWait;
    for (int skill = kSkillCount - 1; skill >= 0; --skill) {
      const int action = kCast + kAimCount * skill + kAimAtHero;
      const int cast_range = game_.get_hero_data(context_.self).abilities[skill].range;
      if (context_.is_legal(action) && is_enemy_within(cast_range - kPointsPerCell / 2)) {
        return action;
      }
    }
    const int health_lead = health_percent_ - game_.get_health_percent(context_.enemy);
    if (health_lead < -kHealthLeadThreshold && !is_behind_tower()) {
      return is_enemy_within(game_.get_stats(context_.enemy).range + kPointsPerCell) ? kBack
                                                                                     : kWait;
    }
    const int chase_distance =
        health_lead > kHealthLeadThreshold ? 2 * kPointsPerCell : kPointsPerCell / 2;
    return is_enemy_within(get_attack_range() + chase_distance) && is_safe_to_attack(context_.enemy)
               ? kAttackHero
               : kWait;
  }

  int choose_farming_action() const {
    const bool has_escort = context_.escort_count > 0;
    if (context_.is_legal(kAttackMinion) &&
        (has_escort || is_safe_to_attack(context_.target_minion))) {
      const UnitSet wave =
          game_.find_in_radius(1 - side_, position_, get_attack_range()) & Mode::kMinionMask;
      const bool has_spare_mana =
          2 * game_.get_hero(context_.self).mana > game_.get_stats(context_.self).mana;
      const bool should_cast =
          wave.count() >= 2 && has_spare_mana && context_.is_legal(kCast + kAimAtWave);
      return should_cast ? kCast + kAimAtWave : int{kAttackMinion};
    }
    if (has_escort && context_.is_legal(kAttackStructure)) return kAttackStructure;
    int hold_x = game_.data->map.structures[0].x;
    if (context_.front_minion != kNoUnit) {
      hold_x = std::max(hold_x, get_lane_progress(context_.front_minion) - 2 * kPointsPerCell);
    }
    const Vec local_position = flip_for_side(position_, side_);
    if (context_.nearest_minion != kNoUnit &&
        get_lane_progress(context_.nearest_minion) < local_position.x) {
      return kBack;
    }
    if (local_position.x > hold_x + 3 * kPointsPerCell) return kBack;
    if (local_position.x > hold_x ||
        (!has_escort && is_in_structure_range(position_, 2 * kPointsPerCell))) {
      return kWait;
    }
    return kForward + find_nearest_direction({4 * kPointsPerCell, -local_position.y});
  }

  const DuelState& game_;
  const HeroContext& context_;
  int side_;
  Vec position_;
  int health_percent_;
};

inline int run_script(int script, const DuelState& game, const HeroContext& context) {
  return script == kBot ? Bot(game, context).choose_action() : run_rusher(game, context);
}

}  // namespace simyard::moba::duel
