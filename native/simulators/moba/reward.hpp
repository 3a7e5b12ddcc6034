// The reward functions of both modes. That of moba/5v5 has the same form as OpenAI Five's.
#pragma once

#include <span>

#include "simulators/moba/duel_context.hpp"
#include "simulators/moba/match_state.hpp"

namespace simyard::moba::duel {

// The reward is the change in these terms over a step. The opponent's change in `zero_sum` and
// `health` is subtracted; its change in `advance` is not.
struct RewardTerms {
  float compute_zero_sum_change(const RewardTerms& before) const {
    return zero_sum - before.zero_sum + (before.alive ? health - before.health : 0);
  }

  float zero_sum, health, advance;
  bool alive;
};

class RewardFunction {
 public:
  explicit RewardFunction(const Settings& settings)
      : win_weight_(settings["reward_win"].as_float()),
        kill_weight_(settings["reward_kill"].as_float()),
        health_weight_(settings["reward_health"].as_float()),
        damage_weight_(settings["reward_damage"].as_float()),
        structure_weight_(settings["reward_structure"].as_float()),
        gold_weight_(settings["reward_gold"].as_float()),
        advance_weight_(settings["reward_advance"].as_float()) {}

  RewardTerms compute_reward_terms(const DuelState& game, int side) const {
    const int self = game.get_id(side, 0);
    const Hero& hero = game.get_hero(self);
    const Map& map = game.data->map;
    // The IDs after the hero's are those of its tower and its base.
    const float zero_sum = win_weight_ * game.has_won(side) - kill_weight_ * hero.deaths +
                           damage_weight_ * hero.hero_damage + gold_weight_ * hero.gold +
                           structure_weight_ * (game.get_health_fraction(self + 1) +
                                                game.get_health_fraction(self + 2));
    const Vec position =
        game.is_alive(self) ? flip_for_side(game.get_position(self), side) : map.fountain;
    const float distance =
        length(position + map.get_base_position()) / length(map.get_base_position() * 2);
    return {zero_sum, health_weight_ * game.get_health_fraction(self), -advance_weight_ * distance,
            game.is_alive(self)};
  }

  // Writes `reward` for one side or both, depending on its size.
  void compute_rewards(const DuelState& game, const std::array<RewardTerms, 2>& before,
                       std::span<float> reward) const {
    const std::array<RewardTerms, 2> after{compute_reward_terms(game, 0),
                                           compute_reward_terms(game, 1)};
    for (std::size_t side = 0; side < reward.size(); ++side) {
      reward[side] = after[side].compute_zero_sum_change(before[side]) -
                     after[1 - side].compute_zero_sum_change(before[1 - side]) +
                     after[side].advance - before[side].advance;
    }
  }

 private:
  float win_weight_, kill_weight_, health_weight_, damage_weight_, structure_weight_, gold_weight_,
      advance_weight_;
};

}  // namespace simyard::moba::duel

namespace simyard::moba::match {

// The per-hero terms of one side. The shaped reward is their change over a step.
struct RewardTerms {
  std::array<float, kTeamSize> cumulative, vitals;  // `vitals` counts only if the hero was alive.
  std::array<bool, kTeamSize> alive;
};

class RewardFunction {
 public:
  RewardFunction(const Settings& settings, int time_limit)
      : win_weight_(settings["reward_win"].as_float()),
        death_weight_(settings["reward_death"].as_float()),
        experience_weight_(settings["reward_experience"].as_float()),
        gold_weight_(settings["reward_gold"].as_float()),
        health_weight_(settings["reward_health"].as_float()),
        mana_weight_(settings["reward_mana"].as_float()),
        kill_weight_(settings["reward_kill"].as_float()),
        last_hit_weight_(settings["reward_last_hit"].as_float()),
        tower_weights_{settings["reward_outer_tower"].as_float(),
                       settings["reward_inner_tower"].as_float()},
        base_weight_(settings["reward_base"].as_float()),
        team_weight_(settings["team_weight"].as_float()),
        decay_factors_(time_limit + 1, 1) {
    const float decay_per_step = 1 - settings["reward_decay"].as_float();
    for (int step = 1; step <= time_limit; ++step) {
      decay_factors_[step] = decay_factors_[step - 1] * decay_per_step;
    }
  }

  RewardTerms compute_reward_terms(const MatchState& game, int side) const {
    float structure_value =
        base_weight_ * game.get_health_fraction(game.get_structure_id(side, kStructureCount - 1));
    for (int structure_index = 0; structure_index < kStructureCount - 1; ++structure_index) {
      const int id = game.get_structure_id(side, structure_index);
      // Two thirds of a tower's value is proportional to health; one third is for being alive.
      structure_value += tower_weights_[structure_index % Mode::kTierCount] *
                         (2 * game.get_health_fraction(id) + game.is_alive(id)) / 3;
    }
    RewardTerms terms;
    for (const int id : game.get_team(side)) {
      const Hero& hero = game.get_hero(id);
      const int hero_index = game.get_slot(id);
      const float health_fraction = game.get_health_fraction(id),
                  missing_squared = (1 - health_fraction) * (1 - health_fraction);
      terms.cumulative[hero_index] = structure_value + experience_weight_ * hero.experience +
                                     gold_weight_ * hero.gold + death_weight_ * hero.deaths +
                                     kill_weight_ * hero.kills + last_hit_weight_ * hero.last_hits;
      // The quartic term makes health more valuable when it is low.
      terms.vitals[hero_index] =
          health_weight_ * (health_fraction + 1 - missing_squared * missing_squared) / 2 +
          mana_weight_ * hero.mana / game.get_stats(id).mana;
      terms.alive[hero_index] = game.is_alive(id);
    }
    return terms;
  }

  // Writes `reward` for one side or both, depending on its size. Each hero's reward is blended with
  // its team's mean by `team_weight`, and the enemy team's mean is subtracted.
  void compute_rewards(const MatchState& game, const std::array<RewardTerms, 2>& before,
                       std::span<float> reward) const {
    std::array<std::array<float, kTeamSize>, 2> individual_rewards;
    std::array<float, 2> team_means{};
    for (const int side : {0, 1}) {
      const RewardTerms current = compute_reward_terms(game, side), &previous = before[side];
      for (int hero_index = 0; hero_index < kTeamSize; ++hero_index) {
        const float change =
            current.cumulative[hero_index] - previous.cumulative[hero_index] +
            previous.alive[hero_index] * (current.vitals[hero_index] - previous.vitals[hero_index]);
        individual_rewards[side][hero_index] =
            change * decay_factors_[game.step_count] + win_weight_ * game.has_won(side);
        team_means[side] += individual_rewards[side][hero_index] / kTeamSize;
      }
    }
    for (std::size_t agent = 0; agent < reward.size(); ++agent) {
      const std::size_t side = agent / kTeamSize;
      reward[agent] = (1 - team_weight_) * individual_rewards[side][agent % kTeamSize] +
                      team_weight_ * team_means[side] - team_means[1 - side];
    }
  }

 private:
  float win_weight_, death_weight_, experience_weight_, gold_weight_, health_weight_, mana_weight_,
      kill_weight_, last_hit_weight_;
  std::array<float, Mode::kTierCount> tower_weights_;
  float base_weight_, team_weight_;
  std::vector<float> decay_factors_;  // Indexed by step. Scales every term except the win.
};

}  // namespace simyard::moba::match
