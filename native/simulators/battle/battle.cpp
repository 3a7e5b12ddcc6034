#include "simulators/battle/battle.hpp"

#include "core/batch.hpp"
#include "simulators/battle/combat.hpp"
#include "simulators/battle/deployment.hpp"
#include "simulators/battle/metrics.hpp"
#include "simulators/battle/outputs.hpp"
#include "simulators/battle/reward.hpp"

namespace simyard::battle {

constexpr int kOpponentStream = 1;

void Battle::reset(Random random) {
  state_.random = random;
  opponent_ = config_->opponent;
  if (opponent_ == Controller::kMixed) {
    // A separate stream, so that the episode equals the one against the drawn opponent alone.
    opponent_ = static_cast<Controller>(
        random.derive_stream(kOpponentStream).uniform_int(static_cast<int>(Controller::kMixed)));
  }
  if (opponent_ == Controller::kBuiltin) {
    deploy_units(*config_, state_);
  } else {
    deploy_commanded_units(*config_, state_, enemy_view_order_);
  }
  update_spotters();
}

Battle::TeamStatus Battle::get_team_status(Side side) const {
  const std::span units(state_.units);
  TeamStatus total;
  for (const Unit& unit :
       side == kAllies ? units.first(config_->ally_count) : units.subspan(config_->ally_count)) {
    const UnitType& type = config_->unit_types[unit.type_index];
    total.hit_points += unit.get_hit_points();
    total.max_hit_points += type.health + type.shield;
    total.alive_count += unit.is_alive();
    total.fighter_count += unit.is_alive() & !type.is_healer();
  }
  return total;
}

// A side with only healers left is defeated. If that applies to both sides, the allies lose.
Battle::BattleResult Battle::get_result(const TeamStatus& allies, const TeamStatus& enemies) {
  if (allies.alive_count == 0 && enemies.alive_count == 0) return kDrawn;
  if (allies.fighter_count == 0) return kLost;
  return enemies.fighter_count == 0 ? kWon : kUndecided;
}

float Battle::get_reward_scale(Side side, const TeamStatus& opponents) const {
  const RewardConfig& reward_config = config_->rewards;
  const int opponent_count = config_->count_units(get_opposite_side(side));
  return reward_config.scaled_max_return > 0
             ? reward_config.scaled_max_return /
                   (opponents.max_hit_points + reward_config.kill_value * opponent_count +
                    reward_config.win)
             : 1;
}

StepResult Battle::step(Actions actions, std::span<float> reward) {
  // `step_units` has one call site, because it is inlined whole.
  const bool has_views = !config_->team_configs.empty();
  Commands commands;
  std::span<float> unit_rewards = reward;
  if (has_views) [[unlikely]] {
    actions = collect_commands(actions, commands);
    unit_rewards = std::span(commands.rewards).first(count_commanded_units());
  }
  const StepResult result = step_units(actions, unit_rewards);
  if (has_views) [[unlikely]]
    distribute_results(commands, reward);
  return result;
}

// `actions` and `unit_rewards` have an element for each commanded unit.
StepResult Battle::step_units(Actions actions, std::span<float> unit_rewards) {
  const RewardConfig& reward_config = config_->rewards;
  const bool is_smac_form = reward_config.form == RewardConfig::kSmac;
  std::optional<StepDelta> delta;
  if (!is_smac_form || reward_config.has_shaping() || config_->obs_config.behavior_metrics) {
    delta.emplace(*config_, state_);
  }
  const bool counts_ally_losses = !reward_config.only_positive || opponent_ == Controller::kAgent;
  const TeamStatuses before = {counts_ally_losses ? get_team_status(kAllies) : TeamStatus{},
                               get_team_status(kEnemies)};
  std::ranges::fill(unit_rewards, 0.0f);  // This first accumulates each unit's credit.
  simulate_step(*config_, state_, actions, unit_rewards);
  update_spotters();

  const TeamStatuses after = {get_team_status(kAllies), get_team_status(kEnemies)};
  for (int team = 0; team < config_->count_agent_teams(); ++team) {
    const Side side = static_cast<Side>(team);
    const std::span reward =
        unit_rewards.subspan(config_->get_side_begin(side), config_->count_units(side));
    if (is_smac_form) {
      compute_smac_rewards(side, before, after, reward);
    } else {
      compute_exchange_rewards(*delta, side, reward);
    }
    if (!reward_config.has_shaping()) continue;
    const float scale = is_smac_form ? get_reward_scale(side, after[get_opposite_side(side)]) : 1;
    add_shaping_rewards(*delta, side, scale, reward);
  }
  if (config_->obs_config.behavior_metrics) record_behavior(*delta, state_);
  if (get_result(after[kAllies], after[kEnemies]) != kUndecided) {
    return {EpisodeStatus::kTerminated};
  }
  return {state_.step_count >= config_->step_limit ? EpisodeStatus::kTruncated
                                                   : EpisodeStatus::kNone};
}

// Replaces the credit in `reward` with the rewards of the agents of `side`.
void Battle::compute_smac_rewards(Side side, const TeamStatuses& before, const TeamStatuses& after,
                                  std::span<float> reward) const {
  const RewardConfig& reward_config = config_->rewards;
  const Side other = get_opposite_side(side);
  const auto compute_loss = [&](Side team) {
    return before[team].hit_points - after[team].hit_points +
           reward_config.kill_value * (before[team].alive_count - after[team].alive_count);
  };
  float team_reward = compute_loss(other);
  if (!reward_config.only_positive) {
    team_reward -= reward_config.negative_scale * compute_loss(side);
  } else if (team_reward < 0) {
    team_reward = reward_config.regeneration ? -team_reward : 0;
  }
  const BattleResult result = get_result(after[side], after[other]);
  team_reward += result == kWon ? reward_config.win : result == kLost ? reward_config.defeat : 0;
  if (reward_config.sparse) team_reward = (result == kWon) - (result == kLost);

  // An individual reward is the team reward plus the agent's centered credit, so the mean over
  // agents equals the team reward.
  float total_credit = 0;
  for (const float agent_reward : reward) total_credit += agent_reward;
  const float individual_weight = reward_config.sparse ? 0 : 1 - reward_config.team_weight;
  const float scale = get_reward_scale(side, after[other]);
  const int agent_count = reward.size();
  for (float& agent_reward : reward) {
    agent_reward =
        (team_reward + individual_weight * (agent_reward * agent_count - total_credit)) * scale;
  }
}

void Battle::update_spotters() {
  if (config_->obs_config.sharing_probability >= 1) return;
  update_spotters(kAllies);
  if (opponent_ != Controller::kBuiltin) update_spotters(kEnemies);
}

// Assigns each opponent of `observer_side` a spotter, sampled uniformly from the units that first
// see it. The spotter is kept until it dies.
[[gnu::noinline]] void Battle::update_spotters(Side observer_side) {
  const Side other = get_opposite_side(observer_side);
  for (Unit& enemy : std::span(state_.units)
                         .subspan(config_->get_side_begin(other), config_->count_units(other))) {
    if (enemy.spotter != kNoUnit && state_.units[enemy.spotter].is_alive()) continue;
    enemy.spotter = kNoUnit;
    for (int id = config_->get_side_begin(observer_side), observer_count = 0;
         id < config_->get_side_end(observer_side); ++id) {
      const Unit& unit = state_.units[id];
      const float sight_range = config_->unit_types[unit.type_index].sight_range;
      if (!unit.is_alive() ||
          squared_length(enemy.position - unit.position) >= sight_range * sight_range) {
        continue;
      }
      if (state_.random.uniform_int(++observer_count) == 0) enemy.spotter = id;
    }
    enemy.visibility_seed = static_cast<int>(state_.random.next() >> 33);
  }
}

void Battle::write_observation(Row row) const {
  if (!config_->team_configs.empty()) [[unlikely]]
    return write_team_observations(row);
  write_ally_observation(*config_, state_, row);
}

void Battle::write_action_masks(MaskBuffers buffers) const {
  if (!config_->team_configs.empty()) [[unlikely]]
    return write_team_action_masks(buffers);
  write_ally_action_masks(*config_, state_, buffers);
}

void Battle::write_episode_metrics(Row row) const {
  const TeamStatus allies = get_team_status(kAllies), enemies = get_team_status(kEnemies);
  *row.get_field<bool>(0) = get_result(allies, enemies) == kWon;
  *row.get_field<float>(1) = 1 - enemies.hit_points / enemies.max_hit_points;
  *row.get_field<std::int32_t>(2) = config_->ally_count - allies.alive_count;
  *row.get_field<std::int32_t>(3) = config_->enemy_count - enemies.alive_count;
  *row.get_field<float>(4) = state_.counters[MetricCounters::kHealing];
  std::size_t field_index = 5;
  if (opponent_ == Controller::kAgent) {
    *row.get_field<bool>(field_index++) = get_result(enemies, allies) == kWon;
  }
  if (config_->obs_config.behavior_metrics) {
    write_behavior_metrics(*config_, state_.counters, row, field_index);
  }
}

const Registration<Battle> kBattle("battle");

}  // namespace simyard::battle
