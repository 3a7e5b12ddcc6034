// Writes capcoal's observations. obs_columns.hpp defines the columns.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>

#include "simulators/capcoal/arrival_estimator.hpp"
#include "simulators/capcoal/capcoal.hpp"
#include "simulators/capcoal/obs_columns.hpp"

namespace simyard::capcoal {

// The proximity of two tasks at the same position.
constexpr float kMaxProximity = 256;

// Writes one observation. `SkillCount` is int, or a std::integral_constant so that the compiler can
// eliminate the loops over skills.
template <class SkillCount>
class ObservationWriter {
 public:
  ObservationWriter(const Capcoal& sim, SkillCount num_skills)
      : sim_(sim),
        config_(*sim.config_),
        num_skills_(num_skills),
        active_config_(sim.instance_.agents[sim.active_agent_]),
        active_position_(sim.agents_[sim.active_agent_].position),
        inverse_time_unit_(1 / config_.time_unit),
        inverse_num_agents_(1.0f / config_.num_agents),
        estimator_(num_skills) {}

  void write(Row row) {
    write_other_rows(row);
    write_task_rows(row);
    write_ego_rows(row);
    *row.get_field<StateRow>(kState) = state_;
    if (config_.observe_timetable) write_timetable(row);
  }

 private:
  // Divisors that scale a task's skill amounts and crowding to approximately 1.
  static constexpr float kCoalitionSizeScale = 4;  // In agents.
  static constexpr float kCrowdingScale = 10;      // In tasks.

  // Writes `others`, `skills`, `assigned` and the per-agent columns of `ego`. Also registers the
  // available agents with `estimator_`.
  void write_other_rows(Row row) {
    float* skills = row.get_field<float>(kSkills);
    for (int index = 0; index < config_.num_agents; ++index) {
      const Capcoal::Agent& agent = sim_.agents_[index];
      const AgentConfig& agent_config = sim_.instance_.agents[index];
      const float gathering = sim_.is_gathering(agent), retired = sim_.is_retired(agent);
      const float free_in = sim_.get_busy_time(agent) * inverse_time_unit_;
      const float pace = agent_config.pace * inverse_time_unit_;
      const float worth = agent.weighted_skills;
      const float trip_home = compute_distance(agent.position, agent_config.home) * pace;
      const auto [x, y] = agent.position;

      row.get_field<EgoRow>(kEgo)[index] = {worth,     0,       x,         y, pace, free_in,
                                            gathering, retired, trip_home, 0, 0,    0};
      row.get_field<OtherRow>(kOthers)[index] = {1,
                                                 x - active_position_.x,
                                                 y - active_position_.y,
                                                 compute_distance(active_position_, agent.position),
                                                 free_in,
                                                 gathering,
                                                 retired,
                                                 worth};
      row.get_field<std::int32_t>(kAssigned)[index] = agent.slot;
      for (int skill = 0; skill < num_skills_; ++skill) *skills++ = agent_config.skills[skill];

      state_.busy += free_in * inverse_num_agents_;
      state_.stuck += gathering * inverse_num_agents_;
      state_.retired += retired * inverse_num_agents_;
      state_.mean_home += (free_in + trip_home) * inverse_num_agents_;
      state_.last_home = std::max(state_.last_home, free_in + trip_home);
      if (index == sim_.active_agent_ || gathering || retired) continue;
      estimator_.add_agent(agent.position, free_in, pace, agent_config.skills);
      if (!sim_.is_companion(index)) continue;
      for (int skill = 0; skill < num_skills_; ++skill) {
        companion_skills_[skill] += agent_config.skills[skill];
      }
    }
    row.get_field<OtherRow>(kOthers)[sim_.active_agent_] = {};
    state_.time = sim_.time_ / config_.time_limit;
  }

  void write_task_rows(Row row) {
    TaskRow* rows = row.get_field<TaskRow>(kTasks);
    Kind* kinds = row.get_field<Kind>(kKinds);
    std::ranges::copy(sim_.unmet_needs_, row.get_field<float>(kLacking));
    std::fill_n(rows, config_.num_tasks + 1, TaskRow{});

    // The indices of the open tasks that are estimated together.
    std::array<int, kNumLanes> task_batch;
    int count = 0;
    for (int index = 0; index < config_.num_tasks; ++index) {
      const Capcoal::Task& task = sim_.tasks_[index];
      kinds[index] = task.is_open() ? kTask : kAbsent;
      task_batch[count] = index;
      count += task.is_open();
      if (count == kNumLanes || (count > 0 && index == config_.num_tasks - 1)) {
        write_task_batch(task_batch, std::exchange(count, 0), rows);
      }
    }
    kinds[config_.num_tasks] = kDepot;
    TaskRow& home = rows[config_.num_tasks];
    home.edge = {active_config_.home.x - active_position_.x,
                 active_config_.home.y - active_position_.y,
                 row.get_field<EgoRow>(kEgo)[sim_.active_agent_].trip_home};
    home.physics.margin = home.edge.travel;
    home.is_home = 1;
  }

