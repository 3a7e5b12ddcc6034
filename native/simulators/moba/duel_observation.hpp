// Writes the observation of moba/1v1. obs_columns.hpp defines the columns.
#pragma once

#include <algorithm>

#include "simulators/moba/duel_context.hpp"
#include "simulators/moba/obs_columns.hpp"

namespace simyard::moba::duel {

constexpr int kFeatureCount = sizeof(FeatureRow) / sizeof(float);

inline void write_features(const DuelState& game, const HeroContext& context, FeatureRow& row) {
  constexpr float kDistanceScale = 8 * kPointsPerCell, kWaveHealthScale = 1000, kRespawnScale = 100;
  const int self = context.self, enemy = context.enemy, side = game.get_side(self);
  const Vec position = game.get_position(self), half_size = game.data->map.half_size;
  const auto normalize_distance = [](float distance) {
    return std::clamp(distance / kDistanceScale, -2.0f, 2.0f);
  };
  const auto get_offset = [&](int id, int fallback_sign) {
    const bool is_present = id != kNoUnit && game.is_alive(id);
    return is_present ? flip_for_side(game.get_position(id) - position, side)
                      : Vec{fallback_sign * half_size.x, 0};
  };
  const auto write_hero_status = [&](int id, float& health, float& level, float& respawn,
                                     float& hindered) {
    const Hero& hero = game.get_hero(id);
    health = game.get_health_fraction(id);
    level = hero.level / (kLevelCount - 1.0f);
    respawn = hero.respawn_steps / kRespawnScale;
    hindered = hero.effects[kStun] ? 1 : hero.effects[kSlow] ? 0.5f : 0;
  };
  const auto get_cooldown_fraction = [&](int id, int slot) {
    const float cooldown = game.get_hero_data(id).abilities[slot].cooldown;
    return game.get_ability_rank(id, slot) ? game.get_hero(id).cooldowns[slot] / cooldown : 1;
  };
  const auto write_wave_status = [&](int wave_side, float& count, float& total_health) {
    const UnitSet minions = game.get_living(wave_side) & Mode::kMinionMask;
    int health = 0;
    for (const int id : minions) health += game.health[id];
    count = minions.count() / 6.0f;
    total_health = health / kWaveHealthScale;
  };

  const Vec local_position = flip_for_side(position, side), enemy_offset = get_offset(enemy, 1);
  row.x = static_cast<float>(local_position.x) / half_size.x;
  row.y = static_cast<float>(local_position.y) / half_size.y;
  write_hero_status(self, row.health, row.level, row.respawn, row.hindered);
  write_hero_status(enemy, row.foe_health, row.foe_level, row.foe_respawn, row.foe_hindered);
  static_assert(sizeof row.wait_ == kSkillCount * sizeof(float));
  for (int slot = 0; slot < kSkillCount; ++slot) {
    row.wait_[slot] = get_cooldown_fraction(self, slot);
    row.foe_wait_[slot] = get_cooldown_fraction(enemy, slot);
  }
  row.wait_heal = get_cooldown_fraction(self, kHealSlot);
  row.mana = static_cast<float>(game.get_hero(self).mana) / game.get_stats(self).mana;
  row.loaded = game.units[self].attack_cooldown_frames < 2 * kFramesPerStep;
  row.foe_dx = normalize_distance(enemy_offset.x);
  row.foe_dy = normalize_distance(enemy_offset.y);
  row.foe_beyond_range = normalize_distance(length(enemy_offset) - game.get_stats(self).range);
  row.foe_casting = game.get_hero(enemy).cast_timer > 0;
  row.beyond_foe_range = normalize_distance(length(enemy_offset) - game.get_stats(enemy).range);

  write_wave_status(side, row.minions, row.minions_health);
  write_wave_status(1 - side, row.foe_minions, row.foe_minions_health);
  row.vanguard_dx = normalize_distance(get_offset(context.front_minion, -1).x);
  const Vec minion_offset = get_offset(context.nearest_minion, 1);
  row.foe_minion_dx = normalize_distance(minion_offset.x);
  row.foe_minion_dy = normalize_distance(minion_offset.y);
  row.prey_health = context.target_minion == kNoUnit
                        ? 0
                        : game.health[context.target_minion] / (4.0f * game.get_stats(self).damage);

  row.tower = game.get_health_fraction(self + 1);
  row.crystal = game.get_health_fraction(self + 2);
  row.foe_tower = game.get_health_fraction(enemy + 1);
  row.foe_crystal = game.get_health_fraction(enemy + 2);
  row.beyond_structure_range =
      normalize_distance(length(game.get_position(context.structure) - position) -
                         game.get_stats(context.structure).range);
  row.targeted = game.units[context.structure].target == self;
  row.escort = context.escort_count / 3.0f;
  row.wave_clock =
      static_cast<float>(game.step_count % game.data->wave_period) / game.data->wave_period;
  row.clock = static_cast<float>(game.step_count) / game.data->time_limit;
}

}  // namespace simyard::moba::duel
