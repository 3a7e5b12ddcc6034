// The immutable configuration of a battle: unit types, map and options. Lengths are in cells, and
// times are in game loops.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "core/exports.hpp"
#include "core/simulator.hpp"
#include "simulators/battle/terrain.hpp"
#include "simulators/battle/unit.hpp"

namespace simyard::battle {

constexpr int kMaxUnitsPerSide = 256;
constexpr int kMaxUnits = 2 * kMaxUnitsPerSide;
constexpr float kLoopsPerSecond = 16;
// Subtracted from each unit's radius for collisions.
constexpr float kOverlapTolerance = 1.0f / 32;
constexpr float kMinClearance = 1.0f / 16;  // The smallest unit's distance from walls.
constexpr int kMaxLoopsPerStep = 64;
// The range of the random delay that is added to a weapon's period.
constexpr float kMinAttackDelayLoops = -1, kMaxAttackDelayLoops = 2;
// The range of the collision avoidance horizon.
constexpr float kMinLookaheadLoops = 2, kMaxLookaheadLoops = 3.5f;
constexpr int kIdleScanPeriodLoops = 10;   // Between target scans of an enemy without a target.
constexpr int kCombatScanPeriodLoops = 4;  // Between target scans of an enemy with a target.

// Action kFirstTarget + j attacks enemy j or, for a healer, heals ally j.
SIMYARD_EXPORT_ENUM(battle, Action, int, kNoOp, kStop, kNorth, kSouth, kEast, kWest, kFirstTarget);
constexpr std::array<Vec, 4> kMoveDirections = {{{0, 1}, {0, -1}, {1, 0}, {-1, 0}}};

enum Side { kAllies, kEnemies };
constexpr Side get_opposite_side(Side side) { return side == kAllies ? kEnemies : kAllies; }

// What selects the enemies' actions. The scripts come first, in the order of kScriptNames, and
// kMixed is a draw among the values before it.
enum class Controller {
  kAttackClosest,
  kAttackWeakest,
  kFocusFire,
  kKite,
  kBuiltin,
  kMixed,
  kAgent
};
inline constexpr std::array kScriptNames = {"attack-closest", "attack-weakest", "focus-fire",
                                            "kite"};

// A row of the observation `units`. `cooldown` is in loops, and `target` is a row index or -1.
SIMYARD_EXPORT_ROW(battle, UnitRow,
                   { float kind, x, y, health, shield, energy, cooldown, target; });

struct Weapon {
  // The pending hits of an instant attack are canceled if the attacker moves, stops or dies.
  bool is_instant() const { return missile_speed == 0 && hit_delay == 0; }

  std::array<float, kMaxUnitTypes> damage{};  // Per hit, by victim type; 0 if that type is immune.
  std::int32_t target_type_mask = 0;          // Bit i is set if type i takes damage.
  int hit_count = 0, hit_interval = 0;
  int hit_delay = 0;  // From the launch to the first hit, excluding a missile's flight.
  float period = 0;
  int wind_up = 0, backswing = 0;
  float wind_up_range_bonus = 0;  // Extra range once the wind-up has begun.
  float engaged_range_bonus = 0;  // Extra range against a target that has been in range.
  float missile_speed = 0;        // 0 for an instant hit.
  float beam_half_length = 0;     // Half the length of a beam's sweep across its target.
  float blast_radius = 0;         // Positive for a unit that attacks by exploding.
  bool auto_fire = false;         // Whether a stationary ally fires without an attack order.
};

struct Healer {
  float rate = 0, cost = 0;  // Health per loop; energy per health point.
  float initial_energy = 0, max_energy = 0, energy_regeneration = 0;
};

struct UnitType {
  // A striding unit crosses cliffs and ground units.
  enum MovementType { kWalks, kStrides, kFlies };

  bool is_healer() const { return healer.rate > 0; }
  // Such an ally is a threat to every enemy. Any other is a threat only to its target.
  bool is_always_threat() const { return is_healer() || weapon.auto_fire; }
  bool is_melee() const { return range < 1; }
  bool is_in_air_layer() const { return movement_type != kWalks; }
  // The minimum distance from the unit's center to a wall.
  float get_clearance() const { return std::min(radius, 0.5f) - 2 * kOverlapTolerance; }

  float health, shield, armor, regeneration;
  float radius, speed, acceleration;  // An acceleration of 0 means instant full speed.
  MovementType movement_type;
  int role;
  bool healable, regenerates;  // `regenerates` covers health, shield and energy.
  float range, scan_range;     // Edge to edge: weapon or healing range, and target search range.
  Weapon weapon;
  Healer healer;
  // Center to center: the agent's observation and targeting ranges.
  float sight_range, target_range;
  float cooldown_or_energy_scale;  // Normalizes that feature of the global state.
  std::array<int, 2> type_column;  // By Side: the index in the one-hot type encoding.
};

struct UnitGroup {
  int type_index, count;
  Vec position;
};

// The distribution from which teams and start positions are sampled in each episode.
struct TeamDistribution {
  struct Entry {
    int type_index;
    float weight;
    bool is_support;  // A team never consists only of support units.
  };

