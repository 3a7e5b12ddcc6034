// Resolves the moves, attacks and casts of one step. Every unit acts on the state at the start of
// the step, so the ID order only decides who is credited when several allies hit the same unit.
#pragma once

#include "simulators/moba/state.hpp"

namespace simyard::moba {

constexpr int kMinionAggroRadius = 5 * kPointsPerCell;
constexpr int kCritChancePercent = 15, kCritDamagePercent = 175;
constexpr int kSlowSpeedPercent = 55, kHasteSpeedPercent = 140, kFuryDamagePercent = 150,
              kGuardDamagePercent = 50;
// Scales a hero's damage to a structure that has none of the hero's minions in range.
constexpr int kUnescortedDamagePercent = 25;

template <class Mode>
class CombatStep {
 public:
  explicit CombatStep(Game<Mode>& game)
      : game_(game), tie_break_side_(game.get_tie_break_side()), next_x_(game.x), next_y_(game.y) {
    for (Unit& unit : game.units) {
      unit.animation = kIdle;
      unit.attack_cooldown_frames = unit.attack_cooldown_frames > kFramesPerStep
                                        ? unit.attack_cooldown_frames - kFramesPerStep
                                        : 0;
      unit.steps_since_hero_hit += unit.steps_since_hero_hit < kMaxElapsedSteps;
      unit.steps_since_damage += unit.steps_since_damage < kMaxElapsedSteps;
    }
  }

  // Moves unit `id` one step toward `goal`. If `is_passable` rejects the new position, tries
  // directions 45 and 90 degrees to either side.
  void move_unit(int id, Vec goal, const auto& is_passable) {
    const Vec from = game_.get_position(id),
              displacement = clamp_length(goal - from, get_speed(id));
    const Vec perpendicular{-displacement.y, displacement.x};
    set_facing(id, displacement);
    game_.units[id].animation = kWalking;
    if (is_passable(from + displacement)) return set_next_position(id, from + displacement);
    for (const Vec direction : {displacement + perpendicular, displacement - perpendicular,
                                perpendicular, perpendicular * -1}) {
      const Vec position = from + scale_to_length(direction, get_speed(id));
      if (is_passable(position)) return set_next_position(id, position);
    }
  }
  void move_unit(int id, Vec goal) { move_unit(id, goal, is_always_passable); }

  // Attacks `target_id` if it is in range, and otherwise moves toward it.
  void attack_unit(int id, int target_id, const auto& is_passable) {
    Unit& unit = game_.units[id];
    const Stats& stats = game_.get_stats(id);
    const Vec offset = game_.get_position(target_id) - game_.get_position(id);
    unit.target = static_cast<std::int8_t>(target_id);
    if (!is_within(offset, stats.range)) {
      return move_unit(id, game_.get_position(target_id), is_passable);
    }
    if (unit.attack_cooldown_frames >= kFramesPerStep) return;
    unit.attack_cooldown_frames += stats.attack_period;
    unit.animation = kAttacking;
    set_facing(id, offset);
    const int damage = compute_attack_damage(id, target_id);
    apply_damage(target_id, damage * (100 - game_.get_stats(target_id).armor) / 100, id);
  }
  void attack_unit(int id, int target_id) { attack_unit(id, target_id, is_always_passable); }

  // Starts a cast that resolves after the ability's windup plus `delay` steps, once that step's
  // moves have been applied.
  void start_cast(int id, int slot, Vec aim_point, int delay = 0) {
    Hero& hero = game_.get_hero(id);
    const Ability& ability = game_.get_hero_data(id).abilities[slot];
    Vec aim = clamp_length(aim_point - game_.get_position(id), ability.range);
    // A cone with a zero direction vector would cover the full circle.
    if (ability.cone_cosine != 0 && aim == Vec{}) {
      aim = flip_for_side(kDirections[0], game_.get_side(id));
    }
    set_facing(id, aim);
    if (ability.cone_cosine == 0) aim = aim + game_.get_position(id);
    hero.aim_x = static_cast<std::int16_t>(aim.x);
    hero.aim_y = static_cast<std::int16_t>(aim.y);
    hero.cast_slot = static_cast<std::uint8_t>(slot);
    hero.cast_timer = static_cast<std::uint8_t>(1 + ability.windup_steps + delay);
    hero.cooldowns[slot] = static_cast<std::uint8_t>(ability.cooldown);
    hero.mana -= ability.mana;
    game_.units[id].animation = kCasting;
  }

