#include "simulators/capcoal/capcoal.hpp"

#include <algorithm>

#include "core/batch.hpp"
#include "simulators/capcoal/observation.hpp"

namespace simyard::capcoal {
namespace {

constexpr float kCrowdingRadius = 0.3f;

// Returns a proximity that falls from kMaxProximity to 0 at kCrowdingRadius. It is an integer, so
// that incremental updates give the same sum in any order.
int compute_proximity(Point first, Point second) {
  const float dx = first.x - second.x, dy = first.y - second.y;
  constexpr float kFalloff = kMaxProximity / (kCrowdingRadius * kCrowdingRadius);
  return std::max(0, static_cast<int>(kMaxProximity - (dx * dx + dy * dy) * kFalloff));
}

}  // namespace

Capcoal::Capcoal(const Config& config)
    : config_(&config),
      instance_{std::vector<AgentConfig>(config.num_agents),
                std::vector<TaskConfig>(config.num_tasks)},
      agents_(config.num_agents),
      tasks_(config.num_tasks),
      unmet_needs_(config.num_tasks * config.num_skills) {}

void Capcoal::reset(Random random) {
  if (config_->fixed_instances.empty()) {
    config_->generate_instance(instance_, random);
  } else {
    instance_ = config_->fixed_instances[next_instance_index_++ % config_->fixed_instances.size()];
  }
  for (int index = 0; index < config_->num_agents; ++index) {
    const Point home = instance_.agents[index].home;
    agents_[index] = {kNoSlot, home, home, 0, 0, 0, 0, 0};
  }
  for (Task& task : tasks_) {
    task.members = 0;
    task.start_time = kUnscheduled;
  }
  time_ = total_distance_ = total_wait_time_ = 0;
  give_up_count_ = 0;
  compute_derived_state();
  advance_to_next_decision();
}

StepResult Capcoal::step(Actions actions, std::span<float> reward) {
  const float previous_time = time_;
  const float previous_remaining_time = config_->shaping ? compute_remaining_time() : 0;
  const int slot = actions.get(active_agent_);
  if (slot == get_home_slot()) {
    start_trip(active_agent_, slot, instance_.agents[active_agent_].home);
  } else {
    AgentMask follower_mask = 0;
    for (int agent = 0; config_->followers && agent < config_->num_agents; ++agent) {
      follower_mask |= AgentMask{is_companion(agent)} << agent;
    }
    join_task(active_agent_, slot);
    for_each_agent(follower_mask, [&](int agent) {
      if (can_contribute(agent, slot)) join_task(agent, slot);
    });
  }
  const EpisodeStatus status = advance_to_next_decision();
  const float shaping_reward =
      config_->shaping ? previous_remaining_time - compute_remaining_time() : 0;
  std::ranges::fill(reward, previous_time - time_ + shaping_reward);
  return {status, time_ - previous_time};
}

// Advances the time to the next agent that has a decision to make. A free agent that cannot
// contribute to any task is sent home without a decision.
EpisodeStatus Capcoal::advance_to_next_decision() {
  while (true) {
    int next_agent = -1;
    float next_event_time = std::numeric_limits<float>::infinity();
    for (int agent = 0; agent < config_->num_agents; ++agent) {
      if (!is_retired(agents_[agent]) && agents_[agent].free_time < next_event_time) {
        next_agent = agent;
        next_event_time = agents_[next_agent].free_time;
      }
    }
    if (next_agent < 0) {
      next_event_time = std::ranges::max(agents_, {}, &Agent::arrival_time).arrival_time;
    }
    time_ = std::clamp(next_event_time, time_, config_->time_limit);
    if (next_event_time > config_->time_limit) return EpisodeStatus::kTruncated;
    if (next_agent < 0) return EpisodeStatus::kTerminated;
    active_agent_ = next_agent;
    release_agent(next_agent);
    if (has_eligible_task(next_agent)) return EpisodeStatus::kNone;
    start_trip(next_agent, get_home_slot(), instance_.agents[next_agent].home);
  }
}

// Assigns agent `index` to `slot` and starts its trip to `destination`.
void Capcoal::start_trip(int index, int slot, Point destination) {
  Agent& agent = agents_[index];
  const float trip_distance = compute_distance(agent.position, destination);
  const float arrival_time = time_ + trip_distance * instance_.agents[index].pace;
  agent = {slot,
           agent.position,
           destination,
           time_,
           arrival_time,
           arrival_time + config_->wait_timeout,
           agent.weighted_skills,
           agent.skill_mask};
  total_distance_ += trip_distance;
}

void Capcoal::join_task(int agent, int task) {
  start_trip(agent, task, instance_.tasks[task].position);
  tasks_[task].members |= AgentMask{1} << agent;
  try_schedule_task(task);
}

// Unassigns an agent whose task has ended or whose wait timeout has expired.
void Capcoal::release_agent(int index) {
  Agent& agent = agents_[index];
  const bool timed_out = is_gathering(agent);
  const int task = std::exchange(agent.slot, kNoSlot);
  if (!timed_out) return;
  ++give_up_count_;
  total_wait_time_ += config_->wait_timeout;
  tasks_[task].members &= ~(AgentMask{1} << index);
  try_schedule_task(task);
}

// Schedules task `index` if its members cover its needs before any member's wait timeout expires. A
// member that would arrive after the start is removed from the task and is free on arrival.
void Capcoal::try_schedule_task(int index) {
  update_unmet_needs(index);
  Task& task = tasks_[index];
  if (task.weighted_unmet_need > 0) return;
  const TaskConfig& task_config = instance_.tasks[index];
  float start_time = time_, earliest_timeout = std::numeric_limits<float>::infinity();
  for (int skill = 0; skill < config_->num_skills; ++skill) {
    if (task_config.needs[skill] == 0) continue;
    float coverage_time = std::numeric_limits<float>::infinity();
    for_each_agent(task.members, [&](int last_member) {
      float arrived_amount = 0;
      for_each_agent(task.members, [&](int member) {
        const bool has_arrived = agents_[member].arrival_time <= agents_[last_member].arrival_time;
        arrived_amount += has_arrived * instance_.agents[member].skills[skill];
      });
      if (arrived_amount >= task_config.needs[skill]) {
        coverage_time = std::min(coverage_time, agents_[last_member].arrival_time);
      }
      earliest_timeout = std::min(earliest_timeout, agents_[last_member].free_time);
    });
    start_time = std::max(start_time, coverage_time);
  }
  if (earliest_timeout < start_time) return;

  task.start_time = start_time;
  update_crowding(index, -1);
  for_each_agent(task.members, [&](int member) {
    Agent& agent = agents_[member];
    if (agent.arrival_time <= start_time) {
      agent.free_time = start_time + task_config.duration;
      total_wait_time_ += start_time - agent.arrival_time;
    } else {
      agent.slot = kNoSlot;
      agent.free_time = agent.arrival_time;
      task.members &= ~(AgentMask{1} << member);
    }
  });
}

// Recomputes the unmet needs of task `index` from its members.
void Capcoal::update_unmet_needs(int index) {
  Task& task = tasks_[index];
  SkillAmounts unmet_needs{};
  for (int skill = 0; skill < config_->num_skills; ++skill) {
    float unmet_amount = instance_.tasks[index].needs[skill];
    for_each_agent(task.members,
                   [&](int member) { unmet_amount -= instance_.agents[member].skills[skill]; });
    unmet_needs[skill] = task.is_open() ? std::max(unmet_amount, 0.0f) : 0;
    unmet_needs_[index * config_->num_skills + skill] = unmet_needs[skill];
  }
  task.weighted_unmet_need = compute_weighted_sum(unmet_needs);
  task.unmet_skill_mask = compute_skill_mask(unmet_needs);
}

// Adds (`sign` = +1) or removes (`sign` = -1) the contribution of task `index` to the crowding of
// every task.
void Capcoal::update_crowding(int index, int sign) {
  const Point position = tasks_[index].position;
  for (Task& other : tasks_) other.crowding += sign * compute_proximity(position, other.position);
}

// Recomputes all state that a snapshot omits.
void Capcoal::compute_derived_state() {
  // Each skill is normalized by its mean among the agents that have it, and then scaled so that the
  // mean weighted sum of an agent's skills is 1.
  SkillAmounts skill_totals{}, holder_counts{};
  float total_holder_count = 0;
  for (const AgentConfig& agent : instance_.agents) {
    for (int skill = 0; skill < config_->num_skills; ++skill) {
      skill_totals[skill] += agent.skills[skill];
      holder_counts[skill] += agent.skills[skill] > 0;
      total_holder_count += agent.skills[skill] > 0;
    }
  }
  for (int skill = 0; skill < config_->num_skills; ++skill) {
    skill_weights_[skill] = skill_totals[skill] > 0 ? holder_counts[skill] / skill_totals[skill] *
                                                          config_->num_agents / total_holder_count
                                                    : 1;
  }
  for (int index = 0; index < config_->num_agents; ++index) {
    agents_[index].weighted_skills = compute_weighted_sum(instance_.agents[index].skills);
    agents_[index].skill_mask = compute_skill_mask(instance_.agents[index].skills);
  }
  max_needs_ = {};
  for (int index = 0; index < config_->num_tasks; ++index) {
    tasks_[index].position = instance_.tasks[index].position;
    tasks_[index].duration = instance_.tasks[index].duration;
    tasks_[index].crowding = 0;
  }
  for (int index = 0; index < config_->num_tasks; ++index) {
    const SkillAmounts& needs = instance_.tasks[index].needs;
    std::ranges::transform(needs, max_needs_, max_needs_.begin(), std::ranges::max);
    tasks_[index].weighted_need = compute_weighted_sum(needs);
    update_unmet_needs(index);
    if (tasks_[index].is_open()) update_crowding(index, +1);
  }
}

float Capcoal::compute_weighted_sum(const SkillAmounts& amounts) const {
  float sum = 0;
  for (int skill = 0; skill < config_->num_skills; ++skill) {
    sum += amounts[skill] * skill_weights_[skill];
  }
  return sum;
}

Capcoal::SkillMask Capcoal::compute_skill_mask(const SkillAmounts& amounts) const {
  SkillMask skills = 0;
  for (int skill = 0; skill < config_->num_skills; ++skill) {
    skills |= SkillMask{amounts[skill] > 0} << skill;
  }
  return skills;
}

float Capcoal::get_busy_time(const Agent& agent) const {
  const float end_time =
      is_retired(agent) || is_gathering(agent) ? agent.arrival_time : agent.free_time;
  return std::max(end_time - time_, 0.0f);
}

bool Capcoal::is_companion(int index) const {
  const Agent& agent = agents_[index];
  return agent.free_time <= time_ && index != active_agent_ && !is_retired(agent) &&
         !is_gathering(agent) && is_same_position(agent.position, agents_[active_agent_].position);
}

bool Capcoal::has_eligible_task(int agent) const {
  for (int task = 0; task < config_->num_tasks; ++task) {
    if (can_contribute(agent, task)) return true;
  }
  return false;
}

// Returns whether the other unretired agents could cover every open task without agent `index`.
// Retirement is irreversible, so this condition keeps every episode solvable.
bool Capcoal::can_retire(int index) const {
  for (int skill = 0; skill < config_->num_skills; ++skill) {
    float other_agents_amount = 0;
    for (int agent = 0; agent < config_->num_agents; ++agent) {
      other_agents_amount +=
          (agent != index && !is_retired(agents_[agent])) * instance_.agents[agent].skills[skill];
    }
    for (int task = 0; other_agents_amount < max_needs_[skill] && task < config_->num_tasks;
         ++task) {
      if (instance_.tasks[task].needs[skill] > other_agents_amount && tasks_[task].is_open()) {
        return false;
      }
    }
  }
  return true;
}

// Returns the remaining time per agent: the work of the open tasks plus the trips and work in
// progress. Its decrease is the shaping reward.
float Capcoal::compute_remaining_time() const {
  float remaining_time = 0;
  for (const Agent& agent : agents_) remaining_time += get_busy_time(agent);
  for (const Task& task : tasks_) {
    remaining_time += task.is_open() * task.weighted_need * task.duration;
  }
  return remaining_time / config_->num_agents;
}

bool Capcoal::has_succeeded() const {
  const auto is_at_home = [&](const Agent& agent) {
    return is_retired(agent) && agent.arrival_time <= time_;
  };
  return std::ranges::all_of(agents_, is_at_home) && std::ranges::none_of(tasks_, &Task::is_open);
}

void Capcoal::write_observation(Row row) const {
  if (config_->num_skills == 1) {
    return ObservationWriter(*this, std::integral_constant<int, 1>()).write(row);
  }
  ObservationWriter(*this, config_->num_skills).write(row);
}

void Capcoal::write_action_masks(MaskBuffers buffers) const {
  const int num_slots = config_->num_tasks + 1;
  bool* mask = buffers.masks.get_field<bool>(0);
  std::fill_n(mask, config_->num_agents * num_slots, false);
  for (int agent = 0; agent < config_->num_agents; ++agent) {
    const int slot = agents_[agent].slot;
    mask[agent * num_slots + (slot == kNoSlot ? get_home_slot() : slot)] = agent != active_agent_;
    buffers.alive[agent] = true;
    buffers.active[agent] = agent == active_agent_;
  }
  bool* active_mask = mask + active_agent_ * num_slots;
  for (int task = 0; task < config_->num_tasks; ++task) {
    active_mask[task] = can_contribute(active_agent_, task);
  }
  active_mask[get_home_slot()] = can_retire(active_agent_) || !has_eligible_task(active_agent_);
}

void Capcoal::write_episode_metrics(Row row) const {
  int finished_count = 0;
  for (int task = 0; task < config_->num_tasks; ++task) {
    finished_count += !tasks_[task].is_open() &&
                      tasks_[task].start_time + instance_.tasks[task].duration <= time_;
  }
  const bool success = has_succeeded();
  *row.get_field<bool>(0) = success;
  *row.get_field<float>(1) = success ? time_ : config_->time_limit;
  *row.get_field<float>(2) = static_cast<float>(finished_count) / config_->num_tasks;
  *row.get_field<float>(3) = total_distance_ / config_->num_agents;
  *row.get_field<float>(4) = total_wait_time_ / config_->num_agents;
  *row.get_field<std::int32_t>(5) = static_cast<std::int32_t>(give_up_count_);
}

const Registration<Capcoal> kCapcoal("capcoal");

}  // namespace simyard::capcoal
