#include "simulators/allocation/palette.hpp"
#include "simulators/capcoal/capcoal.hpp"

namespace simyard::capcoal {
namespace {

constexpr float kAgentRadius = 0.013f, kTaskRadius = 0.011f;

// Offsets `position` on a small grid by the index `agent`, so that co-located agents stay visible.
Point offset_position(Point position, int agent) {
  constexpr int kGridSize = 5;
  constexpr float kGridSpacing = 0.012f;
  return {position.x + kGridSpacing * (agent % kGridSize - kGridSize / 2),
          position.y + kGridSpacing * (agent / kGridSize % kGridSize - kGridSize / 2)};
}

}  // namespace

void Config::draw(Drawing& drawing) const { draw_background(drawing); }

void Capcoal::draw(Drawing& drawing) const {
  draw_elapsed_time(drawing, time_ / config_->time_limit);
  for (const AgentConfig& agent : instance_.agents) {
    drawing.add_square(agent.home, 0.022f, kDepotColor);
  }
  for (int index = 0; index < config_->num_tasks; ++index) {
    const Task& task = tasks_[index];
    const TaskConfig& task_config = instance_.tasks[index];
    const float radius = kTaskRadius * std::sqrt(std::min(task.weighted_need, 9.0f));
    const float work_time = task.is_open() ? -1 : time_ - task.start_time;
    if (work_time >= task_config.duration) {
      drawing.add_disc(task_config.position, radius, with_alpha(kCompletedColor, 0x30));
    } else if (work_time >= 0) {
      draw_entity(drawing, kTaskGroup, index, task_config.position, radius, kCompletedColor);
      draw_progress_bar(drawing, task_config.position, radius + kLineWidth,
                        work_time / task_config.duration, kCompletedColor);
    } else {
      draw_entity(drawing, kTaskGroup, index, task_config.position, radius,
                  with_alpha(kOpenTaskColor, task.members ? 0xff : 0x80));
    }
  }
  for (int index = 0; index < config_->num_agents; ++index) {
    const Agent& agent = agents_[index];
    const bool moving = time_ < agent.arrival_time;
    const float trip_fraction =
        moving ? (time_ - agent.departure_time) / (agent.arrival_time - agent.departure_time) : 1;
    const Point draw_position =
        offset_position(interpolate_point(agent.origin, agent.position, trip_fraction), index);
    const Color color = is_gathering(agent) ? kWaitingColor : kAgentColor;
    if (moving) {
      drawing.add_line(draw_position, agent.position, kLineWidth,
                       with_alpha(color, is_retired(agent) ? 0x30 : 0x90));
    }
    if (index == active_agent_)
      drawing.add_disc(draw_position, 1.4f * kAgentRadius, kActiveAgentColor);
    draw_entity(drawing, kAgentGroup, index, draw_position, kAgentRadius, color);
  }
}

}  // namespace simyard::capcoal
