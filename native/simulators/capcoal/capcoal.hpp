// Coalition formation in continuous time: agents with skills assemble at tasks with needs. Exactly
// one agent, the active agent, selects an action in each step.
#pragma once

#include <bit>
#include <cstdint>
#include <limits>
#include <utility>
#include <vector>

#include "simulators/allocation/tables.hpp"
#include "simulators/capcoal/config.hpp"

namespace simyard::capcoal {

// A discrete-event simulation. A task's start is scheduled as soon as its assigned members cover
// its needs, which determines when each member becomes free. A step advances the time to the next
// free agent.
class Capcoal {
 public:
  using Config = capcoal::Config;

  explicit Capcoal(const Config& config);

  void set_slot_index(std::uint64_t slot) { next_instance_index_ = slot; }
  void reset(Random random);
  void reseed(Random) {}  // An episode is deterministic after reset.
  StepResult step(Actions actions, std::span<float> reward);

  void write_observation(Row row) const;
  void write_action_masks(MaskBuffers buffers) const;
  void write_episode_metrics(Row row) const;
  void draw(Drawing& drawing) const;

  void save(Writer& writer) const;
  void load(Reader& reader);

 private:
  using AgentMask = std::uint64_t;  // One bit per agent.
  using SkillMask = std::uint32_t;  // One bit per skill.
  static constexpr float kUnscheduled = -1;

  struct Agent {
    // The index of the assigned task, get_home_slot() once the agent has retired, or kNoSlot.
    int slot;
    Point origin, position;  // The endpoints of the most recent trip.
    float departure_time, arrival_time;
    // The end time of the agent's task or, if the task is unscheduled, the time of its wait
    // timeout.
    float free_time;
    // The remaining fields are derived from the instance.
    float weighted_skills;
    SkillMask skill_mask;
  };

  struct Task {
    AgentMask members;
    float start_time;
    // The remaining fields are derived from the members and the instance.
    SkillMask unmet_skill_mask;
    // `position` and `duration` are copied from TaskConfig for cache locality.
    Point position;
    float duration;
    // The weighted sums of all needs and of the unmet needs.
    float weighted_need, weighted_unmet_need;
    int crowding;  // The sum of compute_proximity() over the open tasks.

    // Returns whether the task's start is not yet scheduled.
    bool is_open() const { return start_time == kUnscheduled; }
  };

  template <class SkillCount>
  friend class ObservationWriter;

  static void for_each_agent(AgentMask members, auto function) {
    for (; members; members &= members - 1) function(std::countr_zero(members));
  }
  template <class Self>
  static void serialize_fields(Self& self, auto archive);

  int get_home_slot() const { return config_->num_tasks; }
  // Returns whether `agent` has left for its home, which is irreversible.
  bool is_retired(const Agent& agent) const { return agent.slot == get_home_slot(); }
  // Returns whether `agent` is assigned to a task that is still open.
  bool is_gathering(const Agent& agent) const {
    return agent.slot != kNoSlot && !is_retired(agent) && tasks_[agent.slot].is_open();
  }
  // Returns the time until `agent` is free or, if it is retired or gathering, until it arrives.
  float get_busy_time(const Agent& agent) const;
  // Returns whether `agent` is free now and at the position of the active agent.
  bool is_companion(int agent) const;
  bool can_contribute(int agent, int task) const {
    return agents_[agent].skill_mask & tasks_[task].unmet_skill_mask;
  }
  bool can_retire(int agent) const;
  bool has_eligible_task(int agent) const;
  float compute_weighted_sum(const SkillAmounts& amounts) const;
  SkillMask compute_skill_mask(const SkillAmounts& amounts) const;
  float compute_remaining_time() const;
  bool has_succeeded() const;

  void compute_derived_state();
  void update_unmet_needs(int task);
  void update_crowding(int task, int sign);
  void start_trip(int agent, int slot, Point destination);
  void join_task(int agent, int task);
  void release_agent(int agent);
  void try_schedule_task(int task);
  EpisodeStatus advance_to_next_decision();

  const Config* config_;
  Instance instance_;
  std::vector<Agent> agents_;
  std::vector<Task> tasks_;
  // Shape [tasks, skills]: the needs of each open task that its members do not cover.
  std::vector<float> unmet_needs_;
  SkillAmounts skill_weights_{};  // The weights of compute_weighted_sum().
  SkillAmounts max_needs_{};      // The maximum over all tasks, per skill.
  std::uint64_t next_instance_index_ = 0;
  float time_ = 0;
  int active_agent_ = 0;
  float total_distance_ = 0, total_wait_time_ = 0;  // Both are summed over the agents.
  std::uint32_t give_up_count_ = 0;
};

}  // namespace simyard::capcoal
