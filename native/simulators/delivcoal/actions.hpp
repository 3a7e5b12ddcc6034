// delivcoal's decision logic: when each agent may select an action, and which actions are legal.
#pragma once

#include <algorithm>
#include <limits>
#include <utility>

#include "simulators/delivcoal/tick.hpp"

namespace simyard::delivcoal {

constexpr int kTaskHead = 0, kGateHead = 1;

// Updates every agent's gate for the current tick. Returns whether any agent is active.
inline bool Delivcoal::update_gates() {
  const Reconfiguration& reconfiguration = config_->reconfiguration;
  const bool stalled = std::ranges::all_of(agents_, [&](const Agent& agent) {
    return is_out_of_energy(agent) ||
           (agent.slot != kNoSlot && is_same_position(agent.position, agent.goal));
  });
  const bool urgent = reconfiguration.trigger == Trigger::kUrgency &&
                      find_min_ticks_to_deadline().value_or(reconfiguration.urgent_within + 1) <=
                          reconfiguration.urgent_within;
  bool any_active = false;
  for (Agent& agent : agents_) {
    agent.gate = kClosed;
    if (is_out_of_energy(agent)) continue;
    if (agent.slot == kNoSlot || stalled) {
      agent.gate = kMandatory;
    } else if (!config_->is_delivery_slot(agent.slot) ||
               current_tick_ - agent.action_start_tick >= reconfiguration.commitment) {
      agent.gate = is_triggered(agent, urgent) ? kTriggered
                   : reconfiguration.learned   ? kOptional
                                               : kClosed;
    }
    // Active agents are counted in apply_action.
    if (agent.gate == kClosed && reconfiguration.every_tick) {
      ++counters_[kOpportunities];
      counters_[kEventOpportunities] += events_ != 0;
    }
    any_active |= agent.gate != kClosed;
  }
  return any_active;
}

// Returns whether the configured trigger opens the gate of `agent` in this tick.
inline bool Delivcoal::is_triggered(const Agent& agent, bool urgent) const {
  switch (config_->reconfiguration.trigger) {
    case Trigger::kNever: return false;
    case Trigger::kTick: return true;
    case Trigger::kPeriod:
      return current_tick_ - agent.last_open_tick >= config_->reconfiguration.period;
    case Trigger::kEvent: return events_ != 0;
    case Trigger::kUrgency: break;
  }
  return urgent;
}

// Returns the ticks until the earliest deadline of a known task whose committed payload is below
// its demand, or nullopt if there is no such task.
inline std::optional<int> Delivcoal::find_min_ticks_to_deadline() const {
  const PayloadPerTask committed_payload = compute_committed_payload();
  std::optional<int> min_ticks;
  for (int index = 0; index < config_->num_tasks; ++index) {
    const Task& task = tasks_[index];
    if (task.stage != kKnown || committed_payload[index] >= task.demand - kPayloadEpsilon) continue;
    min_ticks = std::min(min_ticks.value_or(task.deadline), task.deadline - current_tick_);
  }
  return min_ticks;
}

// Applies the action of agent `index`, and subtracts the cost of a voluntary opening from `reward`.
inline void Delivcoal::apply_action(int index, Actions actions, float& reward) {
  const Reconfiguration& reconfiguration = config_->reconfiguration;
  Agent& agent = agents_[index];
  agent.opened_gate = kClosed;
  if (agent.gate == kClosed) return;
  const int slot = actions.get(index, kTaskHead);
  const bool opens_gate =
      agent.gate != kOptional ||
      (reconfiguration.gate_head ? actions.get(index, kGateHead) == 1 : slot != agent.slot);
  const bool at_event = events_ != 0 && agent.gate != kMandatory;
  ++counters_[kDecisions];
  ++counters_[kOpportunities];
  counters_[kEventOpportunities] += at_event;
  agent.unobserved_events = 0;
  if (!opens_gate) return;

  counters_[kEventOpenings] += at_event;
  counters_[kMandatoryOpenings] += agent.gate == kMandatory;
  counters_[kRuledOpenings] += agent.gate == kTriggered;
  counters_[kLearnedOpenings] += agent.gate == kOptional;
  if (agent.gate == kOptional) reward -= reconfiguration.cost;
  agent.opened_gate = agent.gate;
  agent.last_open_tick = current_tick_;
  if (slot == agent.slot) return;

  counters_[kActionChanges] += agent.slot != kNoSlot;
  agent.goal = compute_goal(agent, slot);
  agent.slot = slot;
  agent.action_start_tick = current_tick_;
}

// Writes the action mask of `agent` to `mask`, shaped [slots]. The current slot continues the
// current action, and is the only legal slot while the gate is closed.
inline void Delivcoal::write_action_mask(const Agent& agent, bool* mask) const {
  const int default_slot = agent.slot == kNoSlot ? config_->get_idle_slot() : agent.slot;
  std::fill_n(mask, config_->get_slot_count(), false);
  mask[default_slot] = true;
  if (agent.gate == kClosed) return;

  for (int task = 0; task < config_->num_tasks; ++task) {
    mask[task] = (tasks_[task].stage == kKnown) & (agent.load > 0);
  }
  const bool may_explore =
      config_->needless_explore || count_tasks(kHidden) + count_tasks(kNotAppeared) > 0;
#pragma GCC unroll 8  // Unrolling makes each direction a constant.
  for (int sector = 0; sector < kNumSectors; ++sector) {
    mask[config_->num_tasks + sector] |=
        may_explore && compute_sector_goal(agent, sector).has_value();
  }
  mask[config_->get_resupply_slot()] = agent.load < agent.capacity;
  mask[config_->get_idle_slot()] = config_->idling != Idling::kForbidden;
  if (config_->reconfiguration.must_leave && agent.gate != kMandatory) mask[default_slot] = false;
  if (std::count(mask, mask + config_->get_slot_count(), true) == 0) mask[default_slot] = true;
}

// Returns the destination of exploring `sector`, or nullopt if `agent` cannot explore it.
inline std::optional<Point> Delivcoal::compute_sector_goal(const Agent& agent, int sector) const {
  constexpr float kMargin = 0.5f / kGridSize, kMinDistance = 1.0f / kGridSize;
  if (agent.slot == config_->num_tasks + sector) return agent.goal;
  if (config_->delivery_only) return {};
  const Point direction = kSectorDirections[sector], origin = agent.position;

  if (config_->exploration == Exploration::kRelative) {
    const auto distance_to_edge = [](float coordinate, float component) {
      if (component == 0) return std::numeric_limits<float>::infinity();
      return ((component > 0 ? 1 - kMargin : kMargin) - coordinate) / component;
    };
    const float length = std::min({config_->reach, distance_to_edge(origin.x, direction.x),
                                   distance_to_edge(origin.y, direction.y)});
    if (length < kMinDistance) return {};
    return Point{origin.x + direction.x * length, origin.y + direction.y * length};
  }
  if (config_->exploration == Exploration::kFixed) {  // The outer cells of a 3 x 3 grid.
    const auto get_cell_coordinate = [](float component) {
      return 0.5f + ((component > 0) - (component < 0)) / 3.0f;
    };
    const Point goal{get_cell_coordinate(direction.x), get_cell_coordinate(direction.y)};
    return compute_distance(origin, goal) < kMinDistance ? std::nullopt : std::optional(goal);
  }
  std::optional<Point> nearest;
  for (const Task& task : tasks_) {
    if (task.stage != kHidden) continue;
    if (!nearest ||
        compute_distance(origin, task.get_position()) < compute_distance(origin, *nearest))
      nearest = task.get_position();
  }
  return nearest && SectorTable::find_sector(origin, *nearest) == sector ? nearest : std::nullopt;
}

// Returns the destination of `agent` if it selects `slot`.
inline Point Delivcoal::compute_goal(const Agent& agent, int slot) const {
  if (config_->is_delivery_slot(slot)) return tasks_[slot].get_position();
  if (config_->is_exploration_slot(slot)) {
    return compute_sector_goal(agent, slot - config_->num_tasks).value_or(agent.position);
  }
  if (slot == config_->get_resupply_slot() || config_->idle_position == IdlePosition::kDepot) {
    return depot_;
  }
  return config_->idle_position == IdlePosition::kCenter ? Point{0.5f, 0.5f} : agent.position;
}

}  // namespace simyard::delivcoal
