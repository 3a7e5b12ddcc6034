#include "scheduling/window.hpp"

#include <algorithm>
#include <numeric>
#include <span>

namespace simyard::scheduling {
namespace {

// Finds the cheapest coalition for one task, as a cut moves through the window.
class CoalitionFinder {
 public:
  CoalitionFinder(const Problem& problem, int task, const InsertionCriteria& criteria)
      : problem_(problem), task_(task), criteria_(criteria) {}

  // Records that the cut now lies between the nodes `previous` and `next` of `agent`.
  void update_agent(int agent, int previous, double head, int next, double tail) {
    const double inbound_time = problem_.get_travel_time(agent, task_, previous);
    const double outbound_time =
        problem_.durations[task_] + problem_.get_travel_time(agent, task_, next);
    arrivals_[agent] = head + inbound_time;
    tails_[agent] = outbound_time + tail;
    busy_costs_[agent] = criteria_.busy_weight * (inbound_time + outbound_time -
                                                  problem_.get_travel_time(agent, previous, next));
    const double path = arrivals_[agent] + tails_[agent];
    const bool is_candidate =
        (path <= criteria_.path_limit) & (path + busy_costs_[agent] < best_cost_);
    candidates_ = (candidates_ & ~make_agent_mask(agent)) | AgentMask{is_candidate} << agent;
  }

  // Returns whether a coalition that includes one of `updated_agents` is the best so far. The other
  // coalitions were considered at earlier cuts.
  bool improve_coalition(AgentMask updated_agents) {
    if (!(updated_agents & candidates_)) return false;
    for (const auto [skill, amount] : problem_.needs[task_]) {
      AgentMask holders = candidates_ & problem_.agents_with_skill[skill];
      if (problem_.has_unit_skills)
        for (int count = 1; count < amount; ++count) holders &= holders - 1;
      if (!holders) return false;
    }
    bool is_improved = false;
    AgentMask available = candidates_;
    for (const int agent : AgentRange{updated_agents & candidates_}) {
      is_improved |= complete_coalition(agent, available);
      available ^= make_agent_mask(agent);
    }
    return is_improved;
  }

  AgentMask get_best_coalition() const { return best_coalition_; }

 private:
  // Starts from `first_member`, and repeatedly adds the agent of `available` with the lowest added
  // cost per unit of covered need. Returns whether the result is the best coalition so far.
  bool complete_coalition(int first_member, AgentMask available) {
    SkillAmounts shortfall = problem_.dense_needs[task_];
    AgentMask coalition = 0;
    double start_time = 0, tail = 0, busy_cost = 0, cost = 0;
    const auto add_member = [&](int agent) {
      coalition |= make_agent_mask(agent);
      for (const auto [skill, amount] : problem_.skills[agent]) shortfall[skill] -= amount;
      start_time = std::max(start_time, arrivals_[agent]);
      tail = std::max(tail, tails_[agent]);
      busy_cost += busy_costs_[agent];
      cost = std::max(start_time + tail, criteria_.path_floor) + busy_cost;
      return cost < best_cost_ && start_time + tail <= criteria_.path_limit;
    };
    if (!add_member(first_member)) return false;
    for (const SkillAmount need : problem_.needs[task_])
      while (shortfall[need.skill] > 0) {
        int cheapest = -1;
        double lowest_cost = kInfinity;
        for (const int agent :
             AgentRange{available & ~coalition & problem_.agents_with_skill[need.skill]}) {
          const double path =
              std::max(start_time, arrivals_[agent]) + std::max(tail, tails_[agent]);
          double added_cost =
              std::max(path, criteria_.path_floor) + busy_costs_[agent] + busy_cost - cost;
          if (!problem_.has_unit_skills) added_cost /= count_covered_needs(agent, shortfall);
          cheapest = added_cost < lowest_cost ? agent : cheapest;
          lowest_cost = std::min(lowest_cost, added_cost);
        }
        if (cheapest < 0 || !add_member(cheapest)) return false;
      }

    if (!problem_.has_unit_skills) {
      const AgentMask members = problem_.prune_coalition(task_, coalition, busy_costs_);
      coalition = 0;
      start_time = tail = busy_cost = 0;
      for (const int agent : AgentRange{members}) add_member(agent);
    }
    best_cost_ = cost;
    best_coalition_ = coalition;
    return true;
  }

