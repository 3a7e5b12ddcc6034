// One step of moba/5v5: the shared combat and post-combat phases, plus the rules of this mode.
#pragma once

#include "simulators/moba/match_state.hpp"
#include "simulators/moba/post_combat.hpp"

namespace simyard::moba::match {

constexpr int kConsumableDurationSteps = 16, kWardDurationSteps = 240, kRuneDurationSteps = 30,
              kTeleportSteps = 6;
constexpr int kGlyphDurationSteps = 12, kGlyphCooldownSteps = 400, kBuybackCooldownSteps = 480,
              kCourierRespawnSteps = 80;
constexpr int kRunePeriodSteps = 120, kCampPeriodSteps = 160, kNeutralAggroSteps = 12;

constexpr int kRuneGold = 100, kNeutralHealthPerStep = 20;
constexpr int kPickupRadius = 3 * kPointsPerCell / 2, kLeashRadius = 6 * kPointsPerCell;
constexpr int kFirstWardBuyer = 3;  // Heroes with this index or higher buy wards.

using Commands = std::array<std::array<Command, kTeamSize>, 2>;

class MatchStep {
 public:
  explicit MatchStep(MatchState& game) : game_(game) {}

  // Starts an episode. Both sides get the same five heroes, sampled without replacement.
  void reset_game(Random random) {
    std::array<int, kTeamSize> hero_types{};
    for (int type = 0; type < static_cast<int>(game_.data->heroes.size()); ++type) {
      // Inside-out Fisher-Yates shuffle that keeps only the first kTeamSize entries.
      const int hero_index = random.uniform_int(type + 1);
      if (type < kTeamSize) hero_types[type] = hero_types[hero_index];
      if (hero_index < kTeamSize) hero_types[hero_index] = type;
    }
    PostCombatStep<Mode>(game_).reset_game(random, {hero_types, hero_types});
    static_cast<MatchExtension&>(game_) = {};
    prepare_next_step();
  }

  void step(const Commands& commands) {
    for_each_hero([&](int id) {
      if (get_command(commands, id).action == kBuyback) buy_back(id);
    });
    CombatStep<Mode> combat(game_);
    for_each_hero([&](int id) { apply_instant_action(id, get_command(commands, id)); });
    for_each_hero([&](int id) { apply_action(combat, id, get_command(commands, id)); });
    for (const int side : {0, 1}) update_courier(combat, side);
    for (const int id : game_.get_living(kNeutralSide)) update_neutral(combat, id);
    combat.resolve_actions();
    PostCombatStep<Mode>(game_).finish_step(combat);
    for_each_hero([&](int id) { update_teleport(id); });
    prepare_next_step();
  }

 private:
  static const Command& get_command(const Commands& commands, int id) {
    return commands[MatchState::get_side(id)][MatchState::get_slot(id)];
  }

  static void for_each_hero(const auto& visit) {
    for (const int side : {0, 1}) {
      for (const int id : MatchState::get_team(side)) visit(id);
    }
  }

  static Vec get_aim_offset(int id, const Command& command) {
    const Vec cells{command.offset_x - kOffsetCount / 2, command.offset_y - kOffsetCount / 2};
    return flip_for_side(cells * kPointsPerCell, MatchState::get_side(id));
  }

  void buy_back(int id) {
    Hero& hero = game_.get_hero(id);
    hero.unspent_gold -= game_.get_buyback_price(id);
    hero.buyback_cooldown = kBuybackCooldownSteps;
    PostCombatStep<Mode>(game_).respawn_hero(id);
  }

