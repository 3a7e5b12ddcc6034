#include "scheduling/problem.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "core/errors.hpp"

namespace simyard::scheduling {
namespace {

std::vector<SkillAmount> list_positive_amounts(const std::vector<int>& amounts) {
  if (amounts.size() > kMaxSkills) throw_error<OptionError>("the limit is ", kMaxSkills, " skills");
  std::vector<SkillAmount> positive_amounts;
  for (int skill = 0; skill < std::ssize(amounts); ++skill)
    if (amounts[skill] > 0) positive_amounts.push_back({skill, amounts[skill]});
  if (positive_amounts.empty()) throw_error<OptionError>("skills and needs must not all be 0");
  return positive_amounts;
}

// Returns the needs of `task` minus the skills of `coalition`. A negative amount is a surplus.
SkillAmounts compute_shortfall(const Problem& problem, int task, AgentMask coalition) {
  SkillAmounts shortfall = problem.dense_needs[task];
  for (const int agent : AgentRange{coalition})
    for (const auto [skill, amount] : problem.skills[agent]) shortfall[skill] -= amount;
  return shortfall;
}

}  // namespace

Problem::Problem(const std::vector<Position>& homes, std::vector<double> agent_paces,
                 const std::vector<std::vector<int>>& agent_skills,
                 const std::vector<Position>& places, std::vector<double> task_durations,
                 const std::vector<std::vector<int>>& task_needs)
    : agent_count(homes.size()),
      task_count(places.size()),
      node_count(agent_count + task_count),
      paces(std::move(agent_paces)),
      durations(std::move(task_durations)) {
  if (agent_count < 1 || agent_count > kMaxAgents || task_count < 1)
    throw_error<OptionError>("a problem needs 1 to ", kMaxAgents, " agents and at least 1 task");
  if (paces.size() != homes.size() || agent_skills.size() != homes.size() ||
      durations.size() != places.size() || task_needs.size() != places.size())
    throw_error<OptionError>("each list must have one entry per agent or per task");

  std::vector<Position> nodes = places;
  nodes.insert(nodes.end(), homes.begin(), homes.end());
  for (const Position& from : nodes)
    for (const Position& to : nodes) {
      const double dx = from[0] - to[0], dy = from[1] - to[1];
      distances.push_back(std::sqrt(dx * dx + dy * dy));
    }

  equivalent_agents.resize(agent_count);
  for (int agent = 0; agent < agent_count; ++agent) {
    all_agents |= make_agent_mask(agent);
    skills.push_back(list_positive_amounts(agent_skills[agent]));
    has_unit_skills &= skills[agent].size() == 1 && skills[agent][0].amount == 1;
    for (const auto [skill, amount] : skills[agent])
      agents_with_skill[skill] |= make_agent_mask(agent);
    for (int other = 0; other < agent_count; ++other)
      if (homes[other] == homes[agent] && paces[other] == paces[agent] &&
          agent_skills[other] == agent_skills[agent])
        equivalent_agents[agent] |= make_agent_mask(other);
  }

  dense_needs.resize(task_count);
  useful_agents.resize(task_count);
  for (int task = 0; task < task_count; ++task) {
    needs.push_back(list_positive_amounts(task_needs[task]));
    for (const auto [skill, amount] : needs[task]) {
      dense_needs[task][skill] = amount;
      useful_agents[task] |= agents_with_skill[skill];
    }
    if (!covers_needs(task, all_agents))
      throw_error<OptionError>("the agents cannot cover the needs of task ", task);
  }
}

bool Problem::covers_needs(int task, AgentMask coalition) const {
  return std::ranges::max(compute_shortfall(*this, task, coalition)) <= 0;
}

bool Problem::is_feasible(const Plan& plan) const {
  std::vector<bool> is_planned(task_count);
  for (const auto [task, coalition] : plan) {
    if (task < 0 || task >= task_count || is_planned[task] || (coalition & ~all_agents) ||
        !covers_needs(task, coalition))
      return false;
    is_planned[task] = true;
  }
  return std::ssize(plan) == task_count;
}

AgentMask Problem::prune_coalition(int task, AgentMask coalition,
                                   const PerAgent<double>& costs) const {
  SkillAmounts shortfall = compute_shortfall(*this, task, coalition);
  const auto is_surplus = [&](SkillAmount held) {
    const int needed = dense_needs[task][held.skill];
    return needed == 0 || shortfall[held.skill] + held.amount <= 0;
  };
  while (true) {
    int dropped = -1;
    for (const int agent : AgentRange{coalition})
      if ((dropped < 0 || costs[agent] > costs[dropped]) &&
          std::ranges::all_of(skills[agent], is_surplus))
        dropped = agent;
    if (dropped < 0) return coalition;
    coalition ^= make_agent_mask(dropped);
    for (const auto [skill, amount] : skills[dropped]) shortfall[skill] += amount;
  }
}

}  // namespace simyard::scheduling