  // Gathers the first `count` tasks of `task_batch` into lanes, computes each column for all lanes,
  // and scatters the results to `rows`.
  void write_task_batch(const std::array<int, kNumLanes>& task_batch, int count, TaskRow* rows) {
    typename ArrivalEstimator<SkillCount>::Query query;
    for (int lane = 0; lane < kNumLanes; ++lane) {
      const int index = task_batch[lane < count ? lane : 0];
      query.x[lane] = sim_.tasks_[index].position.x;
      query.y[lane] = sim_.tasks_[index].position.y;
      for (int skill = 0; skill < num_skills_; ++skill) {
        query.unmet_needs[skill][lane] = sim_.unmet_needs_[index * num_skills_ + skill];
      }
    }
    const auto [coverage_time_with_agent, coverage_time_without_agent] =
        estimator_.estimate_coverage_time(query, active_config_.skills);
    const float pace = active_config_.pace * inverse_time_unit_;
    Lanes travel, trip_home, start, lateness, lacks{}, shortfall{};
    for_each_lane([&](int lane) {
      const Point position{query.x[lane], query.y[lane]};
      travel[lane] = compute_distance(active_position_, position) * pace;
      trip_home[lane] = compute_distance(position, active_config_.home) * pace;
      start[lane] = select_max(travel[lane], coverage_time_with_agent[lane]);
      lateness[lane] = select_max(travel[lane] - coverage_time_without_agent[lane], -1);
    });
    for (int skill = 0; skill < num_skills_; ++skill) {
      const float own_amount = active_config_.skills[skill];
      const float companion_amount = companion_skills_[skill];
      const float weight = sim_.skill_weights_[skill] / kCoalitionSizeScale;
      for_each_lane([&](int lane) {
        const float remaining_need = query.unmet_needs[skill][lane] - own_amount;
        lacks[lane] += select_max(remaining_need * weight, 0);
        shortfall[lane] += select_max((remaining_need - companion_amount) * weight, 0);
      });
    }
    for (int lane = 0; lane < count; ++lane) {
      const Capcoal::Task& task = sim_.tasks_[task_batch[lane]];
      const float duration = task.duration * inverse_time_unit_;
      float first_arrival = travel[lane], coalition_start = start[lane];
      Capcoal::for_each_agent(task.members, [&](int member) {
        const float arrival_time =
            (sim_.agents_[member].arrival_time - sim_.time_) * inverse_time_unit_;
        first_arrival = std::min(first_arrival, arrival_time);
        coalition_start = std::max(coalition_start, arrival_time);
      });
      const TaskRow& row = rows[task_batch[lane]] = {
          .edge = {query.x[lane] - active_position_.x, query.y[lane] - active_position_.y,
                   travel[lane]},
          .physics = {.wait = coalition_start - travel[lane],
                      .margin = coalition_start + duration + trip_home[lane],
                      .gives = task.weighted_unmet_need / kCoalitionSizeScale - lacks[lane],
                      .lacks = lacks[lane]},
          .duration = duration,
          .need = task.weighted_need / kCoalitionSizeScale,
          .gathered = (task.weighted_need - task.weighted_unmet_need) / kCoalitionSizeScale,
          .shortfall = shortfall[lane],
          .lateness = lateness[lane],
          .waited = travel[lane] - first_arrival,
          .trip_home = trip_home[lane],
          .crowding = task.crowding * (1 / (kMaxProximity * kCrowdingScale)),
          .is_home = 0};
      accumulate_state(row);
    }
  }

  void accumulate_state(const TaskRow& row) {
    const float need = row.need * inverse_num_agents_;
    state_.work_left += kCoalitionSizeScale * need * row.duration;
    state_.need_left += need;
    state_.tasks_left += inverse_num_agents_;
    state_.gathered += row.gathered * inverse_num_agents_;
    state_.longest_errand = select_max(state_.longest_errand, row.duration + row.trip_home);
    state_.spread += kCoalitionSizeScale * need * row.trip_home;
  }

  // Completes `ego` with the columns that write_other_rows and write_task_rows accumulate.
  void write_ego_rows(Row row) const {
    EgoRow* rows = row.get_field<EgoRow>(kEgo);
    for (int index = 0; index < config_.num_agents; ++index) {
      rows[index].work_left = state_.work_left;
      rows[index].tasks_left = state_.tasks_left;
      rows[index].stuck = state_.stuck;
    }
    rows[sim_.active_agent_].companions =
        sim_.compute_weighted_sum(companion_skills_) / kCoalitionSizeScale;
  }

  // Writes the schedule in absolute, unnormalized time. Unscheduled times are -1.
  void write_timetable(Row row) const {
    bool* crews = row.get_field<bool>(kCrews);
    for (int index = 0; index < config_.num_tasks; ++index) {
      const Capcoal::Task& task = sim_.tasks_[index];
      row.get_field<float>(kStarts)[index] = task.start_time;
      for (int agent = 0; agent < config_.num_agents; ++agent) *crews++ = task.members >> agent & 1;
    }
    for (int index = 0; index < config_.num_agents; ++index) {
      const Capcoal::Agent& agent = sim_.agents_[index];
      row.get_field<float>(kReturns)[index] =
          sim_.is_retired(agent) ? agent.arrival_time : Capcoal::kUnscheduled;
    }
  }

  const Capcoal& sim_;
  const Config& config_;
  const SkillCount num_skills_;
  const AgentConfig& active_config_;  // The configuration of the active agent.
  const Point active_position_;
  const float inverse_time_unit_, inverse_num_agents_;
  ArrivalEstimator<SkillCount> estimator_;
  SkillAmounts companion_skills_{};  // The summed skills of the active agent's companions.
  StateRow state_{};
};

}  // namespace simyard::capcoal
