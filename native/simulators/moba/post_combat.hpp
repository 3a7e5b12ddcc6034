// The phase of each step after combat: deaths, bounties, leveling, timers and minion waves.
#pragma once

#include "simulators/moba/combat.hpp"

namespace simyard::moba {

// Heroes within this radius of a death split its experience.
constexpr int kExperienceRadius = 10 * kPointsPerCell;
constexpr int kKillCreditSteps = 10;  // Maximum age of a hit that is credited with a hero kill.
constexpr int kBurnDamagePerStep = 12, kMendHealthPerStep = 14, kClarityManaPerStep = 5,
              kManaPerStep = 1;
constexpr int kFountainRestorePercent = 10;  // Of maximum health and mana, per step.

inline void decrement_timer(auto& steps) { steps -= steps > 0; }

inline void transfer_items(Inventory& from, Inventory& to) {
  for (std::size_t item_index = 0; item_index < from.size(); ++item_index) {
    to[item_index] += from[item_index];
  }
  from = {};
}

template <class Mode>
class PostCombatStep {
 public:
  explicit PostCombatStep(Game<Mode>& game) : game_(game), data_(*game.data) {}

  // Starts an episode. `hero_types` holds each side's indices into GameData::heroes.
  void reset_game(Random random,
                  const std::array<std::array<int, Mode::kTeamSize>, 2>& hero_types) {
    game_.set_state({.random = random});
    for (const int side : {0, 1}) {
      for (const int id : game_.get_team(side)) {
        const int hero_index = game_.get_slot(id);
        game_.units[id].type =
            static_cast<std::uint8_t>(kNonHeroTypeCount + hero_types[side][hero_index]);
        // In 5v5, this assigns 2, 1 and 2 heroes to the three lanes.
        game_.units[id].lane = static_cast<std::uint8_t>(2 * hero_index % Mode::kLaneCount);
        game_.get_hero(id).add_gold(data_.starting_gold);
        respawn_hero(id);
      }
      for (int slot = Mode::kTeamSize; slot <= Mode::kBaseSlot; ++slot) {
        const int type = slot == Mode::kBaseSlot ? kBase : kTower;
        const Vec position = flip_for_side(data_.map.structures[slot - Mode::kTeamSize], side);
        game_.spawn_unit(game_.get_id(side, slot), type, position,
                         data_.unit_data[type].stats.health);
      }
    }
    spawn_wave();
  }

  // Applies the damage that `combat` accumulated, and advances the game by one step.
  void finish_step(const CombatStep<Mode>& combat) {
    // Spawns before processing deaths, so that no ID is reused within a step.
    if (++game_.step_count % data_.wave_period == 0) spawn_wave();
    std::array<UnitSet, 3> killed_units;
    for (int side = 0; side < (Mode::kNeutralCount ? 3 : 2); ++side) {
      const UnitSet living_before = game_.get_living(side);
      for (const int id : living_before) {
        const int net_damage =
            combat.get_net_damage(id) + (game_.is_hero(id) ? compute_passive_damage(id) : 0);
        if (net_damage) game_.set_health(id, game_.health[id] - net_damage);
      }
      killed_units[side] = living_before & ~game_.get_living(side).bits;
    }
    for (const UnitSet& unit_set : killed_units) {
      for (const int id : unit_set) process_death(id);
    }
    for (const int side : {0, 1}) {
      for (const int id : game_.get_team(side)) update_hero(id);
      decrement_timer(game_.glyph_timers[side]);
    }
    // Advances the generator, so that the scripts' samples change even if nothing else used it.
    game_.random.next();
  }

  void respawn_hero(int id) {
    const Unit unit = game_.units[id];
    const Vec position =
        flip_for_side(data_.map.fountain + sample_spawn_offset(), game_.get_side(id));
    game_.spawn_unit(id, unit.type, position, game_.get_stats(id).health, unit.lane);
    game_.get_hero(id).mana = static_cast<std::int16_t>(game_.get_stats(id).mana);
    game_.get_hero(id).respawn_steps = 0;
  }

 private:
  Vec sample_spawn_offset() {
    const auto sample_coordinate = [&] {
      return static_cast<int>(game_.random.uniform_int(2 * kPointsPerCell + 1)) - kPointsPerCell;
    };
    return {sample_coordinate(), sample_coordinate()};
  }

  // Returns a hero's burn damage minus its passive healing for one step.
  int compute_passive_damage(int id) const {
    const auto& effects = game_.get_hero(id).effects;
    const Stats& stats = game_.get_stats(id);
    return (effects[kBurn] ? kBurnDamagePerStep : 0) - (effects[kMend] ? kMendHealthPerStep : 0) -
           stats.regeneration -
           (game_.is_at_fountain(id) ? stats.health * kFountainRestorePercent / 100 : 0);
  }

