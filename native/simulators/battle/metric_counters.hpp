// Per-episode counters from which behavior metrics are computed. metrics.cpp updates most of them.
#pragma once

#include <array>

namespace simyard::battle {

constexpr int kMaxUnitTypes = 32;

struct MetricCounters {
  // clang-format off
  enum Counter {
    kAliveSteps,                              // Summed over all allies.
    kSpacingBeforeCount, kSpacingBeforeSum,   // To the nearest ally, before the first shot.
    kSpacingInContactCount, kSpacingInContactSum,
    kPairs, kPairsToughInFront,
    kShots, kHitAndRunShots,
    kJointShots, kJointShotsFocused, kJointShotsByChance,  // In steps with at least two shots.
    kDamage, kOverkillDamage,
    kMoves, kMovesBlocked,
    kCovers, kRetreats, kRegroups,
    kHealing, kHealthWeightedHealing,         // The weight is the target's health fraction.
    kWithdrawalSteps,                         // The current number of consecutive steps.
    kHasRetreated,                            // 1 from a retreat until the next shot.
    kCounterCount
  };
  // clang-format on

  float& operator[](Counter counter) { return values[counter]; }
  float operator[](Counter counter) const { return values[counter]; }

  std::array<float, kCounterCount> values{};
  std::array<float, kMaxUnitTypes> healing_by_type{};  // Indexed by the heal target's type.
};

}  // namespace simyard::battle
