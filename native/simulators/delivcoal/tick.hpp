// The dynamics of one delivcoal tick: agents move and sense, and then tasks are served or missed.
#pragma once

#include <algorithm>

#include "simulators/delivcoal/delivcoal.hpp"
#include "simulators/delivcoal/reward.hpp"

namespace simyard::delivcoal {

inline PayloadPerTask Delivcoal::compute_committed_payload() const {
  PayloadPerTask committed_payload;
  std::fill_n(committed_payload.begin(), config_->num_tasks, 0.0f);
  for (const Agent& agent : agents_) {
    if (config_->is_delivery_slot(agent.slot)) committed_payload[agent.slot] += agent.load;
  }
  return committed_payload;
}

// Simulates one tick and adds its rewards to `reward`, shaped [agents].
inline void Delivcoal::simulate_tick(std::span<float> reward) {
  accumulate_counters(reward);
  ++current_tick_;
  events_ = 0;
  const bool wave_starts = config_->second_wave > 0 && current_tick_ == config_->wave_tick;
  if (wave_starts) searched_cells_ = {};  // The new tasks can appear in searched cells.
  const float reward_per_area = compute_reward_per_area();
  for (int index = 0; index < config_->num_agents; ++index) {
    Agent& agent = agents_[index];
    if (is_out_of_energy(agent)) continue;
    move_agent(agent);
    if (agent.last_move_tick != current_tick_ && !wave_starts) continue;
    const CellSet previously_searched = searched_cells_;
    sense_cells(agent);
    if (reward_per_area > 0) {
      reward[index] +=
          reward_per_area * searched_cells_.compute_area_excluding(previously_searched);
    }
  }
  for (Task& task : tasks_) update_task_visibility(task);
  for (const Agent& agent : agents_) {
    if (is_same_position(agent.position, agent.goal) && config_->is_delivery_slot(agent.slot)) {
      try_serve_task(agent.slot);
    }
  }
  for (int task = 0; task < config_->num_tasks; ++task) {
    if (current_tick_ == tasks_[task].deadline && tasks_[task].is_pending()) {
      end_task(task, kMissed);
    }
  }

  const float team_reward = compute_team_reward();
  for (float& agent_reward : reward) agent_reward += team_reward;
  // With a gate head or a soft gate, an agent observes only the last tick's events. This also holds
  // under a gate override, so that observations match those in training.
  const bool has_policy_gate = config_->reconfiguration.gate_head || config_->reconfiguration.soft;
  for (Agent& agent : agents_) {
    agent.unobserved_events = events_ | (has_policy_gate ? 0 : agent.unobserved_events);
    end_action_if_done(agent);
  }
}

// Accumulates the shortage, surplus and idle counters for the next tick, and applies the idle
// penalty to `reward`.
inline void Delivcoal::accumulate_counters(std::span<float> reward) {
  const PayloadPerTask committed_payload = compute_committed_payload();
  float shortage = 0, unmet_demand = 0;
  for (int task = 0; task < config_->num_tasks; ++task) {
    const float demand = (tasks_[task].stage == kKnown) * tasks_[task].demand;
    shortage += std::max(demand - committed_payload[task], 0.0f);
    counters_[kSurplus] += std::max(committed_payload[task] - demand, 0.0f);
    unmet_demand += demand;
  }
  counters_[kShortage] += shortage;
  for (const Agent& agent : agents_) unmet_demand -= !is_out_of_energy(agent) * agent.load;
  for (int index = 0; index < config_->num_agents; ++index) {
    const Agent& agent = agents_[index];
    if (agent.slot != config_->get_idle_slot()) continue;
    const bool could_deliver = agent.load > 0 && shortage > kPayloadEpsilon;
    const bool could_resupply = agent.load < agent.capacity && unmet_demand > kPayloadEpsilon;
    ++counters_[could_deliver || could_resupply ? kHarmfulIdle : kUsefulIdle];
    reward[index] -= config_->idle_penalty;
  }
}

inline void Delivcoal::move_agent(Agent& agent) {
  if (is_same_position(agent.position, agent.goal)) return;
  const float distance_to_goal = compute_distance(agent.position, agent.goal);
  const float remaining_energy = config_->energy - agent.distance_traveled;
  const float step_length = std::min({agent.speed, distance_to_goal, remaining_energy});
  agent.position =
      step_length < distance_to_goal
          ? interpolate_point(agent.position, agent.goal, step_length / distance_to_goal)
          : agent.goal;
  agent.distance_traveled =
      step_length < remaining_energy ? agent.distance_traveled + step_length : config_->energy;
  agent.last_move_tick = current_tick_;
}

// Marks the cells in sensor range as searched. Finding a task ends an Explore action.
inline void Delivcoal::sense_cells(Agent& agent) {
  const CellSet sensed_cells = CellSet::from_disc(agent.position, agent.sensor);
  searched_cells_ |= sensed_cells;
  if (!config_->is_exploration_slot(agent.slot)) return;
  for (const Task& task : tasks_) {
    if ((task.stage <= kHidden) & (task.appear_tick <= current_tick_) &
        sensed_cells.contains(task.cell)) {
      agent.slot = kNoSlot;
    }
  }
}

// Makes `task` hidden once it has appeared, and known once its cell has been searched.
inline void Delivcoal::update_task_visibility(Task& task) {
  if (task.stage == kNotAppeared && task.appear_tick <= current_tick_) task.stage = kHidden;
  if ((task.stage == kHidden) & (config_->all_visible | searched_cells_.contains(task.cell))) {
    task.stage = kKnown;
    task.found_tick = current_tick_;
    events_ |= kTaskFound;
  }
}

// Serves `task` if the members that have arrived carry at least its demand.
inline void Delivcoal::try_serve_task(int task) {
  float total_load = 0, total_capacity = 0;
  for (const Agent& agent : agents_) {
    if (agent.slot != task || !is_same_position(agent.position, agent.goal)) continue;
    total_load += agent.load;
    total_capacity += agent.capacity;
  }
  if (total_load < tasks_[task].demand - kPayloadEpsilon) return;
  unload_payload(task, total_load, total_capacity);
  end_task(task, kServed);
}

// Deducts the demand of `task` from the loads of the members that have arrived. `total_load` and
// `total_capacity` are sums over those members.
inline void Delivcoal::unload_payload(int task, float total_load, float total_capacity) {
  // Sorted by arrival tick, with a stable insertion sort.
  std::array<Agent*, kMaxAgents> members;
  int member_count = 0;
  for (Agent& agent : agents_) {
    if (agent.slot != task || !is_same_position(agent.position, agent.goal)) continue;
    int insert_index = member_count++;
    for (; insert_index > 0 && members[insert_index - 1]->last_move_tick > agent.last_move_tick;
         --insert_index) {
      members[insert_index] = members[insert_index - 1];
    }
    members[insert_index] = &agent;
  }
  float remaining_demand = tasks_[task].demand;
  const float surplus = total_load - remaining_demand;
  for (Agent* agent : std::span(members.data(), member_count)) {
    float remaining_load = std::max(agent->load - remaining_demand, 0.0f);
    remaining_demand -= agent->load - remaining_load;
    if (config_->unloading == Unloading::kProportional) {
      remaining_load = surplus * agent->load / total_load;
    }
    if (config_->unloading == Unloading::kRedistributed) {
      remaining_load = surplus * agent->capacity / total_capacity;
    }
    agent->load = remaining_load < kPayloadEpsilon ? 0 : std::min(remaining_load, agent->capacity);
  }
}

inline void Delivcoal::end_task(int index, Stage stage) {
  Task& task = tasks_[index];
  if (task.stage == kKnown) events_ |= kTaskFinished;
  task.stage = stage;
  task.end_tick = current_tick_;
  for (Agent& agent : agents_) {
    if (agent.slot == index) agent.slot = kNoSlot;
  }
}

inline void Delivcoal::end_action_if_done(Agent& agent) {
  const bool at_goal = is_same_position(agent.position, agent.goal);
  bool done = is_out_of_energy(agent) || (at_goal && config_->is_exploration_slot(agent.slot));
  if (agent.slot == config_->get_resupply_slot() && at_goal) {
    agent.load = agent.capacity;
    done = true;
  }
  if (agent.slot == config_->get_idle_slot()) {
    // A forbidden Idle was the only legal action, so it lasts one tick.
    done |= config_->idling == Idling::kForbidden;
    done |= config_->idling == Idling::kLimited &&
            current_tick_ - agent.action_start_tick >= config_->idle_limit;
  }
  if (done) agent.slot = kNoSlot;
}

}  // namespace simyard::delivcoal
