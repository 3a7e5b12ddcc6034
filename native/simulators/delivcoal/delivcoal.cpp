#include "simulators/delivcoal/delivcoal.hpp"

#include <algorithm>

#include "core/batch.hpp"
#include "simulators/delivcoal/actions.hpp"
#include "simulators/delivcoal/observation.hpp"
#include "simulators/delivcoal/tick.hpp"

namespace simyard::delivcoal {
namespace {

constexpr Range kDepotCoordinateRange = {0.35f, 0.65f};

}  // namespace

Delivcoal::Delivcoal(const Config& config)
    : config_(&config), agents_(config.num_agents), tasks_(config.num_tasks) {}

void Delivcoal::reset(Random random) {
  const Config& config = *config_;
  depot_ = sample_point(random, kDepotCoordinateRange);
  searched_cells_ = {};
  counters_ = {};
  current_tick_ = events_ = 0;
  float team_capacity = 0;
  for (Agent& agent : agents_) {
    agent = {};
    agent.speed = config.speed.sample(random);
    agent.sensor = config.sensor.sample(random);
    agent.capacity = config.capacity.sample(random);
    agent.load = agent.capacity;
    team_capacity += agent.capacity;
    agent.position = agent.goal = depot_;
    agent.slot = kNoSlot;
    sense_cells(agent);
  }
  CellSet occupied_cells;
  for (int index = 0; index < config.num_tasks; ++index) {
    int cell;
    do cell = random.uniform_int(kNumCells);
    while (occupied_cells.contains(cell));
    occupied_cells.add(cell);
    const float demand = std::min<float>(config.demand.sample(random), team_capacity);
    const int appear_tick = index < config.num_tasks - config.second_wave ? 0 : config.wave_tick;
    const int deadline = appear_tick + config.deadline.sample(random);
    tasks_[index] = {cell, demand, appear_tick, deadline, kUnsetTick, kUnsetTick, kNotAppeared};
    update_task_visibility(tasks_[index]);
  }
  update_gates();
}

StepResult Delivcoal::step(Actions actions, std::span<float> reward) {
  std::ranges::fill(reward, 0.0f);
  for (int agent = 0; agent < config_->num_agents; ++agent) {
    apply_action(agent, actions, reward[agent]);
  }
  const int start_tick = current_tick_;
  bool terminated;
  do {
    simulate_tick(reward);
    terminated = std::ranges::none_of(tasks_, &Task::is_pending);
  } while (!terminated && !update_gates());

  if (terminated) {
    const float success_bonus =
        (count_tasks(kServed) == config_->num_tasks) * config_->success_reward;
    for (float& agent_reward : reward) agent_reward += success_bonus;
    for (Agent& agent : agents_) agent.gate = kClosed;
  }
  return {terminated ? EpisodeStatus::kTerminated : EpisodeStatus::kNone,
          static_cast<float>(current_tick_ - start_tick)};
}

void Delivcoal::write_observation(Row row) const { ObservationWriter(*this).write(row); }

void Delivcoal::write_action_masks(MaskBuffers buffers) const {
  for (int index = 0; index < config_->num_agents; ++index) {
    const Agent& agent = agents_[index];
    buffers.alive[index] = !is_out_of_energy(agent);
    buffers.active[index] = agent.gate != kClosed;
    write_action_mask(agent,
                      buffers.masks.get_field<bool>(kTaskHead) + index * config_->get_slot_count());
    if (!config_->reconfiguration.gate_head) continue;
    // Index 0 keeps the gate closed, and index 1 opens it.
    bool* gate_mask = buffers.masks.get_field<bool>(kGateHead) + 2 * index;
    gate_mask[0] = agent.gate == kClosed || agent.gate == kOptional;
    gate_mask[1] = agent.gate != kClosed;
  }
}

const Registration<Delivcoal> kDelivcoal("delivcoal");

}  // namespace simyard::delivcoal
