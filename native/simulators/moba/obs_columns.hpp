// The columns of the MOBA's observations, in the observing side's own frame. Columns that start
// with `foe_` or `enemy_` describe the other side.
#pragma once

#include <algorithm>
#include <cstdint>

#include "core/exports.hpp"

namespace simyard::moba::duel {

// The observation `agent`. Offsets and range margins are in units of 8 cells, clipped to [-2, 2]. A
// range margin is the distance minus the attack range.
SIMYARD_EXPORT_ROW(moba::duel, FeatureRow, {
  float x, y;  // In [-1, 1].
  float health, level, respawn;
  float hindered;             // 1 if stunned, or 0.5 if slowed.
  float wait_[3], wait_heal;  // The remaining fraction of each cooldown, or 1 if not learned.
  float mana;
  float loaded;  // 1 if the next attack is ready within two steps.
  float foe_dx, foe_dy;
  float foe_beyond_range;  // The margin of the hero's range.
  float foe_health, foe_level, foe_respawn, foe_hindered, foe_wait_[3], foe_casting;
  float beyond_foe_range;  // The margin of the enemy hero's range.
  float minions, minions_health;
  float vanguard_dx;  // The offset to the front allied minion.
  float foe_minions, foe_minions_health;
  float foe_minion_dx, foe_minion_dy;  // The offset to the nearest enemy minion.
  float prey_health;  // The health of the minion that an attack would hit, in units of 4 attacks.
  float tower, crystal, foe_tower, foe_crystal;  // Health fractions.
  float beyond_structure_range;                  // The margin of the front enemy structure's range.
  float targeted;                                // 1 if that structure targets the hero.
  float escort;             // The allied minions in that structure's range, over 3.
  float wave_clock, clock;  // The elapsed fractions of the wave period and of the time limit.
});

}  // namespace simyard::moba::duel

namespace simyard::moba::match {

// A byte to which values above 255 convert as 255. Signed columns have 128 added.
struct SaturatedByte {
  SaturatedByte() = default;
  SaturatedByte(int number) : value(static_cast<std::uint8_t>(std::min(number, 255))) {}

  std::uint8_t value;
};

// The divisor from points to the `x` and `y` of a unit, and to `distance`.
constexpr int kPositionDivisor = 8;
SIMYARD_EXPORT_CONSTANT(moba::match, kPositionDivisor);

// A position relative to the observing hero.
SIMYARD_EXPORT_ROW(moba::match, Offset, { SaturatedByte dx, dy, distance; });

// The columns of a unit that are identical for all heroes of the observing side.
SIMYARD_EXPORT_ROW(moba::match, SharedUnitColumns, {
  SaturatedByte kind, animation;
  SaturatedByte attacking, attacked;  // Whether it has a target; whether it just took damage.
  SaturatedByte health, damage, range, speed, armour;
  SaturatedByte sheltered;  // 1 for an invulnerable structure.
  SaturatedByte x, y, facing_x, facing_y;
  std::uint8_t health_[12];  // TeamState::health_history.
});

SIMYARD_EXPORT_ROW(moba::match, UnitRow, {
  SharedUnitColumns shared;
  Offset offset;
  SaturatedByte in_range, attacking_me, is_me;
});

// One rune spawn.
SIMYARD_EXPORT_ROW(moba::match, PickupRow, {
  SaturatedByte rune;      // 1 plus the visible rune type.
  SaturatedByte presence;  // 0 if the spawn is not visible, 1 if it is empty, 2 if it has a rune.
  Offset offset;
});

// The stats of one hero. Timers count remaining steps.
SIMYARD_EXPORT_ROW(moba::match, SheetRow, {
  SaturatedByte team;  // 2 for an ally, and 1 for an enemy.
  SaturatedByte level, deaths, buyback_price, buyback_wait, respawn;
  SaturatedByte teleport, teleport_x, teleport_y;  // The destination is shown for allies only.
  SaturatedByte mana, full_mana, resistance;
  SaturatedByte period, reload;  // The attack period and the remaining attack cooldown, in frames.
  SaturatedByte casting;
  SaturatedByte purse;  // An ally's unspent gold.
});

// The observation `raw`: the timers, the courier's cargo and the structures' health.
SIMYARD_EXPORT_ROW(moba::match, RawRow, {
  SaturatedByte glyph_wait, enemy_glyph_wait;
  SaturatedByte time, night, to_night, to_wave;
  SaturatedByte courier_unseen;  // TeamState::steps_since_courier_seen.
  SaturatedByte courier_salves, courier_tonics, courier_wards, courier_scrolls;
  SaturatedByte structure_[7], enemy_structure_[7];
});

}  // namespace simyard::moba::match
