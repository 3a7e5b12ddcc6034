#include "simulators/battle/scripts.hpp"

#include <algorithm>
#include <limits>

#include "simulators/battle/observation.hpp"

namespace simyard::battle {
namespace {

constexpr float kInfiniteCost = std::numeric_limits<float>::infinity();
// A kiting unit retreats within this many cells of an enemy's range.
constexpr float kKiteMarginOnCooldown = 6, kKiteMarginWhenReady = 1.8f;
constexpr float kMinRangeAdvantage = 1;  // A unit kites only an enemy that it outranges by more.
constexpr float kWallMargin =
    5;  // A kiting unit turns within this many cells of the ground's edge.
constexpr float kInwardWeight = 1.0f / 4, kTangentWeight = 1.0f / 3;  // Of that turn.
constexpr float kDistanceTiebreakWeight = 1e-3f;  // Hit points per cell, for attack-weakest.
constexpr float kFocusHealthWeight = 2;           // Cells per health fraction, for focus-fire.

// Returns the index in [0, count) with the lowest finite cost, or kNoUnit.
template <class Cost>
int find_min_cost_index(int count, Cost compute_cost) {
  int best_index = kNoUnit;
  float min_cost = kInfiniteCost;
  for (int index = 0; index < count; ++index) {
    const float cost = compute_cost(index);
    if (cost >= min_cost) continue;
    min_cost = cost;
    best_index = index;
  }
  return best_index;
}

// Returns the legal move that is best aligned with `heading`, or kStop if no move is legal.
int select_move(Vec heading, const bool* mask) {
  const int move = find_min_cost_index(kMoveDirections.size(), [&](int index) {
    return mask[kNorth + index] ? -dot(heading, kMoveDirections[index]) : kInfiniteCost;
  });
  return move == kNoUnit ? kStop : kNorth + move;
}

class ScriptedTeam {
 public:
  ScriptedTeam(Controller script, const Config& config, const State& state)
      : script_(script),
        config_(config),
        now_(state.now),
        allies_(std::span(state.units).first(config.ally_count)),
        enemies_(std::span(state.units).subspan(config.ally_count)) {
    if (script == Controller::kFocusFire) compute_focus_costs();
  }

  int select_action(const Unit& self, const bool* mask) const {
    if (!self.is_alive()) return kNoOp;
    if (get_type(self).is_healer()) return select_healer_action(self, mask);
    if (script_ == Controller::kKite) {
      if (const auto heading = find_retreat_heading(self)) return select_move(*heading, mask);
    }
    const int target = find_min_cost_index(config_.enemy_count, [&](int enemy) {
      return mask[kFirstTarget + enemy] && can_damage(self, enemies_[enemy])
                 ? compute_target_cost(self, enemy)
                 : kInfiniteCost;
    });
    if (target != kNoUnit) return kFirstTarget + target;
    const int nearest = find_min_cost_index(config_.enemy_count, [&](int enemy) {
      return can_damage(self, enemies_[enemy])
                 ? squared_length(enemies_[enemy].position - self.position)
                 : kInfiniteCost;
    });
    if (nearest == kNoUnit && mask[kStop]) return kStop;
    return select_move(nearest == kNoUnit ? Vec{} : enemies_[nearest].position - self.position,
                       mask);
  }

 private:
  const UnitType& get_type(const Unit& unit) const { return config_.unit_types[unit.type_index]; }
  float get_health_fraction(const Unit& unit) const { return unit.health / get_type(unit).health; }
  bool can_damage(const Unit& self, const Unit& enemy) const {
    return enemy.is_alive() && get_type(self).weapon.damage[enemy.type_index] > 0;
  }

