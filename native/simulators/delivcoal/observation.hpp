// Writes delivcoal's observations. obs_columns.hpp defines the columns.
#pragma once

#include <algorithm>
#include <array>

#include "simulators/delivcoal/actions.hpp"
#include "simulators/delivcoal/obs_columns.hpp"

namespace simyard::delivcoal {

// Writes one observation. `others` and `tasks` are computed for active agents only, and are zero
// for all other agents.
class ObservationWriter {
 public:
  explicit ObservationWriter(const Delivcoal& sim)
      : sim_(sim),
        config_(*sim.config_),
        inverse_num_agents_(1.0f / config_.num_agents),
        committed_payload_(sim.compute_committed_payload()),
        unsearched_fraction_(1 - sim.searched_cells_.compute_area()) {}

  void write(Row row) {
    write_global_state(row);
    write_ego_rows(row);
    std::fill_n(row.get_field<OtherRow>(kOthers), config_.num_agents * config_.num_agents,
                OtherRow{});
    std::fill_n(row.get_field<TaskRow>(kTasks), config_.num_agents * config_.get_slot_count(),
                TaskRow{});
    for (int task = 0; task < config_.num_tasks; ++task) {
      if (sim_.tasks_[task].stage == kKnown) write_delivery_rows(task, row);
    }
    for (int agent = 0; agent < config_.num_agents; ++agent) {
      if (sim_.agents_[agent].gate == kClosed) continue;
      write_other_rows(agent, row.get_field<OtherRow>(kOthers) + agent * config_.num_agents);
      write_non_delivery_rows(agent,
                              row.get_field<TaskRow>(kTasks) + agent * config_.get_slot_count());
    }
    write_optional_fields(row);
  }

 private:
  static constexpr float kUncoverableTime = 1e6;
  // The upper bound of Physics::wait, in time units. It is also the value if the team's load is
  // below the demand.
  static constexpr float kMaxWaitTime = 2;

  // Writes `kinds` and the privileged fields `state` and `deliveries`, and accumulates the totals
  // that write_ego_rows reads.
  void write_global_state(Row row) {
    Kind* kinds = row.get_field<Kind>(kKinds);
    StateRow state{};
    state.time = get_elapsed_fraction();
    state.unsearched = unsearched_fraction_;
    state.least_time_left = (config_.get_horizon() - sim_.current_tick_) / kTimeUnit;
    for (int index = 0; index < config_.num_tasks; ++index) {
      const Task& task = sim_.tasks_[index];
      const float known = task.stage == kKnown, hidden = task.is_pending() - known;
      kinds[index] = known ? kTask : kAbsent;
      state.served += task.stage == kServed;
      if (task.stage == kMissed) state.failed = 1;
      DeliveryRow& delivery = row.get_field<DeliveryRow>(kDeliveries)[index];
      delivery = {};
      if (!task.is_pending()) continue;
      const Point position = task.get_position(), depot = sim_.depot_;
      delivery = {hidden,
                  known,
                  position.x - depot.x,
                  position.y - depot.y,
                  compute_distance(depot, position),
                  task.demand / kLoadUnit,
                  committed_payload_[index] / kLoadUnit,
                  get_time_left(task)};
      state.least_time_left = std::min(state.least_time_left, delivery.time_left);
      state.demand += delivery.demand * inverse_num_agents_;
      team_shortage_ += known * delivery.demand * inverse_num_agents_;
      hidden_count_ += hidden;
      known_count_ += known;
    }
    std::fill_n(kinds + config_.num_tasks, kNumSectors, kExplore);
    kinds[config_.get_resupply_slot()] = kDepot;
    kinds[config_.get_idle_slot()] = kIdle;

    for (const Agent& agent : sim_.agents_) {
      const float weight = !sim_.is_out_of_energy(agent) * inverse_num_agents_ / kLoadUnit;
      state.load += weight * agent.load;
      state.capacity += weight * agent.capacity;
      state.haulage += weight * agent.capacity * agent.speed * kTimeUnit;
    }
    team_shortage_ -= state.load;
    state.hidden = hidden_count_ / config_.num_tasks;
    state.known = known_count_ / config_.num_tasks;
    state.served /= config_.num_tasks;
    *row.get_field<StateRow>(kState) = state;
  }

