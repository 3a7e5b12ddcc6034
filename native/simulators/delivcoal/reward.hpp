// The reward terms of one delivcoal tick that depend on the tasks.
#pragma once

#include <algorithm>

#include "simulators/delivcoal/delivcoal.hpp"

namespace simyard::delivcoal {

// Returns the reward that every agent receives for the tick that has just been simulated.
inline float Delivcoal::compute_team_reward() const {
  float team_reward = -config_->time_cost;
  if (config_->search_cost > 0 && count_tasks(kHidden) > 0) team_reward -= config_->search_cost;
  for (int task = 0; events_ && task < config_->num_tasks; ++task) {
    team_reward += (tasks_[task].end_tick == current_tick_ && tasks_[task].stage == kServed) *
                   config_->served_reward;
  }
  return team_reward;
}

// Returns an agent's reward per unit of area that it senses first: `sweep_reward` times the number
// of hidden tasks per unit of unsearched area.
inline float Delivcoal::compute_reward_per_area() const {
  if (config_->sweep_reward == 0) return 0;
  const float unsearched_area = std::max(1 - searched_cells_.compute_area(), 1.0f / kNumCells);
  return config_->sweep_reward * (count_tasks(kHidden) / unsearched_area);
}

}  // namespace simyard::delivcoal
