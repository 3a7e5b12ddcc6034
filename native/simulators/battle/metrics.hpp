// Team behavior metrics of the allies. docs/reference/metrics.md defines each metric.
#pragma once

#include <vector>

#include "simulators/battle/step_delta.hpp"

namespace simyard::battle {

// Adds one step to `state.counters`. It changes nothing that the simulation depends on.
void record_behavior(const StepDelta& delta, State& state);

// Returns one field per behavior metric.
std::vector<Field> get_behavior_metric_fields(const Config& config);
// Writes the metrics to `row`, starting at `first_field`. A ratio with a zero denominator is NaN.
void write_behavior_metrics(const Config& config, const MetricCounters& counters, Row row,
                            std::size_t first_field);

}  // namespace simyard::battle