  // Ranks the enemies once for the whole team, by health and mean distance to the living allies.
  void compute_focus_costs() {
    const int alive_count = std::ranges::count_if(allies_, &Unit::is_alive);
    for (int index = 0; index < config_.enemy_count; ++index) {
      const Unit& enemy = enemies_[index];
      if (!enemy.is_alive()) continue;
      float distance_sum = 0;
      for (const Unit& ally : allies_) {
        if (ally.is_alive()) distance_sum += length(enemy.position - ally.position);
      }
      focus_costs_[index] =
          distance_sum / std::max(alive_count, 1) + kFocusHealthWeight * get_health_fraction(enemy);
    }
  }

  float compute_target_cost(const Unit& self, int enemy) const {
    if (script_ == Controller::kFocusFire) return focus_costs_[enemy];
    const float distance = length(enemies_[enemy].position - self.position);
    if (script_ == Controller::kAttackClosest) return distance;
    return enemies_[enemy].get_hit_points() + kDistanceTiebreakWeight * distance;
  }

  // Heals the ally with the lowest health fraction, or else moves to the fighters' centroid.
  int select_healer_action(const Unit& self, const bool* mask) const {
    const int target = find_min_cost_index(config_.ally_count, [&](int ally) {
      const bool is_damaged = mask[kFirstTarget + ally] && get_health_fraction(allies_[ally]) < 1;
      return is_damaged ? get_health_fraction(allies_[ally]) : kInfiniteCost;
    });
    if (target != kNoUnit) return kFirstTarget + target;
    Vec heading;
    for (const Unit& ally : allies_) {
      if (!ally.is_alive() || get_type(ally).is_healer()) continue;
      heading = heading + (ally.position - self.position);
    }
    return select_move(heading, mask);
  }

  // Returns the direction away from a nearby enemy that `self` outranges, curving along any wall.
  std::optional<Vec> find_retreat_heading(const Unit& self) const {
    const bool on_cooldown = 2 * (self.cooldown_end - now_) >= config_.loops_per_step;
    const float margin = on_cooldown ? kKiteMarginOnCooldown : kKiteMarginWhenReady;
    const int threat = find_min_cost_index(config_.enemy_count, [&](int index) {
      const Unit& enemy = enemies_[index];
      const float range = get_type(enemy).range;
      if (!enemy.is_alive() || range + kMinRangeAdvantage >= get_type(self).range) {
        return kInfiniteCost;
      }
      const float gap = length(self.position - enemy.position) - range;
      return gap < margin ? gap : kInfiniteCost;
    });
    if (threat == kNoUnit) return std::nullopt;
    const auto [low, high] = config_.terrain.get_ground_bounds().shrink(kWallMargin);
    const auto [x, y] = self.position;
    const Vec inward = {std::max(low.x - x, 0.0f) - std::max(x - high.x, 0.0f),
                        std::max(low.y - y, 0.0f) - std::max(y - high.y, 0.0f)};
    return normalize(self.position - enemies_[threat].position) + inward * kInwardWeight +
           Vec{inward.y, -inward.x} * kTangentWeight;
  }

  Controller script_;
  const Config& config_;
  int now_;
  std::span<const Unit> allies_, enemies_;
  std::array<float, kMaxUnitsPerSide> focus_costs_;  // Set for the living enemies.
};

}  // namespace

void select_script_actions(Controller script, const Config& config, const State& state,
                           std::span<int> actions) {
  std::array<bool, kMaxUnitsPerSide*(kFirstTarget + kMaxUnitsPerSide)> masks;
  ObservationWriter(config, state)
      .write_masks(masks.data(), config.obs_config.far_targets == ObservationConfig::kChased);
  const ScriptedTeam team(script, config, state);
  for (int ally = 0; ally < config.ally_count; ++ally) {
    actions[ally] = team.select_action(state.units[ally], &masks[ally * config.action_count]);
  }
}

void write_script_advice(Controller script, const Config& config, const State& state,
                         std::int32_t* advice) {
  std::array<int, kMaxUnitsPerSide> actions;
  select_script_actions(script, config, state, actions);
  for (int ally = 0; ally < config.ally_count; ++ally) {
    *advice++ = actions[ally];
    if (config.kill_loop >= 0) *advice++ = 0;
  }
}

}  // namespace simyard::battle
