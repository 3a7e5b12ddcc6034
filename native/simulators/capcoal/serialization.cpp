#include "simulators/allocation/serialization.hpp"

#include "simulators/capcoal/capcoal.hpp"

namespace simyard::capcoal {
namespace {

// These bounds exceed every value that the options allow, and are small enough that no sum or
// product of them overflows.
constexpr float kMaxTimeOrDistance = 1e12f, kMaxSkillAmount = 1e5f;

void serialize_amounts(auto& archive, auto& amounts, int num_skills) {
  for (int skill = 0; skill < num_skills; ++skill) {
    archive(amounts[skill], 0, kMaxSkillAmount, "an amount of a skill");
    Reader::require(amounts[skill] == static_cast<int>(amounts[skill]), "an amount of a skill");
  }
}

}  // namespace

// Saves or loads every snapshot field, with its valid range. `Self` is const when saving.
template <class Self>
void Capcoal::serialize_fields(Self& self, auto archive) {
  const Config& config = *self.config_;
  archive.size(config.num_agents, "agents");
  archive.size(config.num_tasks, "tasks");
  archive.size(config.num_skills, "skills");
  serialize_unsigned(archive, self.next_instance_index_);
  archive(self.time_, 0, config.time_limit, "the time");
  archive(self.active_agent_, 0, config.num_agents - 1, "the agent that is to choose");
  archive(self.total_distance_, 0, kMaxTimeOrDistance, "the distance travelled");
  archive(self.total_wait_time_, 0, kMaxTimeOrDistance, "the time waited");
  serialize_unsigned(archive, self.give_up_count_);
  for (auto& agent_config : self.instance_.agents) {
    serialize_point(archive, agent_config.home, "an agent's home");
    archive(agent_config.pace, 0, kMaxTimeOrDistance, "an agent's speed");
    serialize_amounts(archive, agent_config.skills, config.num_skills);
  }
  for (auto& task_config : self.instance_.tasks) {
    serialize_point(archive, task_config.position, "a task's position");
    archive(task_config.duration, 0, kMaxTimeOrDistance, "a task's duration");
    serialize_amounts(archive, task_config.needs, config.num_skills);
  }
  for (auto& agent : self.agents_) {
    archive(agent.slot, kNoSlot, config.num_tasks, "an agent's task");
    serialize_point(archive, agent.origin, "an agent's trip");
    serialize_point(archive, agent.position, "an agent's trip");
    archive(agent.departure_time, 0, self.time_, "a time of departure");
    archive(agent.arrival_time, agent.departure_time, kMaxTimeOrDistance, "a time of arrival");
    archive(agent.free_time, agent.arrival_time, kMaxTimeOrDistance, "the end of an agent's task");
  }
  for (auto& task : self.tasks_) {
    archive(task.members, 0, ~AgentMask{0} >> (kMaxAgents - config.num_agents), "a task's members");
    archive(task.start_time, kUnscheduled, kMaxTimeOrDistance, "a task's start");
  }
}

void Capcoal::save(Writer& writer) const { serialize_fields(*this, Saver{writer}); }

void Capcoal::load(Reader& reader) {
  serialize_fields(*this, Loader{reader});
  Reader::require(agents_[active_agent_].slot == kNoSlot, "the agent that is to choose");
  for (int index = 0; index < config_->num_tasks; ++index) {
    AgentMask assigned_agents = 0;
    for (int agent = 0; agent < config_->num_agents; ++agent) {
      assigned_agents |= AgentMask{agents_[agent].slot == index} << agent;
    }
    const Task& task = tasks_[index];
    Reader::require(task.is_open() ? task.members == assigned_agents : task.start_time >= 0,
                    "a task's members");
  }
  compute_derived_state();
}

}  // namespace simyard::capcoal
