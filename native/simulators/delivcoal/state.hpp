// The mutable state of delivcoal's agents and tasks.
#pragma once

#include <array>
#include <cstdint>

#include "simulators/delivcoal/config.hpp"

namespace simyard::delivcoal {

constexpr int kUnsetTick = -1;

// kOptional lets the agent decide whether to open. kTriggered is opened by the Trigger.
enum Gate : std::uint8_t { kClosed, kOptional, kTriggered, kMandatory };
enum Stage : std::uint8_t { kNotAppeared, kHidden, kKnown, kServed, kMissed };
enum EventFlags : std::uint8_t { kTaskFound = 1, kTaskFinished = 2, kAllEvents = 3 };

struct Agent {
  float speed, sensor, capacity;
  Point position, goal;
  float load, distance_traveled;
  int slot;  // kNoSlot after the action has ended.
  int last_open_tick, action_start_tick;
  int last_move_tick;
  Gate gate;
  Gate opened_gate;  // The gate's value in the last step if it was opened, or kClosed.
  std::uint8_t unobserved_events;  // The EventFlags raised since the agent was last active.
};

struct Task {
  int cell;
  float demand;
  int appear_tick, deadline;
  int found_tick, end_tick;  // Both are kUnsetTick until the event occurs.
  Stage stage;

  Point get_position() const { return get_cell_center(cell); }
  bool is_pending() const { return stage < kServed; }
};

using PayloadPerTask = std::array<float, kMaxTasks>;

}  // namespace simyard::delivcoal
