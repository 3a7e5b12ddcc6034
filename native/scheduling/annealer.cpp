#include "scheduling/annealer.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/errors.hpp"

namespace simyard::scheduling {
namespace {

// These were tuned on random instances. Temperatures, margins and penalties are in units of the
// time scale. Each iteration samples the kMax values uniformly, which diversifies its greedy
// choices.
constexpr double kInitialTemperature = 0.1;
constexpr double kFinalTemperature = 0.015;
// The objective is the makespan plus this weight times the mean agent's busy time. The second term
// gives the search a gradient where an edit misses the critical path.
constexpr double kBusyWeight = 0.7;
constexpr double kMaxPathMargin = 1.0;  // Between the makespan and `path_floor`.
constexpr double kMaxInsertionBusyWeight = 0.6;
constexpr double kMaxExchangeBusyWeight = 0.5;
constexpr double kExchangeProbability = 0.3;
constexpr int kMinRemoved = 2;
constexpr int kMaxRemoved = 10;
constexpr double kNearbyIntervalWeight = 0.2;
constexpr double kOtherRoutePenalty = 2;
// An iteration's cost depends on the window's size, and not on the instance's.
constexpr int kWindowSize = 64;
constexpr int kIterationsPerWindow = 32;

enum class Removal { kRandom, kNearby, kSimultaneous, kRouteStrings, kCount };

// Returns a lower bound on the work time that any coalition spends on `task`.
double compute_min_work(const Problem& problem, int task) {
  if (!problem.has_unit_skills) return problem.durations[task];
  int member_count = 0;
  for (const SkillAmount need : problem.needs[task]) member_count += need.amount;
  return problem.durations[task] * member_count;
}

}  // namespace

Annealer::Annealer(const Problem& problem, Plan initial_plan, std::uint64_t seed, int chain_index)
    : problem_(problem),
      editor_(problem),
      random_(Random(seed).derive_stream(chain_index)),
      plan_(std::move(initial_plan)),
      best_plan_(plan_),
      start_times_(problem.task_count) {
  if (!problem.is_feasible(plan_))
    throw_error<OptionError>("initial_plan must have each task once, and cover its needs");
  const Evaluation evaluation =
      editor_.compute_tails(editor_.extract_window(plan_, 0, problem.task_count));
  int visit_count = 0;
  for (const Assignment assignment : plan_) visit_count += std::popcount(assignment.coalition);
  best_makespan_ = evaluation.makespan;
  time_scale_ = evaluation.busy_time / visit_count;
  mean_pace_ =
      std::accumulate(problem.paces.begin(), problem.paces.end(), 0.0) / problem.agent_count;
}

void Annealer::run_iterations(int iteration_count, double progress) {
  const double temperature = time_scale_ * kInitialTemperature *
                             std::pow(kFinalTemperature / kInitialTemperature, progress);
  for (; iteration_count > 0; iteration_count -= kIterationsPerWindow)
    search_window(std::min(iteration_count, kIterationsPerWindow), temperature);
}

void Annealer::search_window(int iteration_count, double temperature) {
  const int task_count = problem_.task_count, size = std::min(kWindowSize, task_count);
  Window current = editor_.extract_window(plan_, 0, task_count);
  sort_assignments(current);
  if (size < task_count) {
    plan_ = current.assignments;
    // The center is uniform, so that the first and last tasks are not undersampled.
    const int center = random_.uniform_int(task_count);
    const int begin = std::clamp(center - size / 2, 0, task_count - size);
    current = editor_.extract_window(plan_, begin, begin + size);
  }

  Evaluation evaluation = editor_.compute_tails(current);
  for (int iteration = 0; iteration < iteration_count; ++iteration) {
    // Sampling the acceptance threshold first lets most iterations stop early.
    const double threshold =
        compute_objective(evaluation) - temperature * std::log(1 - random_.uniform());
    remove_tasks(current);
    if (!reinsert_tasks(evaluation.makespan, threshold)) continue;
    const Evaluation candidate_evaluation = editor_.compute_tails(candidate_);
    if (candidate_evaluation.makespan < best_makespan_) {
      best_makespan_ = candidate_evaluation.makespan;
      best_plan_ = plan_;
      editor_.splice_window(candidate_, best_plan_);
    }
    if (compute_objective(candidate_evaluation) > threshold) continue;
    std::swap(current, candidate_);
    evaluation = candidate_evaluation;
    sort_assignments(current);
  }
  editor_.splice_window(current, plan_);
}

void Annealer::sort_assignments(Window& window) {
  editor_.compute_heads(window);
  editor_.compute_tails(window);
  const double blend = random_.uniform();
  Plan& assignments = window.assignments;
  ranking_.clear();
  for (int index = 0; index < std::ssize(assignments); ++index) {
    const int task = assignments[index].task;
    start_times_[task] = editor_.get_start_time(task);
    // Heads never decrease along a route and tails never increase, even with rounding.
    ranking_.emplace_back(blend * editor_.get_head(task) - (1 - blend) * editor_.get_tail(task),
                          index);
  }
  std::ranges::sort(ranking_);
  const Plan unsorted = assignments;
  for (int index = 0; index < std::ssize(assignments); ++index)
    assignments[index] = unsorted[ranking_[index].second];
}

void Annealer::remove_tasks(const Window& current) {
  const Plan& assignments = current.assignments;
  const int size = assignments.size(), center_index = random_.uniform_int(size);
  const Assignment center = assignments[center_index];
  const auto removal = static_cast<Removal>(random_.uniform_int(static_cast<int>(Removal::kCount)));
  const auto compute_dissimilarity = [&](Assignment other) {
    const double interval = std::abs(start_times_[other.task] - start_times_[center.task]);
    switch (removal) {
      case Removal::kNearby:
        return problem_.get_distance(center.task, other.task) * mean_pace_ +
               kNearbyIntervalWeight * interval;
      case Removal::kSimultaneous: return interval;
      case Removal::kRouteStrings:
        return interval +
               (other.coalition & center.coalition ? 0 : kOtherRoutePenalty * time_scale_);
      default: return 1.0;
    }
  };
  ranking_.resize(size);
  for (int index = 0; index < size; ++index)
    ranking_[index] = {compute_dissimilarity(assignments[index]) * (0.5 + random_.uniform()),
                       index};
  const int removed_count =
      std::min<int>(size, kMinRemoved + random_.uniform_int(kMaxRemoved - kMinRemoved + 1));
  std::ranges::partial_sort(ranking_, ranking_.begin() + removed_count);
  ranking_.resize(removed_count);
  for (auto& [key, index] : ranking_) key = random_.uniform();  // The order of reinsertion.
  std::ranges::sort(ranking_);

  candidate_ = current;
  removed_.clear();
  removal_cut_ = center_index;
  for (const auto& [key, index] : ranking_) {
    removed_.push_back(assignments[index]);
    candidate_.assignments[index].coalition = 0;
    removal_cut_ -= index < center_index;
  }
  std::erase_if(candidate_.assignments, [](Assignment entry) { return !entry.coalition; });
}

bool Annealer::reinsert_tasks(double makespan, double threshold) {
  const auto sample_criteria = [&](double max_busy_weight) {
    return InsertionCriteria{
        .busy_weight = max_busy_weight * random_.uniform(),
        .path_floor = makespan - kMaxPathMargin * time_scale_ * random_.uniform(),
        .path_limit = makespan};
  };
  if (random_.uniform() < kExchangeProbability)
    editor_.exchange_suffixes(candidate_, removal_cut_, sample_criteria(kMaxExchangeBusyWeight));

  InsertionCriteria criteria = sample_criteria(kMaxInsertionBusyWeight);
  double removed_work = 0;
  for (const auto [task, coalition] : removed_) removed_work += compute_min_work(problem_, task);
  for (const auto [task, coalition] : removed_) {
    // An insertion never lowers the makespan or the busy time.
    const Evaluation evaluation = editor_.compute_tails(candidate_);
    criteria.path_limit = threshold - compute_objective({0, evaluation.busy_time + removed_work});
    if (evaluation.makespan > criteria.path_limit ||
        !editor_.insert_task(candidate_, task, criteria))
      return false;
    removed_work -= compute_min_work(problem_, task);
  }
  return true;
}

double Annealer::compute_objective(Evaluation evaluation) const {
  return evaluation.makespan + kBusyWeight * evaluation.busy_time / problem_.agent_count;
}

}  // namespace simyard::scheduling
