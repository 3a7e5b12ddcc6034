// The observation layout shared by capcoal and delivcoal, so that one network can read both.
#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "core/exports.hpp"
#include "core/spec.hpp"

namespace simyard::allocation {

// Indices of the observation fields that both simulators list first.
enum Observation { kEgo, kOthers, kTasks, kKinds, kAssigned, kState, kNumCommonObservations };

// The action type of a slot of the `task` head. kAbsent marks a hidden or finished task.
SIMYARD_EXPORT_ENUM(allocation, Kind, std::uint8_t, kAbsent, kTask, kExplore, kDepot, kIdle);

constexpr int kNoSlot = -1;

// A row of `tasks` starts with the Edge from the agent to the slot's position, followed by Physics.
SIMYARD_EXPORT_ROW(allocation, Edge, {
  float dx, dy;
  float travel;  // The travel time.
});

// The predicted effect of assigning the agent to the slot's task.
SIMYARD_EXPORT_ROW(allocation, Physics, {
  float wait;  // The time from the agent's arrival until a coalition could be complete.
  // In capcoal, the time until the agent could be home after the task. In delivcoal, the slack
  // between the agent's arrival and the deadline.
  float margin;
  float gives;  // The part of the task's unmet demand that the agent would supply.
  float lacks;  // The demand that would remain unmet.
});

enum Sharing : bool { kShared, kPerAgent };

// Creates an unbounded observation field.
inline Field make_field(std::string name, Type type, std::vector<int> shape, Sharing sharing) {
  return {.name = std::move(name), .type = type, .shape = std::move(shape), .per_agent = sharing};
}

// Creates a float32 field of shape [*`shape`, columns], where the columns are the members of
// `Columns`. All of these members must be floats.
template <class Columns>
Field make_table_field(std::string name, std::vector<int> shape, Sharing sharing) {
  shape.push_back(sizeof(Columns) / sizeof(float));
  return make_field(std::move(name), Type::kFloat32, std::move(shape), sharing);
}

inline Field make_kinds_field(int num_slots) {
  return {"kinds", Type::kUint8, {num_slots}, 0, kIdle, kShared};
}

inline Field make_assigned_field(int num_agents, int num_slots) {
  return {"assigned", Type::kInt32, {num_agents}, kNoSlot, num_slots - 1.0, kShared};
}

}  // namespace simyard::allocation
