// Static data of a game mode: heroes, units, items and map. Python loads it from TOML. Lengths are
// in points and durations are in steps, unless stated otherwise.
#pragma once

#include <array>
#include <vector>

#include "core/settings.hpp"
#include "simulators/moba/vec.hpp"

namespace simyard::moba {

constexpr int kFramesPerStep = 15;  // One step is half a second of game time.
constexpr int kAbilityCount = 4, kLevelCount = 10, kGearCount = 4;
SIMYARD_EXPORT_CONSTANT(moba, kFramesPerStep);
SIMYARD_EXPORT_CONSTANT(moba, kAbilityCount);

// A unit's type is one of these values, or kNonHeroTypeCount plus an index into GameData::heroes.
SIMYARD_EXPORT_ENUM(moba, UnitType, int, kEmptyType, kMelee, kRanged, kTower, kBase, kCourier,
                    kBeast, kBrute);
SIMYARD_EXPORT_ENUM(moba, Effect, int, kStun, kSlow, kBurn, kGuard, kHaste, kFury, kMend, kClarity);
SIMYARD_EXPORT_ENUM(moba, Consumable, int, kSalve, kTonic, kWard, kScroll);
constexpr int kNonHeroTypeCount = kBrute + 1, kEffectCount = kClarity + 1,
              kConsumableCount = kScroll + 1;

struct Stats {
  int health, mana, damage;
  int attack_period;  // Frames between consecutive attacks.
  int range, speed;
  int armor, resistance;  // Percent reduction of attack damage and of ability damage.
  int regeneration;       // Health per step.
};

struct UnitData {
  Stats stats;
  int gold, experience;  // Bounty for killing the unit.
};

// The area of effect is either a cone in front of the caster or a circle around the aim point.
struct Ability {
  int embedding_index;  // Identifies the ability in observations. Starts at 1.
  int range, radius;
  float cone_cosine;  // Cosine of the cone's half angle, or 0 for a circle.
  bool friendly;
  int power, power_per_rank;  // Healing if `friendly`, otherwise damage.
  int effect, duration;
  int windup_steps, cooldown, mana;
};

struct HeroData {
  // Indexed by [level][gear count].
  std::array<std::array<Stats, kGearCount + 1>, kLevelCount> stats;
  std::array<Ability, kAbilityCount> abilities;
  std::array<std::array<int, kAbilityCount>, kLevelCount> ranks;  // [level][slot]; 0 = unlearned.
  std::array<int, kGearCount> gear, prices;  // Embedding indices and prices, in purchase order.
};

struct Circle {
  Vec center;
  int radius;
};

// Positions are in a side's own frame. The map is symmetric under a 180-degree rotation, so they
// apply to both sides.
struct Map {
  Vec half_size;  // Half of the width and half of the height.
  Vec fountain;
  std::vector<Vec> lane_corners;  // The bend at the midpoint of each lane.
  std::vector<Vec> structures;    // The towers of each lane, outermost first, then the base.
  std::vector<Vec> camps, rune_spawns;
  std::vector<Circle> forests, plateaus;

  Vec get_base_position() const { return structures.back(); }
  // Returns the next waypoint along `lane` for a unit at `from`: the corner, then the enemy base.
  Vec get_next_waypoint(int lane, Vec from) const {
    const Vec corner = lane_corners[lane];
    const bool is_before_corner = dot(corner - from, get_base_position()) < 0 &&
                                  !is_within(corner - from, 2 * kPointsPerCell);
    return is_before_corner ? corner : get_base_position() * -1;
  }
};

struct GameData {
  explicit GameData(const Settings& settings);

  std::array<UnitData, kNonHeroTypeCount> unit_data;
  std::vector<HeroData> heroes;
  std::array<int, kConsumableCount> prices;
  Map map;
  int time_limit;
  int wave_period, wave_growth_percent;  // Growth per wave, in percent of the first wave.
  int starting_gold, gold_per_step;
  int gold_per_100_damage;
  int kill_gold, kill_experience;
  int level_cost;  // Experience for level 2. Each later level costs level_cost / 2 more.
  int respawn_steps, respawn_steps_per_level;
};

}  // namespace simyard::moba
