// The columns of delivcoal's observations, in the units below. Times are relative to the current
// tick.
#pragma once

#include "simulators/allocation/tables.hpp"

namespace simyard::delivcoal {

using namespace allocation;

constexpr float kTimeUnit = 25;  // In ticks.
constexpr float kLoadUnit = 5;
constexpr float kAreaUnit = 0.125f;  // As a fraction of the map's area.
SIMYARD_EXPORT_CONSTANT(delivcoal, kTimeUnit);
SIMYARD_EXPORT_CONSTANT(delivcoal, kLoadUnit);

// The optional observations that are enabled have consecutive indices from kFirstOptional.
enum ExtraObservation { kDeliveries = kNumCommonObservations, kFirstOptional };

// A one-hot encoding of an action's type. All zero if the agent's action has ended.
SIMYARD_EXPORT_ROW(delivcoal, Activity, { float delivering, exploring, resupplying, idling; });

SIMYARD_EXPORT_ROW(delivcoal, EgoRow, {
  float load;
  float team_lacks;  // The known tasks' demand minus the team's load, per agent.
  float x, y;
  float capacity, speed, sensor;
  float depot_dx, depot_dy;
  float energy;  // The remaining fraction of the energy budget.
  float time;    // The elapsed fraction of the horizon.
  // Task counts per agent. Tasks of a future wave count as hidden.
  float hidden, known;
  Activity activity;
  float eta;  // The travel time to the current action's destination.
});

// One agent, relative to an observing agent. The rows of the observer itself and of agents without
// energy are zero.
SIMYARD_EXPORT_ROW(delivcoal, OtherRow, {
  float present;
  float dx, dy, distance;
  float load, capacity, speed;
  float goal_dx, goal_dy, eta;
  Activity activity;
});

// One slot, relative to an observing agent. The rows of hidden and finished tasks are zero.
SIMYARD_EXPORT_ROW(delivcoal, TaskRow, {
  allocation::Edge edge;
  allocation::Physics physics;
  Activity activity;  // The action type of the slot.
  float current;      // 1 for the agent's current slot.
  // Columns of delivery slots.
  float demand;
  float pledged;  // The payload that the other members have committed.
  float nearer;   // The load of the other agents that could arrive no later.
  float time_left;
  float from_depot;  // The distance from the depot.
  // Columns of exploration slots. All but the first two require the `coverage` option.
  float length;
  // The cosine between the sector and an agent-specific direction, which breaks symmetry.
  float bearing;
  float new_area;
  float unclaimed;   // The part of `new_area` that no other explorer is about to sense.
  float beyond;      // The unsearched, unclaimed area in the sector's direction.
  float unsearched;  // The unsearched fraction of the map.
});

SIMYARD_EXPORT_ROW(delivcoal, ReconfigurationRow, {
  // Events since the agent was last active or, with a gate head or a soft gate, in the last tick.
  float task_found, task_finished;
  float still_valid;  // 1 if the agent's action is in progress.
  float since_choice;
  float progress;  // The elapsed fraction of the horizon.
  // In [0, 1]. At least 0.5 when the `urgency` mode would open the gate.
  float urgency;
});

// StateRow and DeliveryRow reveal hidden tasks. They are privileged inputs for a centralized
// critic, and an actor must not read them.
SIMYARD_EXPORT_ROW(delivcoal, StateRow, {
  float time;
  float hidden, known, served;   // Fractions of all tasks.
  float failed;                  // 1 after any deadline has been missed.
  float demand, load, capacity;  // Per agent. `demand` covers all pending tasks.
  float haulage;                 // The team's sum of capacity times speed, per agent.
  float unsearched;
  float least_time_left;
});

// The rows of served and missed tasks are zero.
SIMYARD_EXPORT_ROW(delivcoal, DeliveryRow, {
  float hidden, known;
  float depot_dx, depot_dy, from_depot;
  float demand, pledged, time_left;
});

}  // namespace simyard::delivcoal
