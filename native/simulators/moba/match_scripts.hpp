// The scripted teams of moba/5v5. They use the same actions as agents and respect the fog of war.
#pragma once

#include <optional>

#include "simulators/moba/match_state.hpp"

namespace simyard::moba::match {

enum Script { kEasy, kHard, kRusher, kScriptCount };

// Attacks the nearest vulnerable enemy, or follows the lane if there is none nearby.
inline Command run_rusher(const MatchState& game, int self) {
  if (!game.can_act(self)) return {};
  const int side = game.get_side(self);
  const Vec position = game.get_position(self), local_position = flip_for_side(position, side);
  const int max_distance = game.get_stats(self).range + 3 * kPointsPerCell;
  if (const UnitSet nearby_enemies = game.find_visible(side, 1 - side, position, max_distance) &
                                     game.get_vulnerable_mask(1 - side)) {
    return {kAttack, game.find_nearest(nearby_enemies, position)};
  }
  const Vec direction =
      game.data->map.get_next_waypoint(game.units[self].lane, local_position) - local_position;
  return {.action = kMove, .move = find_nearest_direction(direction)};
}

// Controls one hero of the easy or hard team. Both stay behind their minions, retreat from stronger
// enemies, avoid tower range and heal at the fountain. The easy script idles and skips casts at
// random. The hard script targets the weakest enemy, uses consumables, runes, the glyph and
// buyback, and moves all heroes to the middle lane at kGroupPushStep.
class ScriptedHero {
 public:
  ScriptedHero(const MatchState& game, int self, bool is_hard)
      : game_(game),
        self_(self),
        side_(game.get_side(self)),
        is_hard_(is_hard),
        legal_actions_(game.compute_legal_actions(self)),
        position_(game.get_position(self)),
        local_position_(flip_for_side(position_, side_)),
        health_percent_(game.get_health_percent(self)),
        attack_range_(game.get_stats(self).range),
        nearby_enemies_(game.find_visible(side_, 1 - side_, position_, kThreatRadius)) {}

  Command choose_action() const {
    if (is_hard_ && is_legal(kBuyback) && is_under_attack(kStructureCount - 1)) return {kBuyback};
    if (!is_legal(kMove)) return {};
    Random script_random = game_.random.derive_stream(self_);
    if (!is_hard_ && script_random.uniform_int(100) < kIdlePercent) return {};
    if (const OptionalCommand command = is_hard_ ? choose_item_action() : std::nullopt) {
      return *command;
    }
    if (should_recover()) return game_.is_at_fountain(self_) ? Command{} : move_to_fountain();
    if (is_in_danger()) return move_to_fountain();
    if (const OptionalCommand command = is_hard_ || script_random.uniform_int(100) < kCastPercent
                                            ? choose_cast()
                                            : std::nullopt) {
      return *command;
    }
    if (const OptionalCommand command = choose_combat_action()) return *command;
    if (const OptionalCommand command = choose_farming_action()) return *command;
    if (const OptionalCommand command = is_hard_ ? choose_jungle_action() : std::nullopt) {
      return *command;
    }
    return choose_lane_move();
  }

 private:
  using OptionalCommand = std::optional<Command>;

  static constexpr int kThreatRadius = 9 * kPointsPerCell, kGroupPushStep = 360, kMiddleLane = 1;
  static constexpr int kIdlePercent = 20, kCastPercent = 30;

  bool is_legal(int action) const { return legal_actions_ >> action & 1; }
  int get_lane() const {
    return is_hard_ && game_.step_count >= kGroupPushStep ? kMiddleLane : game_.units[self_].lane;
  }
  int get_lane_progress(int id) const {
    return dot(flip_for_side(game_.get_position(id), side_), {1, 1});
  }
  Command make_move(Vec direction) const {
    return {.action = kMove, .move = find_nearest_direction(direction)};
  }
  Command move_to_fountain() const { return make_move(game_.data->map.fountain - local_position_); }
  UnitSet find_enemies(std::uint64_t type_mask, int distance) const {
    return game_.find_visible(side_, 1 - side_, position_, distance) & type_mask;
  }
  int select_target(UnitSet unit_set) const {
    return is_hard_ ? game_.find_weakest(unit_set) : game_.find_nearest(unit_set, position_);
  }

  bool is_under_attack(int structure_index) const {
    const int id = game_.get_structure_id(side_, structure_index);
    return game_.is_alive(id) && game_.units[id].steps_since_damage < 3;
  }