  void write_ego_rows(Row row) {
    ego_rows_ = row.get_field<EgoRow>(kEgo);
    for (int index = 0; index < config_.num_agents; ++index) {
      const Agent& agent = sim_.agents_[index];
      row.get_field<std::int32_t>(kAssigned)[index] = agent.slot;
      paces_[index] = 1 / (agent.speed * kTimeUnit);
      ego_rows_[index] = {};
      if (sim_.is_out_of_energy(agent)) continue;
      const float distance_to_goal =
          agent.slot == kNoSlot ? 0 : compute_distance(agent.position, agent.goal);
      ego_rows_[index] = {.load = agent.load / kLoadUnit,
                          .team_lacks = team_shortage_,
                          .x = agent.position.x,
                          .y = agent.position.y,
                          .capacity = agent.capacity / kLoadUnit,
                          .speed = agent.speed * kTimeUnit,
                          .sensor = agent.sensor / kAreaUnit,
                          .depot_dx = sim_.depot_.x - agent.position.x,
                          .depot_dy = sim_.depot_.y - agent.position.y,
                          .energy = 1 - agent.distance_traveled / config_.energy,
                          .time = get_elapsed_fraction(),
                          .hidden = hidden_count_ * inverse_num_agents_,
                          .known = known_count_ * inverse_num_agents_,
                          .activity = encode_activity(agent.slot),
                          .eta = distance_to_goal * paces_[index]};
    }
  }

  void write_other_rows(int observer, OtherRow* rows) const {
    const Point origin = sim_.agents_[observer].position;
    for (int index = 0; index < config_.num_agents; ++index) {
      const Agent& other = sim_.agents_[index];
      if (index == observer || sim_.is_out_of_energy(other)) continue;
      const EgoRow& ego = ego_rows_[index];
      const Point goal = other.slot == kNoSlot ? other.position : other.goal;
      rows[index] = {.present = 1,
                     .dx = other.position.x - origin.x,
                     .dy = other.position.y - origin.y,
                     .distance = compute_distance(origin, other.position),
                     .load = ego.load,
                     .capacity = ego.capacity,
                     .speed = ego.speed,
                     .goal_dx = goal.x - origin.x,
                     .goal_dy = goal.y - origin.y,
                     .eta = ego.eta,
                     .activity = ego.activity};
    }
  }

  // Writes the row of delivery slot `slot` for every active agent.
  void write_delivery_rows(int slot, Row row) const {
    const Task& task = sim_.tasks_[slot];
    const DeliveryRow& delivery = row.get_field<DeliveryRow>(kDeliveries)[slot];
    std::array<float, kMaxAgents> travel, earlier_load;
    for (int index = 0; index < config_.num_agents; ++index) {
      travel[index] = compute_edge(index, task.get_position()).travel;
    }
    // The earliest time at which the demand could be covered if all agents departed now.
    float coverage_time = kUncoverableTime;
    for (int index = 0; index < config_.num_agents; ++index) {
      float arrived_load = 0;
      for (int other = 0; other < config_.num_agents; ++other) {
        arrived_load += static_cast<float>(travel[other] <= travel[index]) * ego_rows_[other].load;
      }
      earlier_load[index] = arrived_load - ego_rows_[index].load;
      coverage_time = std::min(
          coverage_time,
          travel[index] + (arrived_load < delivery.demand - kPayloadEpsilon) * kUncoverableTime);
    }
    for (int index = 0; index < config_.num_agents; ++index) {
      const Agent& agent = sim_.agents_[index];
      if (agent.gate == kClosed) continue;
      const float load = ego_rows_[index].load, current = agent.slot == slot;
      const float committed_payload = delivery.pledged - current * load;
      const float unmet_demand = std::max(delivery.demand - committed_payload, 0.0f);
      const float contribution = std::min(load, unmet_demand);
      TaskRow& task_row = row.get_field<TaskRow>(kTasks)[index * config_.get_slot_count() + slot];
      task_row.edge = {task.get_position().x - agent.position.x,
                       task.get_position().y - agent.position.y, travel[index]};
      task_row.physics = {.wait = std::clamp(coverage_time - travel[index], 0.0f, kMaxWaitTime),
                          .margin = delivery.time_left - travel[index],
                          .gives = contribution,
                          .lacks = unmet_demand - contribution};
      task_row.activity.delivering = 1;
      task_row.current = current;
      task_row.demand = delivery.demand;
      task_row.pledged = committed_payload;
      task_row.nearer = earlier_load[index];
      task_row.time_left = delivery.time_left;
      task_row.from_depot = delivery.from_depot;
    }
  }

