#include "simulators/battle/reward.hpp"

#include <algorithm>
#include <numeric>
#include <tuple>

namespace simyard::battle {
namespace {

// Returns the other team's mean hit point loss minus that of `side`, over `unit_ids`.
float compute_loss_difference(const StepDelta& delta, Side side, std::span<const int> unit_ids) {
  std::array<float, 2> loss{}, count{};  // Indexed by Side.
  for (const int id : unit_ids) {
    loss[delta.config.get_side(id)] += delta.get_hit_point_loss(id);
    ++count[delta.config.get_side(id)];
  }
  const Side other = get_opposite_side(side);
  return loss[other] / std::max(count[other], 1.0f) - loss[side] / std::max(count[side], 1.0f);
}

// Returns the distance by which an ally's own move brought it closer to targeting range of the
// nearest enemy.
float compute_approach_distance(const StepDelta& delta, int ally) {
  const Side other = get_opposite_side(delta.config.get_side(ally));
  const int enemy = find_nearest_unit(delta.units, ally, delta.config.get_side_begin(other),
                                      delta.config.get_side_end(other));
  if (enemy == kNoUnit || !delta.units[ally].is_alive()) return 0;
  const float range = delta.config.unit_types[delta.units[ally].type_index].target_range;
  const auto get_clamped_distance = [&](Vec from) {
    return std::max(range, length(delta.units[enemy].position - from));
  };
  return get_clamped_distance(delta.get_previous_position(ally)) -
         get_clamped_distance(delta.units[ally].position);
}

}  // namespace

void compute_exchange_rewards(const StepDelta& delta, Side side, std::span<float> reward) {
  const Config& config = delta.config;
  std::array<int, kMaxUnits> ids;
  std::span all_ids = std::span(ids).first(config.count_units());
  std::iota(all_ids.begin(), all_ids.end(), 0);
  std::ranges::fill(reward, compute_loss_difference(delta, side, all_ids));
  if (config.rewards.form == RewardConfig::kGlobal) return;

  const auto dead = std::ranges::remove_if(all_ids, [&](int id) { return !delta.was_alive(id); });
  const std::span alive_ids(all_ids.begin(), dead.begin());
  const std::span neighbors =
      alive_ids.first(std::min<std::size_t>(config.rewards.neighbor_count, alive_ids.size()));
  const int first_agent = config.get_side_begin(side);
  for (int agent = first_agent; agent < config.get_side_end(side); ++agent) {
    // A dead agent keeps the global reward; a reward of 0 would let it avoid penalties by dying.
    if (!delta.was_alive(agent)) continue;
    // Order: the agent, then its target and its attackers, then the rest, each by distance.
    std::ranges::partial_sort(alive_ids, alive_ids.begin() + neighbors.size(), {}, [&](int id) {
      const auto is_targeting = [&](int attacker, int target) {
        return delta.previous[attacker].target == target || delta.units[attacker].target == target;
      };
      const bool was_hit =
          delta.units[agent].attack.victim == id && delta.get_hit_point_loss(id) > 0;
      return std::tuple(
          id != agent, !(is_targeting(agent, id) || is_targeting(id, agent) || was_hit),
          squared_length(delta.get_previous_position(id) - delta.get_previous_position(agent)), id);
    });
    reward[agent - first_agent] = compute_loss_difference(delta, side, neighbors);
  }
}

void add_shaping_rewards(const StepDelta& delta, Side side, float scale, std::span<float> reward) {
  const Config& config = delta.config;
  const RewardConfig& reward_config = config.rewards;
  std::array<float, 2> loss{}, max_hit_points{};  // Indexed by Side.
  const auto has_died = [&](int id) { return delta.was_alive(id) && !delta.units[id].is_alive(); };
  int death_count = 0;
  for (int id = 0; id < config.count_units(); ++id) {
    const UnitType& type = config.unit_types[delta.units[id].type_index];
    loss[config.get_side(id)] += delta.get_hit_point_loss(id);
    max_hit_points[config.get_side(id)] += type.health + type.shield;
    death_count += config.get_side(id) == side && has_died(id);
  }
  const Side other = get_opposite_side(side);
  const float health_gap = loss[other] / max_hit_points[other] - loss[side] / max_hit_points[side];
  const int first_agent = config.get_side_begin(side);
  for (int agent = first_agent; agent < config.get_side_end(side); ++agent) {
    const float attributed_deaths =
        reward_config.team_weight * death_count +
        (1 - reward_config.team_weight) * has_died(agent) * config.count_units(side);
    const float approach_distance =
        reward_config.approach > 0 ? compute_approach_distance(delta, agent) : 0;
    reward[agent - first_agent] += scale * (reward_config.approach * approach_distance +
                                            reward_config.health_gap * health_gap -
                                            reward_config.ally_death * attributed_deaths);
  }
}

}  // namespace simyard::battle
