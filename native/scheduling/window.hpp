// A contiguous part of a plan, with the edits that the search applies to it.
//
// A cut is an index into the window. It splits each agent's route into a prefix and a suffix. The
// head of a node is the earliest time at which it can end, and its tail is the longest path from
// its start to the end of the schedule. An edit at a cut changes no head before the cut and no tail
// after it, so the longest path through the edit takes constant time per agent to evaluate.
#pragma once

#include "scheduling/problem.hpp"

namespace simyard::scheduling {

struct Window {
  Plan assignments;
  // After the window, agent i continues with the route that agent suffix_owners[i] has in the plan.
  PerAgent<std::uint8_t> suffix_owners;
};

struct Evaluation {
  double makespan;   // Of the whole plan.
  double busy_time;  // The sum over agents of the travel and work in the window.
};

// The cost of an insertion is max(longest path through the task, `path_floor`) plus `busy_weight`
// times the added busy time.
struct InsertionCriteria {
  double busy_weight, path_floor;
  double path_limit;  // An insertion with a longer path is not considered.
};

class WindowEditor {
 public:
  explicit WindowEditor(const Problem& problem);

  // Returns the assignments [begin, end) of `plan`. All other methods apply to edits of the window
  // that was extracted last.
  Window extract_window(const Plan& plan, int begin, int end);
  // Replaces the extracted range of `plan`, which must be unchanged, with the complete `window`.
  void splice_window(const Window& window, Plan& plan) const;

  void compute_heads(const Window& window);
  Evaluation compute_tails(const Window& window);
  // These require current heads and tails, respectively.
  double get_start_time(int task) const { return heads_[task] - problem_.durations[task]; }
  double get_head(int task) const { return heads_[task]; }
  double get_tail(int task) const { return tails_[task]; }

  // Inserts `task` at the cut and with the coalition of lowest cost. Returns false if none is
  // within the limit. Requires current tails.
  bool insert_task(Window& window, int task, const InsertionCriteria& criteria);

  // Exchanges the suffixes of equivalent agents at `cut` where that lowers a convex cost of the
  // paths above `criteria.path_floor`, plus the weighted travel time.
  void exchange_suffixes(Window& window, int cut, const InsertionCriteria& criteria);

 private:
  // Computes the head of the task, and makes it the last node of its members.
  void advance_cut(Assignment assignment, PerAgent<int>& last_nodes);

  const Problem& problem_;
  int begin_ = 0;
  PerAgent<int> entry_nodes_ = {}, exit_nodes_ = {};  // The nodes before and after the window.
  std::vector<double> heads_, tails_;                 // [nodes]; 0 for a home
  // These are computed with the tails.
  PerAgent<int> first_nodes_ = {};
  std::vector<int> successors_;  // [tasks, agents]
};

}  // namespace simyard::scheduling
