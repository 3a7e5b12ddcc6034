#include <algorithm>
#include <numeric>

#include "simulators/delivcoal/tick.hpp"

namespace simyard::delivcoal {
namespace {

// Returns `numerator` / `denominator`, or 0 if `denominator` is not positive.
float divide_or_zero(float numerator, float denominator) {
  return denominator > 0 ? numerator / denominator : 0;
}

class DurationStatistics {
 public:
  void add(int ticks) { ticks_[count_++] = ticks; }
  int get_count() const { return count_; }
  float compute_mean() const {
    return divide_or_zero(std::reduce(ticks_.begin(), ticks_.begin() + count_), count_);
  }

  // Returns the 90th percentile by the nearest-rank method, or 0 if there are no samples.
  float compute_p90() {
    if (count_ == 0) return 0;
    const auto percentile = ticks_.begin() + (9 * count_ + 9) / 10 - 1;
    std::nth_element(ticks_.begin(), percentile, ticks_.begin() + count_);
    return *percentile;
  }

 private:
  std::array<int, kMaxTasks> ticks_;
  int count_ = 0;
};

}  // namespace

// An unserved task is counted as ending at its deadline, so that abandoning a task never improves a
// time metric.
void Delivcoal::write_episode_metrics(Row row) const {
  DurationStatistics completion_times, response_times;
  for (const Task& task : tasks_) {
    const int end_tick = task.stage == kServed ? task.end_tick : task.deadline;
    completion_times.add(end_tick - task.appear_tick);
    if (task.found_tick != kUnsetTick) response_times.add(end_tick - task.found_tick);
  }
  float total_distance = 0;
  for (const Agent& agent : agents_) total_distance += agent.distance_traveled;
  const bool success = count_tasks(kServed) == config_->num_tasks;
  const auto divide_by_opportunities = [&](float count) {
    return divide_or_zero(count, counters_[kOpportunities]);
  };
  const float agent_ticks = config_->num_agents * current_tick_;

  const std::array<float, kMetricNames.size()> values = {
      static_cast<float>(success ? current_tick_ : config_->get_horizon()),
      divide_or_zero(response_times.get_count(), config_->num_tasks),
      divide_or_zero(count_tasks(kServed), config_->num_tasks),
      completion_times.compute_mean(),
      completion_times.compute_p90(),
      response_times.compute_mean(),
      response_times.compute_p90(),
      total_distance / config_->num_agents,
      divide_or_zero(counters_[kShortage], current_tick_),
      divide_or_zero(counters_[kSurplus], current_tick_),
      divide_or_zero(counters_[kHarmfulIdle], agent_ticks),
      divide_or_zero(counters_[kUsefulIdle], agent_ticks),
      divide_or_zero(counters_[kActionChanges], counters_[kDecisions]),
      divide_by_opportunities(counters_[kMandatoryOpenings] + counters_[kRuledOpenings] +
                              counters_[kLearnedOpenings]),
      divide_by_opportunities(counters_[kMandatoryOpenings]),
      divide_by_opportunities(counters_[kRuledOpenings]),
      divide_by_opportunities(counters_[kLearnedOpenings]),
      divide_by_opportunities(counters_[kEventOpportunities]),
      divide_or_zero(counters_[kEventOpenings], counters_[kEventOpportunities])};
  *row.get_field<bool>(0) = success;
  for (std::size_t index = 0; index < values.size(); ++index) {
    *row.get_field<float>(1 + index) = values[index];
  }
}

}  // namespace simyard::delivcoal