  // Returns the index of the outermost living tower in the hero's lane, or else that of the base.
  int find_outermost_structure() const {
    for (int structure_index = get_lane() * Mode::kTierCount;
         structure_index < (get_lane() + 1) * Mode::kTierCount; ++structure_index) {
      if (game_.is_alive(game_.get_structure_id(side_, structure_index))) return structure_index;
    }
    return kStructureCount - 1;
  }

  // Returns whether `position` is in range of an enemy structure that has no minion to target.
  bool is_unsafe_position(Vec position) const {
    for (const int id : nearby_enemies_& Mode::kStructureMask) {
      const bool is_in_range = is_within(game_.get_position(id) - position,
                                         game_.get_stats(id).range + kPointsPerCell / 4);
      if (is_in_range && !game_.find_attacking_minions(id)) return true;
    }
    return false;
  }
  bool is_safe_to_attack(int id) const {
    const Vec offset = game_.get_position(id) - position_;
    return is_within(offset, attack_range_) ||
           !is_unsafe_position(position_ + scale_to_length(offset, 3 * kPointsPerCell / 2));
  }

  bool is_in_danger() const {
    for (const int id : nearby_enemies_& Mode::kStructureMask) {
      if (game_.units[id].target == self_ && (!is_hard_ || health_percent_ < 60)) return true;
    }
    return is_unsafe_position(position_);
  }

  // The health threshold rises toward the fountain, so a hero that starts to retreat does not turn
  // back.
  bool should_recover() const {
    if (game_.is_at_fountain(self_)) return health_percent_ < 90;
    const int distance_cells =
        static_cast<int>(length(game_.data->map.fountain - local_position_)) / kPointsPerCell;
    return health_percent_ < 50 - distance_cells / 2 && !game_.get_hero(self_).effects[kMend];
  }

  OptionalCommand choose_item_action() const {
    for (int structure_index = 0; structure_index < kStructureCount && is_legal(kGlyph);
         ++structure_index) {
      if (is_under_attack(structure_index) &&
          game_.get_health_percent(game_.get_structure_id(side_, structure_index)) < 40) {
        return Command{kGlyph};
      }
    }
    if (game_.is_at_fountain(self_)) {
      const bool should_teleport = health_percent_ >= 90 && is_legal(get_use_action(kScroll)) &&
                                   find_outermost_structure() < kStructureCount - 1;
      return should_teleport && game_.step_count > 30
                 ? OptionalCommand(
                       {.action = get_use_action(kScroll), .teleport = find_outermost_structure()})
                 : std::nullopt;
    }
    if (health_percent_ < 55 && is_legal(get_use_action(kSalve))) {
      return Command{get_use_action(kSalve)};
    }
    if (3 * game_.get_hero(self_).mana < game_.get_stats(self_).mana &&
        is_legal(get_use_action(kTonic))) {
      return Command{get_use_action(kTonic)};
    }
    const auto& wards = game_.teams[side_].wards;
    if (is_legal(get_use_action(kWard)) && get_lane_progress(self_) > -2 * kPointsPerCell &&
        !(wards[0].remaining_steps && wards[1].remaining_steps)) {
      return Command{.action = get_use_action(kWard),
                     .offset_x = kOffsetCount - 1,
                     .offset_y = kOffsetCount - 1};
    }
    return std::nullopt;
  }

  OptionalCommand choose_cast() const {
    if (!nearby_enemies_) return std::nullopt;
    for (int slot = kAbilityCount - 1; slot >= 0; --slot) {
      if (!is_legal(kCast + slot)) continue;
      const Ability& ability = game_.get_hero_data(self_).abilities[slot];
      const int max_distance = std::max(ability.range, ability.radius);
      if (ability.friendly) {
        const UnitSet allies =
            game_.find_in_radius(side_, position_, max_distance) & Mode::kHeroMask;
        const int ally =
            game_.find_min_cost(allies, [&](int id) { return game_.get_health_percent(id); });
        const bool should_cast = ability.power
                                     ? game_.get_health_percent(ally) < 65
                                     : !!find_enemies(Mode::kHeroMask, 6 * kPointsPerCell);
        if (should_cast) return Command{kCast + slot, ally};
      } else if (const UnitSet heroes = find_enemies(Mode::kHeroMask, max_distance)) {
        return Command{kCast + slot, select_target(heroes)};
      } else if (slot == 0 && 2 * game_.get_hero(self_).mana > game_.get_stats(self_).mana) {
        const UnitSet wave = find_enemies(Mode::kMinionMask, max_distance);
        if (wave.count() >= 2) return Command{kCast, game_.find_nearest(wave, position_)};
      }
    }
    return std::nullopt;
  }