  // Runs minions and structures, applies all moves, and resolves casts. Call this after all hero
  // actions have been submitted.
  void resolve_actions() {
    for (const int side : {0, 1}) {
      const std::uint64_t vulnerable_mask = game_.get_vulnerable_mask(1 - side);
      for (const int id : game_.get_living(side) & Mode::kMinionMask) {
        update_minion(id, vulnerable_mask);
      }
      for (const int id : game_.get_living(side) & Mode::kStructureMask) update_structure(id);
    }
    game_.x = next_x_;
    game_.y = next_y_;
    for_each_hero(
        [](int, Hero& hero) { hero.cast_resolved = hero.cast_timer && --hero.cast_timer == 0; });
    // Friendly casts resolve first, so that kGuard applies equally for both sides.
    for (const bool friendly : {true, false}) {
      for_each_hero([&](int id, const Hero& hero) {
        if (hero.cast_resolved &&
            game_.get_hero_data(id).abilities[hero.cast_slot].friendly == friendly) {
          resolve_cast(id);
        }
      });
    }
  }

  // Returns the damage minus the healing that unit `id` received in this step.
  int get_net_damage(int id) const { return net_damage_[id]; }

 private:
  static bool is_always_passable(Vec) { return true; }

  void for_each_hero(const auto& visit) {
    for (const int side : {0, 1}) {
      for (const int id : game_.get_team(side)) visit(id, game_.get_hero(id));
    }
  }

  int get_speed(int id) const {
    const int base_speed = game_.get_stats(id).speed;
    if (!game_.is_hero(id)) return base_speed;
    const auto& effects = game_.get_hero(id).effects;
    const int speed_percent = effects[kSlow]    ? kSlowSpeedPercent
                              : effects[kHaste] ? kHasteSpeedPercent
                                                : 100;
    return base_speed * speed_percent / 100;
  }

  void set_facing(int id, Vec direction) {
    const Vec facing = scale_to_length(direction, kPointsPerCell);
    game_.units[id].facing_x = static_cast<std::int8_t>(facing.x);
    game_.units[id].facing_y = static_cast<std::int8_t>(facing.y);
  }

  void set_next_position(int id, Vec position) {
    position = game_.clamp_to_map(position);
    next_x_[id] = static_cast<std::int16_t>(position.x);
    next_y_[id] = static_cast<std::int16_t>(position.y);
  }

  int compute_attack_damage(int id, int target_id) {
    const Stats& stats = game_.get_stats(id);
    if (!game_.is_hero(id)) return stats.damage * game_.units[id].max_health / stats.health;
    const int damage =
        stats.damage * (game_.get_hero(id).effects[kFury] ? kFuryDamagePercent : 100) / 100;
    if (game_.is_structure(target_id)) {
      return game_.find_attacking_minions(target_id) ? damage
                                                     : damage * kUnescortedDamagePercent / 100;
    }
    return game_.random.uniform_int(100) < kCritChancePercent ? damage * kCritDamagePercent / 100
                                                              : damage;
  }

  void apply_damage(int target_id, int amount, int source) {
    const int side = game_.get_side(target_id);
    if (game_.is_structure(target_id) &&
        (game_.glyph_timers[side] ||
         !(game_.get_vulnerable_mask(side) & game_.get_slot_bit(target_id)))) {
      return;
    }
    const bool is_hero_target = game_.is_hero(target_id);
    if (is_hero_target && game_.get_hero(target_id).effects[kGuard]) {
      amount = amount * kGuardDamagePercent / 100;
    }
    net_damage_[target_id] += amount;
    Unit& unit = game_.units[target_id];
    unit.steps_since_damage = 0;
    if (!game_.is_hero(source)) return;
    // Both sides can hit a neutral in the same step; the tie-break side gets the credit.
    const bool has_priority_attacker =
        unit.steps_since_hero_hit == 0 && game_.get_side(unit.last_attacker) == tie_break_side_;
    if (!has_priority_attacker || game_.get_side(source) == tie_break_side_) {
      unit.last_attacker = static_cast<std::int8_t>(source);
    }
    unit.steps_since_hero_hit = 0;
    Hero& hero = game_.get_hero(source);
    const int damage_dealt = std::min<int>(amount, game_.health[target_id]);
    hero.add_gold(damage_dealt * game_.data->gold_per_100_damage / 100);
    if (!is_hero_target) return;
    hero.hero_damage += damage_dealt;
    hero.steps_since_aggression = 0;
  }

