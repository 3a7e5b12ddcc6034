// Configuration and problem instances of capcoal. See docs/reference/allocation-rules.md.
#pragma once

#include <array>
#include <vector>

#include "core/simulator.hpp"
#include "simulators/allocation/plane.hpp"

namespace simyard::capcoal {

using namespace allocation;

constexpr int kMaxAgents = 64, kMaxSkills = 16;

// An amount per skill. The values are whole numbers, so that their sums are exact.
using SkillAmounts = std::array<float, kMaxSkills>;

struct AgentConfig {
  Point home;
  float pace;  // Time per unit of distance.
  SkillAmounts skills;
};

struct TaskConfig {
  Point position;
  float duration;
  SkillAmounts needs;
};

struct Instance {
  std::vector<AgentConfig> agents;
  std::vector<TaskConfig> tasks;
};

struct Config {
  explicit Config(const Settings& settings);
  Spec get_spec() const;
  void draw(Drawing& drawing) const;

  // Overwrites `instance` with a random instance that the team can complete.
  void generate_instance(Instance& instance, Random random) const;

  int num_agents, num_tasks, num_skills;
  int num_species, max_need;  // Used only for random instances.
  float speed, max_duration;  // Used only for random instances.
  float wait_timeout;         // How long an agent waits at an open task before it gives up.
  float time_limit;
  float time_unit;  // The unit of all times in the observations.
  bool followers, shaping, observe_timetable;
  // Instances that are played in round-robin order. If empty, each episode samples a random one.
  std::vector<Instance> fixed_instances;
};

}  // namespace simyard::capcoal