  OptionalCommand choose_combat_action() const {
    const UnitSet enemies = nearby_enemies_ & Mode::kHeroMask;
    if (!enemies) return std::nullopt;
    int allied_health = 0, enemy_health = 0;
    for (const int id : enemies) enemy_health += game_.health[id];
    for (const int id : game_.find_in_radius(side_, position_, kThreatRadius) &
                            (Mode::kHeroMask | Mode::kStructureMask)) {
      allied_health += game_.is_hero(id) ? game_.health[id] : game_.health[id] / 2;
    }
    if (3 * allied_health < 2 * enemy_health) {
      return find_enemies(Mode::kHeroMask, 6 * kPointsPerCell) ? OptionalCommand(move_to_fountain())
                                                               : std::nullopt;
    }
    const UnitSet reachable_heroes = find_enemies(
        Mode::kHeroMask,
        attack_range_ + (allied_health > enemy_health ? 2 * kPointsPerCell : kPointsPerCell / 2));
    if (reachable_heroes && is_safe_to_attack(select_target(reachable_heroes))) {
      return Command{kAttack, select_target(reachable_heroes)};
    }
    return std::nullopt;
  }

  OptionalCommand choose_farming_action() const {
    const std::uint64_t target_mask = Mode::kMinionMask | std::uint64_t{is_hard_}
                                                              << Mode::kCourierSlot;
    if (const UnitSet in_range = find_enemies(target_mask, attack_range_)) {
      return Command{kAttack, select_target(in_range)};
    }
    if (const UnitSet wave = find_enemies(Mode::kMinionMask, 7 * kPointsPerCell)) {
      const int nearest = game_.find_nearest(wave, position_);
      if (is_safe_to_attack(nearest)) return Command{kAttack, nearest};
    }
    for (const int id :
         nearby_enemies_& Mode::kStructureMask& game_.get_vulnerable_mask(1 - side_)) {
      if (game_.find_attacking_minions(id)) return Command{kAttack, id};
    }
    return std::nullopt;
  }

  OptionalCommand choose_jungle_action() const {
    for (int spawn_index = 0; spawn_index < kRuneSpawnCount; ++spawn_index) {
      const Vec position = game_.get_rune_position(spawn_index);
      if (is_within(position - position_, kObservationRadius) &&
          game_.is_visible(side_, position) && game_.runes[spawn_index]) {
        return make_move(flip_for_side(position, side_) - local_position_);
      }
    }
    const UnitSet neutrals = game_.find_visible(side_, kNeutralSide, position_, 5 * kPointsPerCell);
    if (neutrals && health_percent_ > 70) return Command{kAttack, game_.find_weakest(neutrals)};
    return std::nullopt;
  }

  Command choose_lane_move() const {
    int front_unit = game_.get_structure_id(side_, find_outermost_structure());
    for (const int id : game_.get_living(side_) & Mode::kMinionMask) {
      if (game_.units[id].lane == get_lane() &&
          get_lane_progress(id) > get_lane_progress(front_unit)) {
        front_unit = id;
      }
    }
    const Vec direction = flip_for_side(game_.get_position(front_unit), side_) - local_position_;
    const int distance_behind = get_lane_progress(front_unit) - get_lane_progress(self_);
    if (distance_behind > 2 * kPointsPerCell &&
        game_.terrain->get_lane_at(local_position_) == get_lane()) {
      return make_move(game_.data->map.get_next_waypoint(get_lane(), local_position_) -
                       local_position_);
    }
    return is_within(direction, 3 * kPointsPerCell) ? Command{} : make_move(direction);
  }

  const MatchState& game_;
  int self_, side_;
  bool is_hard_;
  std::uint32_t legal_actions_;
  Vec position_, local_position_;  // In the map frame and in the side's frame.
  int health_percent_;
  int attack_range_;
  UnitSet nearby_enemies_;  // Visible enemies within kThreatRadius.
};

inline Command run_script(int script, const MatchState& game, int self) {
  return script == kRusher ? run_rusher(game, self)
                           : ScriptedHero(game, self, script == kHard).choose_action();
}

}  // namespace simyard::moba::match
