// A capcoal instance and its plans, as the auction and the large neighborhood search represent
// them.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <limits>
#include <vector>

namespace simyard::scheduling {

inline constexpr int kMaxAgents = 64, kMaxSkills = 16;
inline constexpr double kInfinity = std::numeric_limits<double>::infinity();

using AgentMask = std::uint64_t;  // Bit i stands for agent i.
template <class Value>
using PerAgent = std::array<Value, kMaxAgents>;
using SkillAmounts = std::array<int, kMaxSkills>;
using Position = std::array<double, 2>;

constexpr AgentMask make_agent_mask(int agent) { return AgentMask{1} << agent; }

// Iterates over the indices of a mask's agents in ascending order.
struct AgentRange {
  AgentMask mask;

  AgentRange begin() const { return *this; }
  AgentRange end() const { return {0}; }
  int operator*() const { return std::countr_zero(mask); }
  void operator++() { mask &= mask - 1; }
  bool operator==(const AgentRange&) const = default;
};

struct Assignment {
  int task;
  AgentMask coalition;
};

// Every agent visits its tasks in the order of the plan, so no plan can deadlock.
using Plan = std::vector<Assignment>;

struct SkillAmount {
  int skill, amount;
};

// The nodes are the tasks, followed by the agents' homes.
struct Problem {
  // Throws OptionError if the sizes disagree or exceed a limit, or the team cannot cover a task.
  Problem(const std::vector<Position>& homes, std::vector<double> agent_paces,
          const std::vector<std::vector<int>>& agent_skills, const std::vector<Position>& places,
          std::vector<double> task_durations, const std::vector<std::vector<int>>& task_needs);

  int get_home_node(int agent) const { return task_count + agent; }
  double get_distance(int from, int to) const { return distances[from * node_count + to]; }
  double get_travel_time(int agent, int from, int to) const {
    return get_distance(from, to) * paces[agent];
  }

  bool covers_needs(int task, AgentMask coalition) const;
  // Returns whether `plan` has every task once, with a coalition that covers its needs.
  bool is_feasible(const Plan& plan) const;
  // Drops redundant agents from `coalition`, in descending order of `costs`.
  AgentMask prune_coalition(int task, AgentMask coalition, const PerAgent<double>& costs) const;

  int agent_count, task_count, node_count;
  AgentMask all_agents = 0;
  std::vector<double> paces;      // [agents]: travel time per unit of distance
  std::vector<double> durations;  // [tasks]
  std::vector<double> distances;  // [nodes, nodes], symmetric
  std::vector<std::vector<SkillAmount>> skills, needs;  // [agents], [tasks]: the positive amounts
  std::vector<SkillAmounts> dense_needs;                // [tasks]
  std::array<AgentMask, kMaxSkills> agents_with_skill = {};
  std::vector<AgentMask> useful_agents;      // [tasks]: those with a skill that it needs
  std::vector<AgentMask> equivalent_agents;  // [agents]: those with its home, pace and skills
  bool has_unit_skills = true;               // Every agent has one unit of one skill.
};

}  // namespace simyard::scheduling
