// Snapshot serialization. The state consists of integers and is stored as raw bytes. Loading
// validates every invariant that the rules depend on.
#pragma once

#include <cstdlib>

#include "core/snapshot.hpp"
#include "simulators/moba/state.hpp"

namespace simyard::moba {

template <class Mode>
void save_game(const Game<Mode>& game, Writer& writer) {
  writer.write(Mode::kTeamSize);
  writer.write<State<Mode>>(game);
}

template <class Mode>
void check_unit(const Game<Mode>& game, const State<Mode>& state, int id) {
  const Unit& unit = state.units[id];
  const int type_count = kNonHeroTypeCount + static_cast<int>(game.data->heroes.size());
  const bool is_empty_slot =
      unit.type == kEmptyType && state.health[id] == 0 && !game.is_structure(id);
  const bool is_valid_non_hero = unit.type < kNonHeroTypeCount &&
                                 (is_empty_slot || game.data->unit_data[unit.type].stats.health);
  Reader::require(game.is_hero(id) ? unit.type >= kNonHeroTypeCount && unit.type < type_count
                                   : is_valid_non_hero,
                  "a unit's type");
  Reader::require(std::abs(state.x[id]) <= game.get_max_position().x &&
                      std::abs(state.y[id]) <= game.get_max_position().y,
                  "a unit's position");
  Reader::require(
      unit.max_health > 0 && state.health[id] >= 0 && state.health[id] <= unit.max_health,
      "a unit's health");
  Reader::require(unit.lane < Mode::kLaneCount && unit.animation < kAnimationCount,
                  "a unit's lane or animation");
  Reader::require(unit.target >= kNoUnit && unit.target < Mode::kUnitCount, "a unit's target");
  Reader::require(unit.last_attacker == kNoUnit ||
                      (unit.last_attacker >= 0 && game.is_hero(unit.last_attacker)),
                  "a unit's attacker");
}

template <class Mode>
void check_hero(const Hero& hero) {
  constexpr int kMaxTotal = 100'000'000, kMaxAimCoordinate = 64 * kPointsPerCell;
  for (const int total :
       {hero.gold, hero.unspent_gold, hero.experience, hero.hero_damage, int{hero.mana}}) {
    Reader::require(total >= 0 && total <= kMaxTotal, "a hero's totals");
  }
  Reader::require(hero.level < kLevelCount, "a hero's level");
  Reader::require(
      hero.get_gear_count() + hero.stash[kConsumableCount] + hero.courier_cargo[kConsumableCount] <=
          kGearCount,
      "a hero's gear");
  Reader::require(hero.cast_slot < kAbilityCount && std::abs(hero.aim_x) <= kMaxAimCoordinate &&
                      std::abs(hero.aim_y) <= kMaxAimCoordinate,
                  "a hero's cast");
  Reader::require(Mode::kTeamSize + hero.teleport_destination <= Mode::kBaseSlot,
                  "a hero's teleport");
}

template <class Mode>
void load_game(Game<Mode>& game, Reader& reader) {
  if (const int team_size = reader.read<int>(); team_size != Mode::kTeamSize) {
    throw_error<SnapshotError>("the snapshot is of moba/", team_size, "v", team_size,
                               ", but this env is moba/", Mode::kTeamSize, "v", Mode::kTeamSize);
  }
  const auto state = reader.read<State<Mode>>();
  Reader::require(state.step_count >= 0 && state.step_count < game.data->time_limit, "the time");
  for (int id = 0; id < Mode::kUnitCount; ++id) check_unit(game, state, id);
  for (const Hero& hero : state.heroes) check_hero<Mode>(hero);
  game.set_state(state);
  Reader::require(!game.is_base_destroyed(0) && !game.is_base_destroyed(1), "a base's health");
}

}  // namespace simyard::moba
