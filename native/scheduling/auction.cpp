#include "scheduling/auction.hpp"

#include <algorithm>

namespace simyard::scheduling {
namespace {

constexpr double kStartWeight = 0.2, kDurationWeight = -0.05, kReturnWeight = -0.2;

struct Bid {
  int task;
  AgentMask coalition = 0;
  double start_time = 0, cost = 0;
};

struct Team {
  PerAgent<int> nodes = {};
  PerAgent<double> free_times = {};
};

Bid compute_bid(const Problem& problem, const Team& team, int task) {
  PerAgent<double> arrivals;
  for (const int agent : AgentRange{problem.useful_agents[task]})
    arrivals[agent] =
        team.free_times[agent] + problem.get_travel_time(agent, task, team.nodes[agent]);

  Bid bid{task};
  SkillAmounts shortfall = problem.dense_needs[task];
  for (const SkillAmount need : problem.needs[task])
    while (shortfall[need.skill] > 0) {
      const AgentRange candidates{problem.agents_with_skill[need.skill] & ~bid.coalition};
      int earliest = *candidates;
      for (const int agent : candidates)
        if (arrivals[agent] < arrivals[earliest]) earliest = agent;
      bid.coalition |= make_agent_mask(earliest);
      for (const auto [skill, amount] : problem.skills[earliest]) shortfall[skill] -= amount;
    }
  if (!problem.has_unit_skills)
    bid.coalition = problem.prune_coalition(task, bid.coalition, arrivals);

  double member_sum = 0;
  for (const int agent : AgentRange{bid.coalition}) {
    bid.start_time = std::max(bid.start_time, arrivals[agent]);
    const double return_time = problem.get_travel_time(agent, task, problem.get_home_node(agent));
    member_sum += kReturnWeight * return_time - team.free_times[agent];
  }
  bid.cost = (1 + kStartWeight) * bid.start_time + kDurationWeight * problem.durations[task] +
             member_sum / std::popcount(bid.coalition);
  return bid;
}

}  // namespace

Plan run_auction(const Problem& problem) {
  Team team;
  for (const int agent : AgentRange{problem.all_agents})
    team.nodes[agent] = problem.get_home_node(agent);
  std::vector<Bid> bids;
  for (int task = 0; task < problem.task_count; ++task)
    bids.push_back(compute_bid(problem, team, task));

  Plan plan;
  while (!bids.empty()) {
    const auto lowest_bid = std::ranges::min_element(bids, {}, &Bid::cost);
    const Bid winner = *lowest_bid;
    bids.erase(lowest_bid);
    plan.push_back({winner.task, winner.coalition});
    for (const int agent : AgentRange{winner.coalition}) {
      team.nodes[agent] = winner.task;
      team.free_times[agent] = winner.start_time + problem.durations[winner.task];
    }
    // The winner's members now arrive later everywhere, so only their own bids change.
    for (Bid& bid : bids)
      if (bid.coalition & winner.coalition) bid = compute_bid(problem, team, bid.task);
  }
  return plan;
}

}  // namespace simyard::scheduling