  int count_covered_needs(int agent, const SkillAmounts& shortfall) const {
    int count = 0;
    for (const auto [skill, amount] : problem_.skills[agent])
      count += std::clamp(shortfall[skill], 0, amount);
    return count;
  }

  const Problem& problem_;
  const int task_;
  const InsertionCriteria criteria_;
  PerAgent<double> arrivals_, tails_, busy_costs_;  // If the agent joins the task at the cut.
  AgentMask candidates_ = 0, best_coalition_ = 0;
  double best_cost_ = kInfinity;
};

// Gives agent i the assignments of agent owners[i].
void reassign_routes(std::span<Assignment> assignments, const PerAgent<std::uint8_t>& owners,
                     int agent_count) {
  PerAgent<AgentMask> new_masks;
  for (int agent = 0; agent < agent_count; ++agent)
    new_masks[owners[agent]] = make_agent_mask(agent);
  for (Assignment& assignment : assignments) {
    AgentMask coalition = 0;
    for (const int agent : AgentRange{assignment.coalition}) coalition |= new_masks[agent];
    assignment.coalition = coalition;
  }
}

PerAgent<std::uint8_t> make_identity_permutation() {
  PerAgent<std::uint8_t> agents;
  std::iota(agents.begin(), agents.end(), 0);
  return agents;
}

}  // namespace

WindowEditor::WindowEditor(const Problem& problem)
    : problem_(problem),
      heads_(problem.node_count),
      tails_(problem.node_count),
      successors_(problem.task_count * problem.agent_count) {}

Window WindowEditor::extract_window(const Plan& plan, int begin, int end) {
  for (int agent = 0; agent < problem_.agent_count; ++agent)
    entry_nodes_[agent] = exit_nodes_[agent] = problem_.get_home_node(agent);
  compute_tails({{plan.begin() + end, plan.end()}, make_identity_permutation()});
  exit_nodes_ = first_nodes_;
  for (int index = 0; index < begin; ++index) advance_cut(plan[index], entry_nodes_);
  begin_ = begin;
  return {{plan.begin() + begin, plan.begin() + end}, make_identity_permutation()};
}

void WindowEditor::splice_window(const Window& window, Plan& plan) const {
  const auto end = std::ranges::copy(window.assignments, plan.begin() + begin_).out;
  reassign_routes({end, plan.end()}, window.suffix_owners, problem_.agent_count);
}

inline void WindowEditor::advance_cut(Assignment assignment, PerAgent<int>& last_nodes) {
  const auto [task, coalition] = assignment;
  double start_time = 0;
  for (const int agent : AgentRange{coalition}) {
    const int previous = last_nodes[agent];
    start_time =
        std::max(start_time, heads_[previous] + problem_.get_travel_time(agent, task, previous));
    last_nodes[agent] = task;
  }
  heads_[task] = start_time + problem_.durations[task];
}

void WindowEditor::compute_heads(const Window& window) {
  PerAgent<int> last_nodes = entry_nodes_;
  for (const Assignment assignment : window.assignments) advance_cut(assignment, last_nodes);
}

Evaluation WindowEditor::compute_tails(const Window& window) {
  const int agent_count = problem_.agent_count;
  for (int agent = 0; agent < agent_count; ++agent)
    first_nodes_[agent] = exit_nodes_[window.suffix_owners[agent]];
  double makespan = 0, busy_time = 0;
  for (auto entry = window.assignments.rbegin(); entry != window.assignments.rend(); ++entry) {
    const auto [task, coalition] = *entry;
    const double duration = problem_.durations[task];
    double tail = 0;
    for (const int agent : AgentRange{coalition}) {
      const int next = first_nodes_[agent];
      const double travel_time = problem_.get_travel_time(agent, task, next);
      tail = std::max(tail, travel_time + tails_[next]);
      busy_time += travel_time + duration;
      successors_[task * agent_count + agent] = next;
      first_nodes_[agent] = task;
    }
    tails_[task] = duration + tail;
  }
  for (int agent = 0; agent < agent_count; ++agent) {
    const int previous = entry_nodes_[agent], next = first_nodes_[agent];
    const double travel_time = problem_.get_travel_time(agent, previous, next);
    makespan = std::max(makespan, heads_[previous] + travel_time + tails_[next]);
    busy_time += travel_time;
  }
  return {makespan, busy_time};
}

bool WindowEditor::insert_task(Window& window, int task, const InsertionCriteria& criteria) {
  CoalitionFinder finder(problem_, task, criteria);
  PerAgent<int> last_nodes = entry_nodes_;
  const int* next_nodes = first_nodes_.data();
  AgentMask updated_agents = problem_.useful_agents[task];
  int best_cut = -1;
  for (int cut = 0;; ++cut) {
    for (const int agent : AgentRange{updated_agents}) {
      const int previous = last_nodes[agent], next = next_nodes[agent];
      finder.update_agent(agent, previous, heads_[previous], next, tails_[next]);
    }
    if (finder.improve_coalition(updated_agents)) best_cut = cut;
    if (cut == std::ssize(window.assignments)) break;
    const Assignment passed = window.assignments[cut];
    advance_cut(passed, last_nodes);
    next_nodes = &successors_[passed.task * problem_.agent_count];
    updated_agents = passed.coalition & problem_.useful_agents[task];
  }
  if (best_cut < 0) return false;
  window.assignments.insert(window.assignments.begin() + best_cut,
                            {task, finder.get_best_coalition()});
  return true;
}

void WindowEditor::exchange_suffixes(Window& window, int cut, const InsertionCriteria& criteria) {
  const int agent_count = problem_.agent_count;
  compute_tails(window);
  PerAgent<int> last_nodes = entry_nodes_, next_nodes = first_nodes_;
  for (const Assignment passed : std::span(window.assignments).first(cut)) {
    advance_cut(passed, last_nodes);
    for (const int agent : AgentRange{passed.coalition})
      next_nodes[agent] = successors_[passed.task * agent_count + agent];
  }

  const double path_range = criteria.path_limit - criteria.path_floor;
  const auto compute_cost = [&](int agent, int next) {
    const double travel_time = problem_.get_travel_time(agent, last_nodes[agent], next);
    const double excess =
        std::max(0.0, heads_[last_nodes[agent]] + travel_time + tails_[next] - criteria.path_floor);
    return excess * excess + criteria.busy_weight * path_range * travel_time;
  };
  PerAgent<double> costs;
  for (int agent = 0; agent < agent_count; ++agent)
    costs[agent] = compute_cost(agent, next_nodes[agent]);
  PerAgent<std::uint8_t> owners = make_identity_permutation();
  for (int agent = 0; agent < agent_count; ++agent)
    for (const int other :
         AgentRange{problem_.equivalent_agents[agent] & (make_agent_mask(agent) - 1)}) {
      const double cost = compute_cost(agent, next_nodes[other]);
      const double other_cost = compute_cost(other, next_nodes[agent]);
      if (cost + other_cost >= costs[agent] + costs[other]) continue;
      costs[agent] = cost;
      costs[other] = other_cost;
      std::swap(next_nodes[agent], next_nodes[other]);
      std::swap(owners[agent], owners[other]);
      std::swap(window.suffix_owners[agent], window.suffix_owners[other]);
    }
  reassign_routes(std::span(window.assignments).subspan(cut), owners, agent_count);
}

}  // namespace simyard::scheduling