  // Applies the glyph and consumables, which take effect before any damage of the step.
  void apply_instant_action(int id, const Command& command) {
    const int side = game_.get_side(id);
    Hero& hero = game_.get_hero(id);
    if (command.action == kGlyph) {
      game_.glyph_timers[side] = kGlyphDurationSteps;
      game_.teams[side].glyph_cooldown = kGlyphCooldownSteps;
    }
    if (command.action < kUse || command.action >= kBuyback) return;
    --hero.inventory[command.action - kUse];
    if (command.action == get_use_action(kSalve)) hero.effects[kMend] = kConsumableDurationSteps;
    if (command.action == get_use_action(kTonic)) hero.effects[kClarity] = kConsumableDurationSteps;
    if (command.action == get_use_action(kScroll)) {
      hero.teleport_timer = kTeleportSteps;
      hero.teleport_destination = static_cast<std::uint8_t>(command.teleport);
    }
    if (command.action == get_use_action(kWard)) {
      const Vec position =
          game_.clamp_to_map(game_.get_position(id) + get_aim_offset(id, command) * 2);
      // Replaces the ward that expires first.
      *std::ranges::min_element(game_.teams[side].wards, {}, &Ward::remaining_steps) = {
          static_cast<std::int16_t>(position.x), static_cast<std::int16_t>(position.y),
          kWardDurationSteps};
    }
  }

  void apply_action(CombatStep<Mode>& combat, int id, const Command& command) {
    const int side = game_.get_side(id);
    const auto is_passable = [&](Vec position) {
      return is_cell_set(game_.terrain->walkable, flip_for_side(position, side));
    };
    game_.units[id].target = kNoUnit;
    if (command.action == kMove) {
      combat.move_unit(id, game_.get_position(id) + flip_for_side(kDirections[command.move], side),
                       is_passable);
    } else if (command.action == kAttack && game_.get_side(command.target) == side) {
      // An attack command on an ally makes the hero follow it.
      combat.move_unit(id, game_.get_position(command.target), is_passable);
    } else if (command.action == kAttack) {
      combat.attack_unit(id, command.target, is_passable);
    } else if (command.action >= kCast && command.action < kUse) {
      combat.start_cast(id, command.action - kCast,
                        game_.get_position(command.target) + get_aim_offset(id, command),
                        command.delay);
    }
  }

  // The courier picks up stashes at the fountain, delivers to each living hero, and returns.
  void update_courier(CombatStep<Mode>& combat, int side) {
    const int courier = game_.get_id(side, Mode::kCourierSlot);
    if (!game_.is_alive(courier)) return;
    int recipient = kNoUnit;
    for (const int id : game_.get_team(side)) {
      Hero& hero = game_.get_hero(id);
      if (!game_.is_alive(id)) continue;
      if (game_.is_at_fountain(courier)) transfer_items(hero.stash, hero.courier_cargo);
      if (is_within(game_.get_position(id) - game_.get_position(courier), kPickupRadius)) {
        transfer_items(hero.courier_cargo, hero.inventory);
      }
      if (recipient == kNoUnit && hero.courier_cargo != Inventory{}) recipient = id;
    }
    const Vec fountain = flip_for_side(game_.data->map.fountain, side);
    combat.move_unit(courier, recipient == kNoUnit ? fountain : game_.get_position(recipient));
  }

  Vec get_camp_position(int id) const {
    const int slot = game_.get_slot(id), camp_index = slot / 2;
    return flip_for_side(game_.data->map.camps[camp_index / 2] + Vec{slot % 2 * kPointsPerCell, 0},
                         camp_index % 2);
  }

  // A neutral attacks the last hero that damaged it while that hero is within kLeashRadius of the
  // camp. Otherwise it returns to the camp and heals.
  void update_neutral(CombatStep<Mode>& combat, int id) {
    Unit& unit = game_.units[id];
    unit.target = kNoUnit;
    if (unit.last_attacker != kNoUnit && unit.steps_since_hero_hit < kNeutralAggroSteps &&
        game_.is_alive(unit.last_attacker) &&
        is_within(game_.get_position(unit.last_attacker) - get_camp_position(id), kLeashRadius)) {
      return combat.attack_unit(id, unit.last_attacker);
    }
    if (game_.get_position(id) != get_camp_position(id)) {
      return combat.move_unit(id, get_camp_position(id));
    }
    if (unit.steps_since_hero_hit >= kNeutralAggroSteps) {
      game_.set_health(id, game_.health[id] + kNeutralHealthPerStep);
    }
  }

