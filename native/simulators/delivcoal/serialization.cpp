#include "simulators/allocation/serialization.hpp"

#include "simulators/delivcoal/delivcoal.hpp"

namespace simyard::delivcoal {

// Saves or loads every snapshot field, with its valid range. `Self` is const when saving.
template <class Self>
void Delivcoal::serialize_fields(Self& self, auto archive) {
  constexpr float kMinSpeed = 1e-3f, kMaxValue = 1e12f;
  const Config& config = *self.config_;
  archive.size(config.num_agents, "agents");
  archive.size(config.num_tasks, "tasks");
  archive(self.current_tick_, 0, config.get_horizon() - 1, "the time");
  archive(self.events_, 0, kAllEvents, "the event flags");
  serialize_point(archive, self.depot_, "the depot");
  for (auto& word : self.searched_cells_.words) serialize_unsigned(archive, word);
  for (auto& counter : self.counters_) archive(counter, 0, kMaxValue, "a count");
  for (auto& agent : self.agents_) {
    archive(agent.speed, kMinSpeed, 1, "an agent's speed");
    archive(agent.sensor, 0, kMaxSensorRadius, "an agent's sensor");
    archive(agent.capacity, 1, kMaxValue, "an agent's capacity");
    serialize_point(archive, agent.position, "an agent's position");
    serialize_point(archive, agent.goal, "an agent's goal");
    archive(agent.load, 0, agent.capacity, "an agent's load");
    archive(agent.distance_traveled, 0, kMaxValue, "the distance travelled");
    archive(agent.slot, kNoSlot, config.get_slot_count() - 1, "an agent's action");
    for (auto* tick : {&agent.last_open_tick, &agent.action_start_tick, &agent.last_move_tick}) {
      archive(*tick, 0, self.current_tick_, "an agent's history");
    }
    for (auto* gate : {&agent.gate, &agent.opened_gate}) {
      archive(*gate, kClosed, kMandatory, "a gate");
    }
    archive(agent.unobserved_events, 0, kAllEvents, "an agent's event flags");
  }
  for (auto& task : self.tasks_) {
    archive(task.cell, 0, kNumCells - 1, "a task's position");
    archive(task.demand, 1, kMaxValue, "a task's demand");
    archive(task.appear_tick, 0, config.get_horizon(), "a task's appearance");
    archive(task.deadline, task.appear_tick, config.get_horizon(), "a task's deadline");
    for (auto* tick : {&task.found_tick, &task.end_tick}) {
      archive(*tick, kUnsetTick, self.current_tick_, "a task's history");
    }
    archive(task.stage, kNotAppeared, kMissed, "a task's stage");
  }
}

void Delivcoal::save(Writer& writer) const { serialize_fields(*this, Saver{writer}); }

void Delivcoal::load(Reader& reader) {
  serialize_fields(*this, Loader{reader});
  for (const Task& task : tasks_) {
    Reader::require(!task.is_pending() || task.deadline > current_tick_, "a task's deadline");
  }
  for (const Agent& agent : agents_) {
    const bool may_be_unassigned = is_out_of_energy(agent) || agent.gate == kMandatory;
    Reader::require(agent.slot != kNoSlot || may_be_unassigned, "an agent's gate");
    Reader::require(!is_out_of_energy(agent) || agent.gate == kClosed, "an agent's energy");
    Reader::require(!config_->is_delivery_slot(agent.slot) || tasks_[agent.slot].stage == kKnown,
                    "an agent's task");
  }
}

}  // namespace simyard::delivcoal
