// Per-step values derived for one hero in moba/1v1. The observation, the action mask and the
// scripts all read them.
#pragma once

#include <array>

#include "simulators/moba/state.hpp"

namespace simyard::moba::duel {

using Mode = ModeLayout<1, 1, 1, 16, 0>;
using DuelState = Game<Mode>;

// A cast is encoded as kCast + kAimCount * skill + aim.
enum Action {
  kWait,
  kForward,  // The first of eight moves, counterclockwise.
  kBack = kForward + 4,
  kAttackHero = kForward + 8,
  kAttackMinion,
  kAttackStructure,
  kHeal,
  kCast,
  kActionCount = kCast + 9
};
SIMYARD_EXPORT_CONSTANT(moba::duel, kWait);
SIMYARD_EXPORT_CONSTANT(moba::duel, kForward);
SIMYARD_EXPORT_CONSTANT(moba::duel, kBack);
SIMYARD_EXPORT_CONSTANT(moba::duel, kAttackHero);
SIMYARD_EXPORT_CONSTANT(moba::duel, kHeal);
SIMYARD_EXPORT_CONSTANT(moba::duel, kCast);
SIMYARD_EXPORT_CONSTANT(moba::duel, kActionCount);

constexpr int kAimAtHero = 0, kAimAtWave = 1, kAimAhead = 2, kAimCount = 3;
constexpr int kSkillCount = 3, kHealSlot = 3;
// An attack is legal if the target is at most this far beyond the attack range.
constexpr int kChaseDistance = 3 * kPointsPerCell;

struct HeroContext {
  HeroContext() = default;
  HeroContext(const DuelState& game, int side)
      : self(game.get_id(side, 0)), enemy(game.get_id(1 - side, 0)) {
    const Vec position = game.get_position(self);
    const int range = game.get_stats(self).range;
    const UnitSet chasable_minions =
        game.find_in_radius(1 - side, position, range + kChaseDistance) & Mode::kMinionMask;
    const UnitSet minions_in_range =
        game.find_in_radius(1 - side, position, range) & Mode::kMinionMask;
    nearest_minion = game.find_nearest(game.get_living(1 - side) & Mode::kMinionMask, position);
    target_minion = minions_in_range   ? game.find_weakest(minions_in_range)
                    : chasable_minions ? nearest_minion
                                       : kNoUnit;
    front_minion = game.find_min_cost(game.get_living(side) & Mode::kMinionMask, [&](int id) {
      return -flip_for_side(game.get_position(id), side).x;
    });
    structure = game.get_id(1 - side, game.is_alive(enemy + 1) ? 1 : Mode::kBaseSlot);
    escort_count = game.find_attacking_minions(structure).count();
    legal_actions = game.can_act(self) ? compute_legal_actions(game) : 1u << kWait;
  }

  bool is_legal(int action) const { return legal_actions >> action & 1; }
  // Returns the ID of the unit that the attack `action` targets.
  int get_attack_target(int action) const {
    return std::array{enemy, target_minion, structure}[action - kAttackHero];
  }

  int self = 0, enemy = 0;
  int nearest_minion = kNoUnit;  // The nearest enemy minion.
  // The weakest enemy minion in attack range, or else the nearest one within the chase distance.
  int target_minion = kNoUnit;
  int front_minion = kNoUnit;  // The most advanced allied minion.
  int structure = 0;           // The vulnerable enemy structure.
  int escort_count = 0;        // Allied minions in the range of that structure.
  std::uint32_t legal_actions = 1u << kWait;

 private:
  std::uint32_t compute_legal_actions(const DuelState& game) const {
    const auto is_in_range = [&](int id, int distance) -> std::uint32_t {
      return id != kNoUnit && game.is_alive(id) &&
             is_within(game.get_position(id) - game.get_position(self), distance);
    };
    const int chase_range = game.get_stats(self).range + kChaseDistance;
    std::uint32_t bits = (1u << kAttackHero) - 1;
    bits |= is_in_range(enemy, chase_range) << kAttackHero;
    bits |= is_in_range(target_minion, chase_range) << kAttackMinion;
    bits |= is_in_range(structure, chase_range) << kAttackStructure;
    bits |= std::uint32_t{game.can_cast(self, kHealSlot)} << kHeal;
    for (int skill = 0; skill < kSkillCount; ++skill) {
      if (!game.can_cast(self, skill)) continue;
      const int cast_range = game.get_hero_data(self).abilities[skill].range + kPointsPerCell;
      const auto aim_bits = is_in_range(enemy, cast_range) << kAimAtHero |
                            is_in_range(nearest_minion, cast_range) << kAimAtWave;
      bits |= (aim_bits | 1u << kAimAhead) << (kCast + kAimCount * skill);
    }
    return bits;
  }
};

}  // namespace simyard::moba::duel