  // Writes the exploration, resupply and idle rows of agent `index`.
  void write_non_delivery_rows(int index, TaskRow* rows) {
    const Agent& agent = sim_.agents_[index];
    const CellSet covered_cells = config_.coverage ? compute_covered_cells(index) : CellSet{};
    const Point agent_direction = kSectorDirections[index * kNumSectors / config_.num_agents];
#pragma GCC unroll 8  // Unrolling makes each direction a constant.
    for (int sector = 0; sector < kNumSectors; ++sector) {
      const std::optional<Point> goal = sim_.compute_sector_goal(agent, sector);
      if (!goal) continue;
      TaskRow& row = rows[config_.num_tasks + sector];
      row.edge = compute_edge(index, *goal);
      row.activity.exploring = 1;
      row.length = compute_distance(agent.position, *goal);
      row.bearing = agent_direction.x * kSectorDirections[sector].x +
                    agent_direction.y * kSectorDirections[sector].y;
      if (!config_.coverage) continue;
      const CellSet swept_cells =
          config_.sector_table.estimate_swept_cells(agent.position, *goal, agent.sensor);
      row.new_area = swept_cells.compute_area_excluding(sim_.searched_cells_) / kAreaUnit;
      row.unclaimed = swept_cells.compute_area_excluding(covered_cells) / kAreaUnit;
      row.beyond = config_.sector_table.get_sector_cells(agent.position, sector)
                       .compute_area_excluding(covered_cells) /
                   kAreaUnit;
      row.unsearched = unsearched_fraction_;
    }
    for (const int slot : {config_.get_resupply_slot(), config_.get_idle_slot()}) {
      rows[slot].edge = compute_edge(index, sim_.compute_goal(agent, slot));
      rows[slot].activity = encode_activity(slot);
    }
    rows[config_.get_resupply_slot()].physics.gives = (agent.capacity - agent.load) / kLoadUnit;
    if (agent.slot != kNoSlot) rows[agent.slot].current = 1;
  }

  // Returns the cells that are searched, or that an explorer other than `observer` is about to
  // sense.
  CellSet compute_covered_cells(int observer) const {
    CellSet cells = sim_.searched_cells_;
    for (int index = 0; index < config_.num_agents; ++index) {
      const Agent& other = sim_.agents_[index];
      if (index == observer || !config_.is_exploration_slot(other.slot)) continue;
      cells |= config_.sector_table.estimate_swept_cells(other.position, other.goal, other.sensor);
    }
    return cells;
  }

  void write_optional_fields(Row row) const {
    int field_index = kFirstOptional;
    if (config_.observe_reconfiguration) {
      write_reconfiguration(row.get_field<ReconfigurationRow>(field_index++));
    }
    for (int index = 0; config_.reconfiguration.soft && index < config_.num_agents; ++index) {
      row.get_field<bool>(field_index)[index] = sim_.agents_[index].gate == kOptional;
    }
  }

  void write_reconfiguration(ReconfigurationRow* rows) const {
    const std::optional<int> ticks_to_deadline = sim_.find_min_ticks_to_deadline();
    const float urgency_window = config_.reconfiguration.urgent_within;
    for (int index = 0; index < config_.num_agents; ++index) {
      const Agent& agent = sim_.agents_[index];
      rows[index] = {};
      if (sim_.is_out_of_energy(agent)) continue;
      rows[index] = {
          .task_found = static_cast<float>((agent.unobserved_events & kTaskFound) != 0),
          .task_finished = static_cast<float>((agent.unobserved_events & kTaskFinished) != 0),
          .still_valid = static_cast<float>(agent.slot != kNoSlot),
          .since_choice = (sim_.current_tick_ - agent.last_open_tick) / kTimeUnit,
          .progress = get_elapsed_fraction(),
          .urgency =
              ticks_to_deadline ? urgency_window / (urgency_window + *ticks_to_deadline) : 0};
    }
  }

  Activity encode_activity(int slot) const {
    return {static_cast<float>(config_.is_delivery_slot(slot)),
            static_cast<float>(config_.is_exploration_slot(slot)),
            static_cast<float>(slot == config_.get_resupply_slot()),
            static_cast<float>(slot == config_.get_idle_slot())};
  }

  Edge compute_edge(int agent, Point position) const {
    const Point origin = sim_.agents_[agent].position;
    return {position.x - origin.x, position.y - origin.y,
            compute_distance(origin, position) * paces_[agent]};
  }

  float get_elapsed_fraction() const {
    return static_cast<float>(sim_.current_tick_) / config_.get_horizon();
  }
  float get_time_left(const Task& task) const {
    return (task.deadline - sim_.current_tick_) / kTimeUnit;
  }

  const Delivcoal& sim_;
  const Config& config_;
  const float inverse_num_agents_;
  const PayloadPerTask committed_payload_;
  const float unsearched_fraction_;
  float team_shortage_ = 0, hidden_count_ = 0, known_count_ = 0;
  EgoRow* ego_rows_ = nullptr;
  std::array<float, kMaxAgents> paces_;  // Time units per unit of distance.
};

}  // namespace simyard::delivcoal