  void update_teleport(int id) {
    Hero& hero = game_.get_hero(id);
    if (!hero.teleport_timer) return;
    game_.units[id].animation = kTeleporting;
    if (--hero.teleport_timer) return;
    game_.set_position(id, game_.get_position(game_.get_structure_id(game_.get_side(id),
                                                                     hero.teleport_destination)));
  }

  // Updates purchases, timers, spawns and vision. Runs after the reset and after every step.
  void prepare_next_step() {
    for_each_hero([&](int id) { buy_consumables(id); });
    for (const int side : {0, 1}) {
      for (Ward& ward : game_.teams[side].wards) decrement_timer(ward.remaining_steps);
      decrement_timer(game_.teams[side].glyph_cooldown);
      respawn_courier(side);
    }
    for (int spawn_index = 0; spawn_index < kRuneSpawnCount; ++spawn_index) {
      update_rune(spawn_index);
    }
    if (game_.step_count % kCampPeriodSteps == 0) respawn_neutrals();
    game_.update_vision();
    game_.update_history();
  }

  void buy_consumables(int id) {
    Hero& hero = game_.get_hero(id);
    for (int item_index = 0; item_index < kConsumableCount; ++item_index) {
      const int price = game_.data->prices[item_index];
      if (hero.inventory[item_index] || hero.stash[item_index] || hero.courier_cargo[item_index] ||
          hero.unspent_gold < price) {
        continue;
      }
      if (item_index == kWard && game_.get_slot(id) < kFirstWardBuyer) continue;
      hero.unspent_gold -= price;
      ++hero.stash[item_index];
    }
  }

  // If the courier is dead, returns its cargo to the stashes and respawns it when its timer ends.
  void respawn_courier(int side) {
    const int courier = game_.get_id(side, Mode::kCourierSlot);
    std::uint8_t& respawn_timer = game_.teams[side].courier_respawn_steps;
    if (game_.is_alive(courier)) return;
    for (const int id : game_.get_team(side)) {
      transfer_items(game_.get_hero(id).courier_cargo, game_.get_hero(id).stash);
    }
    if (respawn_timer > 0) return decrement_timer(respawn_timer);
    respawn_timer = kCourierRespawnSteps;
    game_.spawn_unit(courier, kCourier, flip_for_side(game_.data->map.fountain, side),
                     game_.data->unit_data[kCourier].stats.health);
  }

  void update_rune(int spawn_index) {
    std::uint8_t& rune = game_.runes[spawn_index];
    if (game_.step_count % kRunePeriodSteps == 0)
      rune = 1 + game_.random.uniform_int(kRuneTypeCount - 1);
    if (rune == kNoRune) return;
    int collector = kNoUnit, min_distance = kPickupRadius * kPickupRadius;
    for (const int side : {game_.get_tie_break_side(), 1 - game_.get_tie_break_side()}) {
      for (const int id : game_.get_team(side)) {
        const int distance =
            squared_length(game_.get_position(id) - game_.get_rune_position(spawn_index));
        if (game_.is_alive(id) && distance < min_distance) {
          collector = id;
          min_distance = distance;
        }
      }
    }
    if (collector == kNoUnit) return;
    Hero& hero = game_.get_hero(collector);
    if (rune == kGoldRune) {
      hero.add_gold(kRuneGold);
    } else {
      const Effect effect = rune == kHasteRune ? kHaste : rune == kFuryRune ? kFury : kMend;
      hero.effects[effect] = kRuneDurationSteps;
    }
    rune = kNoRune;
  }

  void respawn_neutrals() {
    for (int id = game_.get_id(kNeutralSide, 0); id < Mode::kUnitCount; ++id) {
      const int type = id % 2 ? kBeast : kBrute;
      if (!game_.is_alive(id)) {
        game_.spawn_unit(id, type, get_camp_position(id), game_.data->unit_data[type].stats.health);
      }
    }
  }

  MatchState& game_;
};

}  // namespace simyard::moba::match