  // Attacks the nearest enemy, by priority: minions, structures, heroes. Follows the lane if there
  // is none.
  void update_minion(int id, std::uint64_t vulnerable_mask) {
    const int side = game_.get_side(id);
    const Vec position = game_.get_position(id);
    const UnitSet enemies =
        game_.find_in_radius(1 - side, position, kMinionAggroRadius) & vulnerable_mask;
    for (const std::uint64_t type_mask :
         {Mode::kMinionMask, Mode::kStructureMask, Mode::kHeroMask}) {
      if (enemies & type_mask) {
        return attack_unit(id, game_.find_nearest(enemies & type_mask, position));
      }
    }
    Unit& unit = game_.units[id];
    unit.target = kNoUnit;
    const Vec waypoint =
        game_.data->map.get_next_waypoint(unit.lane, flip_for_side(position, side));
    const Vec direction = flip_for_side(waypoint, side) - position;
    const int column = game_.get_slot(id) % 3 - 1;  // Minions move in three columns.
    move_unit(id, position + direction +
                      scale_to_length({-direction.y, direction.x}, kPointsPerCell) * column);
  }

  // Attacks, by priority: a hero that just damaged a hero, the current target, the nearest minion,
  // the nearest hero.
  void update_structure(int id) {
    const UnitSet enemies = game_.find_in_radius(1 - game_.get_side(id), game_.get_position(id),
                                                 game_.get_stats(id).range);
    Unit& unit = game_.units[id];
    const std::uint64_t type_mask =
        enemies & Mode::kMinionMask ? Mode::kMinionMask : Mode::kHeroMask;
    int target_id = game_.find_nearest(enemies & type_mask, game_.get_position(id));
    for (const int other : enemies) target_id = other == unit.target ? other : target_id;
    for (const int hero : enemies& Mode::kHeroMask) {
      if (game_.get_hero(hero).steps_since_aggression <= 1) target_id = hero;
    }
    unit.target = kNoUnit;
    if (target_id != kNoUnit) attack_unit(id, target_id);
  }

  void resolve_cast(int id) {
    const Hero& hero = game_.get_hero(id);
    const Ability& ability = game_.get_hero_data(id).abilities[hero.cast_slot];
    const int side = game_.get_side(id);
    if (ability.friendly) {
      for (const int ally : find_cast_targets(id, side) & Mode::kHeroMask) {
        apply_ability(ally, id, ability);
      }
      return;
    }
    for (const int enemy :
         find_cast_targets(id, 1 - side) & (Mode::kHeroMask | Mode::kMinionMask)) {
      apply_ability(enemy, id, ability);
    }
    if constexpr (Mode::kNeutralCount > 0) {
      for (const int neutral : find_cast_targets(id, kNeutralSide)) {
        apply_ability(neutral, id, ability);
      }
    }
  }

  UnitSet find_cast_targets(int caster, int side) const {
    const Hero& hero = game_.get_hero(caster);
    const Ability& ability = game_.get_hero_data(caster).abilities[hero.cast_slot];
    const Vec aim{hero.aim_x, hero.aim_y}, from = game_.get_position(caster);
    if (ability.cone_cosine == 0) return game_.find_in_radius(side, aim, ability.radius);
    UnitSet targets = game_.find_in_radius(side, from, ability.range);
    for (const int id : targets) {
      const Vec offset = game_.get_position(id) - from;
      if (dot(offset, aim) < ability.cone_cosine * length(offset) * length(aim)) {
        targets.bits &= ~game_.get_slot_bit(id);
      }
    }
    return targets;
  }

  void apply_ability(int id, int caster, const Ability& ability) {
    const int rank = game_.get_ability_rank(caster, game_.get_hero(caster).cast_slot);
    const int power = ability.power + ability.power_per_rank * (rank - 1);
    if (ability.friendly) {
      net_damage_[id] -= power;
    } else {
      apply_damage(id, power * (100 - game_.get_stats(id).resistance) / 100, caster);
    }
    if (!game_.is_hero(id) || ability.duration == 0) return;
    // Adds 1 because PostCombatStep decrements the timer before the effect first applies.
    std::uint8_t& remaining_steps = game_.get_hero(id).effects[ability.effect];
    remaining_steps = std::max<std::uint8_t>(remaining_steps, ability.duration + 1);
  }

  Game<Mode>& game_;
  const int tie_break_side_;
  // Positions after this step's moves.
  std::array<std::int16_t, Mode::kUnitCount> next_x_, next_y_;
  std::array<int, Mode::kUnitCount> net_damage_{};
};

}  // namespace simyard::moba
