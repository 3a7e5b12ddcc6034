// The columns of capcoal's observations. Times are relative to the current time, in units of
// Config::time_unit. Skill amounts are weighted sums in which the average agent has 1, so that the
// columns do not depend on the number of skills.
#pragma once

#include "simulators/allocation/tables.hpp"

namespace simyard::capcoal {

using namespace allocation;

enum ExtraObservation { kSkills = kNumCommonObservations, kLacking, kStarts, kCrews, kReturns };

SIMYARD_EXPORT_ROW(capcoal, EgoRow, {
  float worth;      // The weighted sum of the agent's skills.
  float work_left;  // The work of the open tasks, per agent.
  float x, y;       // The position at which the agent will next be free.
  float pace;       // Time per unit of distance.
  // The time until it is free or, if gathering or retired, until it arrives.
  float free_in;
  float gathering;  // 1 if the agent's task is still open.
  float retired;    // 1 if the agent has left for home.
  float trip_home;  // The travel time from (x, y) to its home.
  // Active agent only: the skills of the free agents at its position.
  float companions;
  float tasks_left;  // The number of open tasks, per agent.
  float stuck;       // The fraction of the agents that are gathering.
});

// One agent, relative to the active agent. The active agent's own row is zero.
SIMYARD_EXPORT_ROW(capcoal, OtherRow, {
  float present;
  float dx, dy, distance;
  float free_in, gathering, retired, worth;
});

// One slot, relative to the active agent. The last row is that agent's home. The row of a scheduled
// task is zero.
SIMYARD_EXPORT_ROW(capcoal, TaskRow, {
  allocation::Edge edge;
  allocation::Physics physics;
  float duration;
  float need;       // The total need.
  float gathered;   // The part of `need` that the members cover.
  float shortfall;  // The unmet need if the active agent and its companions joined.
  // The active agent's arrival relative to the earliest coalition without it.
  float lateness;
  float waited;     // How long the first member will have waited at that arrival.
  float trip_home;  // The active agent's travel time from the task to its home.
  float crowding;   // The number of nearby open tasks, weighted by proximity.
  float is_home;
});

SIMYARD_EXPORT_ROW(capcoal, StateRow, {
  float time;                              // The elapsed fraction of the time limit.
  float work_left, need_left, tasks_left;  // Totals over the open tasks, per agent.
  float busy;                              // The mean of `free_in` over the agents.
  float stuck, retired;                    // Fractions of the agents.
  float gathered;                          // The covered need of the open tasks, per agent.
  float last_home;  // The latest return time if every agent went home once free.
  float mean_home;
  float longest_errand;  // The maximum of `duration` + `trip_home` over the open tasks.
  float spread;          // The need-weighted sum of `trip_home` over the open tasks, per agent.
});

}  // namespace simyard::capcoal
