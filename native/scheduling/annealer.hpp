// One chain of a large neighborhood search with simulated annealing. An iteration removes a few
// related tasks and reinserts them greedily.
#pragma once

#include <utility>

#include "core/random.hpp"
#include "scheduling/window.hpp"

namespace simyard::scheduling {

class Annealer {
 public:
  // `problem` must outlive the annealer. Throws OptionError if `initial_plan` is infeasible.
  Annealer(const Problem& problem, Plan initial_plan, std::uint64_t seed, int chain_index);

  // Runs `iteration_count` iterations at the temperature for `progress`, which is from 0 to 1.
  void run_iterations(int iteration_count, double progress);

  // The best plan is never worse than the initial one.
  const Plan& get_best_plan() const { return best_plan_; }
  double get_best_makespan() const { return best_makespan_; }

 private:
  void search_window(int iteration_count, double temperature);
  // Sorts by a random blend of the earliest and the latest start times, which keeps every route.
  void sort_assignments(Window& window);
  // Sets `candidate_` to `current` without `removed_`, which it lists in the order of reinsertion.
  void remove_tasks(const Window& current);
  // Returns false as soon as the objective cannot end below `threshold`.
  bool reinsert_tasks(double makespan, double threshold);
  double compute_objective(Evaluation evaluation) const;

  const Problem& problem_;
  WindowEditor editor_;
  Random random_;
  Plan plan_, best_plan_;
  double best_makespan_;
  double time_scale_;  // The initial plan's mean travel and work time per visit of an agent.
  double mean_pace_;
  std::vector<double> start_times_;  // [tasks], in the current window
  // Buffers that iterations reuse.
  Window candidate_;
  std::vector<std::pair<double, int>> ranking_;  // A sort key and an index into the window.
  Plan removed_;
  int removal_cut_ = 0;
};

}  // namespace simyard::scheduling