  std::vector<Entry> entries;
  float surrounded_probability;  // The other start layout is a reflection.
};

// Selects the features of the observations and the global state, and the action masking.
struct ObservationConfig {
  enum FarTargets { kMasked, kIgnored, kChased };

  std::array<bool, 2> has_shields;  // Indexed by Side.
  int type_count;
  std::array<int, 2> obs_width, state_width;  // By Side: the number of features per unit.
  bool all_health, own_health, own_position, pathing, heights;
  bool obs_last_action, obs_timestep, state_last_action, state_timestep;
  bool units, roles, behavior_metrics, agent_state, advice;
  // The probability that an agent observes an enemy that another agent spotted.
  float sharing_probability;
  FarTargets far_targets;
  bool raw_actions;  // Allows a living agent to take kNoOp or to move toward a wall.
};

struct RewardConfig {
  enum Form { kSmac, kGlobal, kLocal };

  bool has_shaping() const { return approach > 0 || health_gap > 0 || ally_death > 0; }

  Form form;
  int neighbor_count;  // The number of units that the local form averages over.
  bool sparse, only_positive, regeneration;
  float kill_value, win, defeat, negative_scale;
  float approach, health_gap, ally_death;
  float scaled_max_return;  // The return of a win without losses; 0 disables scaling.
  float team_weight;        // 1 gives every agent the team reward, and 0 its individual reward.
};

// One team's part of an output field, which may also hold the other team's rows.
struct FieldSlice {
  std::size_t offset_bytes, row_count, row_bytes, stride_bytes;
};

// The configuration that all envs of a batch share.
struct Config {
  static constexpr int kPathingSampleCount = 8, kRoleCount = 3;
  static constexpr int kUnitColumnCount = sizeof(UnitRow) / sizeof(float);
  // Which ally an idle enemy is ordered to attack, at any distance.
  enum Hunt { kNoHunt, kNearest, kRandom };
  enum Engagement { kNoEnemyInSight, kEnemyInSight, kFiring };

  explicit Config(const Settings& settings);
  Spec get_spec() const;
  void draw(Drawing& drawing) const;

  // The teams that agents play are the first one or two values of Side.
  int count_agent_teams() const { return opponent == Controller::kAgent ? 2 : 1; }
  int count_units() const { return ally_count + enemy_count; }
  int count_units(Side side) const { return side == kAllies ? ally_count : enemy_count; }
  // The units of `side` have the indices [get_side_begin(side), get_side_end(side)).
  int get_side_begin(Side side) const { return side == kAllies ? 0 : ally_count; }
  int get_side_end(Side side) const { return side == kAllies ? ally_count : count_units(); }
  Side get_side(int unit) const { return unit < ally_count ? kAllies : kEnemies; }

  std::vector<UnitType> unit_types;  // Allies are indexed in the order of their types.
  Terrain terrain;
  std::array<std::vector<UnitGroup>, 2> groups;  // Indexed by Side.
  std::optional<TeamDistribution> team_distribution;
  std::vector<UnitGroup> placements;  // If not empty, one per unit; overrides `team_distribution`.
  std::optional<Box> objective;       // Enemies attack-move to a random point in this box.
  Hunt hunt;
  int ally_count, enemy_count, action_count;
  int step_limit;
  int loops_per_step;
  int kill_loop;  // The loop of a step before which the `kill` head applies; -1 without that head.
  float move_amount;
  // An ally below this hit point fraction must move away from an enemy in sight.
  float retreat_below;
  float interaction_radius = 0;  // The maximum distance at which two bodies affect each other.
  // The index and name of each unit type that the allies can heal.
  std::vector<std::pair<int, std::string>> healable_types;
  ObservationConfig obs_config;
  RewardConfig rewards;
  int obs_size, state_size;
  std::uint64_t fingerprint;  // A hash of the map and its units, which a snapshot must match.
  // Used when there is no `team_distribution`. In `team_configs`, the allies in creation order.
  std::vector<Unit> initial_units;

  Controller opponent;
  // By Side: the map and the array layout in that team's view (team_view.hpp). Empty if the
  // opponent is kBuiltin and the allies observe the battle as it is.
  std::vector<Config> team_configs;
  std::vector<FieldSlice> obs_slices, mask_slices;  // Set in the `team_configs` that agents play.

 private:
  Config(const Settings& settings, Terrain terrain);
  void create_team_configs(const Settings::List& team_settings);
  Spec get_one_team_spec() const;
};

}  // namespace simyard::battle
