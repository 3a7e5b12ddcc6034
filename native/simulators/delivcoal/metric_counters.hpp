// The counters that delivcoal accumulates during an episode, and the metrics derived from them.
#pragma once

#include <array>

namespace simyard::delivcoal {

// The names of the metrics after `success`, in the order that Delivcoal::write_episode_metrics
// writes them.
inline constexpr std::array kMetricNames = {
    "makespan",        "discovery",         "completion",  "completion_time", "completion_time_p90",
    "response_time",   "response_time_p90", "distance",    "shortage",        "surplus",
    "harmful_idle",    "useful_idle",       "change_rate", "open_rate",       "mandatory_open_rate",
    "ruled_open_rate", "learned_open_rate", "event_rate",  "event_open_rate"};

enum Counter {
  kShortage,  // This and kSurplus are in payload-ticks.
  kSurplus,
  kHarmfulIdle,  // This and kUsefulIdle are in agent-ticks.
  kUsefulIdle,
  kDecisions,
  kActionChanges,  // Decisions that left an unfinished action.
  kOpportunities,
  kMandatoryOpenings,
  kRuledOpenings,
  kLearnedOpenings,
  kEventOpportunities,  // Opportunities at an event, excluding mandatory openings.
  kEventOpenings,
  kNumCounters
};

// A float represents integers exactly up to 2^24. The limits on agents and ticks keep the counts
// below that.
using MetricCounters = std::array<float, kNumCounters>;

}  // namespace simyard::delivcoal