  void process_death(int id) {
    Unit& unit = game_.units[id];
    const bool is_hero = game_.is_hero(id), is_structure = game_.is_structure(id);
    const bool has_killer = unit.last_attacker != kNoUnit &&
                            unit.steps_since_hero_hit <= (is_hero ? kKillCreditSteps : 0);
    int gold = data_.kill_gold, experience = data_.kill_experience;
    if (is_hero) {
      Hero& dead_hero = game_.get_hero(id);
      ++dead_hero.deaths;
      dead_hero.respawn_steps = static_cast<std::uint8_t>(
          data_.respawn_steps + data_.respawn_steps_per_level * dead_hero.level);
      dead_hero.effects = {};
      dead_hero.cast_timer = dead_hero.teleport_timer = 0;
      gold += gold * dead_hero.level / kLevelCount;
      experience += experience * dead_hero.level / kLevelCount;
    } else {
      gold = data_.unit_data[unit.type].gold;
      experience = data_.unit_data[unit.type].experience;
    }
    unit.target = kNoUnit;
    if (game_.get_side(id) == kNeutralSide && !has_killer) return;
    const int rewarded_side =
        has_killer ? game_.get_side(unit.last_attacker) : 1 - game_.get_side(id);
    if (is_structure) {
      for (const int hero_id : game_.get_team(rewarded_side)) {
        game_.get_hero(hero_id).add_gold(gold);
      }
    } else if (has_killer) {
      Hero& killer = game_.get_hero(unit.last_attacker);
      killer.add_gold(gold);
      ++(is_hero ? killer.kills : killer.last_hits);
    }
    const UnitSet nearby_heroes =
        game_.find_in_radius(rewarded_side, game_.get_position(id), kExperienceRadius) &
        Mode::kHeroMask;
    for (const int hero_id : nearby_heroes) {
      game_.get_hero(hero_id).experience += experience / nearby_heroes.count();
    }
  }

  void update_hero(int id) {
    Hero& hero = game_.get_hero(id);
    Unit& unit = game_.units[id];
    hero.add_gold(data_.gold_per_step);
    for (auto& steps : hero.cooldowns) decrement_timer(steps);
    for (auto& steps : hero.effects) decrement_timer(steps);
    decrement_timer(hero.buyback_cooldown);
    hero.steps_since_aggression += hero.steps_since_aggression < kMaxElapsedSteps;
    const int next_level = hero.level + 1;
    if (next_level < kLevelCount &&
        4 * hero.experience >= data_.level_cost * next_level * (next_level + 3)) {
      ++hero.level;
    }
    buy_gear(id);
    if (!game_.is_alive(id)) {
      unit.animation = kDead;
      if (hero.respawn_steps == 0) return respawn_hero(id);
      --hero.respawn_steps;
      return;
    }
    if (hero.effects[kStun]) {
      hero.cast_timer = hero.teleport_timer = 0;
      unit.animation = kStunned;
    }
    const Stats& stats = game_.get_stats(id);
    const int max_health_gain = stats.health - unit.max_health;
    unit.max_health = static_cast<std::int16_t>(stats.health);
    // A modified snapshot can make max_health decrease; set_health then clamps health to it.
    if (max_health_gain) game_.set_health(id, game_.health[id] + std::max(max_health_gain, 0));
    const int mana = hero.mana + kManaPerStep + (hero.effects[kClarity] ? kClarityManaPerStep : 0) +
                     (game_.is_at_fountain(id) ? stats.mana * kFountainRestorePercent / 100 : 0);
    hero.mana = static_cast<std::int16_t>(std::min(mana, stats.mana));
  }

  // Buys the next gear item if the hero can afford it. In a mode with a courier, purchases go to
  // the stash at the fountain. Otherwise they go directly to the inventory.
  void buy_gear(int id) {
    Hero& hero = game_.get_hero(id);
    const int purchased_count =
        hero.get_gear_count() + hero.stash[kConsumableCount] + hero.courier_cargo[kConsumableCount];
    if (purchased_count < kGearCount &&
        hero.unspent_gold >= game_.get_hero_data(id).prices[purchased_count]) {
      hero.unspent_gold -= game_.get_hero_data(id).prices[purchased_count];
      ++hero.stash[kConsumableCount];
    }
    if (!Mode::kHasCourier || game_.is_at_fountain(id)) transfer_items(hero.stash, hero.inventory);
  }

  // Spawns two melee minions and one ranged minion per lane, while the side has free slots.
  void spawn_wave() {
    const int strength_percent =
        100 + data_.wave_growth_percent * (game_.step_count / data_.wave_period);
    for (const int side : {0, 1}) {
      UnitSet free_slots =
          UnitSet{Mode::kMinionMask, game_.get_id(side, 0)} & ~game_.get_living(side).bits;
      for (const int type : {kMelee, kRanged, kMelee}) {
        for (int lane = 0; lane < Mode::kLaneCount && free_slots; ++lane, ++free_slots) {
          const Vec base = data_.map.get_base_position();
          const Vec forward_offset = scale_to_length(data_.map.lane_corners[lane] - base,
                                                     type == kMelee ? 2 * kPointsPerCell : 0);
          game_.spawn_unit(*free_slots, type,
                           flip_for_side(base + forward_offset + sample_spawn_offset(), side),
                           data_.unit_data[type].stats.health * strength_percent / 100, lane);
        }
      }
    }
  }

  Game<Mode>& game_;
  const GameData& data_;
};

}  // namespace simyard::moba
