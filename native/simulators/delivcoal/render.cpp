#include "simulators/allocation/palette.hpp"
#include "simulators/delivcoal/tick.hpp"

namespace simyard::delivcoal {
namespace {

constexpr Color kSearchedColor = 0x1e3a5fff, kHiddenColor = 0x94a3b8ff;
constexpr Color kTriggeredColor = 0x22d3eeff, kVoluntaryColor = 0xe879f9ff;
constexpr float kAgentRadius = 0.016f, kRingRadius = 0.022f;
SIMYARD_EXPORT_COLOR(delivcoal, kSearchedColor);
SIMYARD_EXPORT_COLOR(delivcoal, kHiddenColor);
SIMYARD_EXPORT_COLOR(delivcoal, kTriggeredColor);
SIMYARD_EXPORT_COLOR(delivcoal, kVoluntaryColor);

// Draws one box for each horizontal run of cells in `cells`.
void draw_cells(Drawing& drawing, const CellSet& cells, Color color) {
  constexpr float kCellSize = 1.0f / kGridSize;
  for (int row = 0; row < kGridSize; ++row) {
    for (int begin = 0, end = 0; begin < kGridSize; begin = ++end) {
      while (end < kGridSize && cells.contains(row * kGridSize + end)) ++end;
      if (end == begin) continue;
      drawing.add_box({begin * kCellSize, row * kCellSize},
                      {end * kCellSize, (row + 1) * kCellSize}, color);
    }
  }
}

}  // namespace

void Config::draw(Drawing& drawing) const { draw_background(drawing); }

void Delivcoal::draw(Drawing& drawing) const {
  draw_elapsed_time(drawing, static_cast<float>(current_tick_) / config_->get_horizon());
  draw_cells(drawing, searched_cells_, kSearchedColor);
  for (const Agent& agent : agents_) {
    if (!is_out_of_energy(agent)) {
      drawing.add_disc(agent.position, agent.sensor, with_alpha(kAgentColor, 0x14));
    }
  }
  drawing.add_square(depot_, 0.02f, kDepotColor);

  constexpr Color kStageColors[] = {0, with_alpha(kHiddenColor, 0x60), kOpenTaskColor,
                                    with_alpha(kCompletedColor, 0x70),
                                    with_alpha(kWaitingColor, 0xb0)};
  for (const Task& task : tasks_) {
    if (task.stage == kNotAppeared) continue;
    const float radius = 0.02f * std::sqrt(task.demand / config_->demand.high) + kLineWidth;
    draw_entity(drawing, kTaskGroup, static_cast<int>(&task - tasks_.data()), task.get_position(),
                radius, kStageColors[task.stage]);
    entities::add_attribute(drawing, entities::kDemand, task.demand);
    if (!task.is_pending()) continue;
    const float time_left_fraction =
        static_cast<float>(task.deadline - current_tick_) / config_->deadline.high;
    draw_progress_bar(drawing, task.get_position(), -radius - 3 * kLineWidth, time_left_fraction,
                      kStageColors[task.stage]);
  }

  // A ring marks a gate opening: a triggered or mandatory one in this step, or a voluntary one in
  // the previous step.
  for (const Agent& agent : agents_) {
    const bool is_delivering = config_->is_delivery_slot(agent.slot);
    if (agent.slot != kNoSlot) {
      drawing.add_line(agent.position, agent.goal,
                       is_delivering ? 1.5f * kLineWidth : kLineWidth / 2,
                       is_delivering ? kOpenTaskColor : with_alpha(kAgentColor, 0xa0));
    }
    if (agent.opened_gate == kOptional) {
      drawing.add_disc(agent.position, 1.3f * kRingRadius, kVoluntaryColor);
    }
    if (agent.gate == kTriggered) drawing.add_disc(agent.position, kRingRadius, kTriggeredColor);
    if (agent.gate == kMandatory) drawing.add_disc(agent.position, kRingRadius, kActiveAgentColor);
    draw_entity(drawing, kAgentGroup, static_cast<int>(&agent - agents_.data()), agent.position,
                kAgentRadius, is_out_of_energy(agent) ? kFrameColor : kAgentColor);
    entities::add_attribute(drawing, entities::kSightRange, agent.sensor);
    entities::add_attribute(drawing, entities::kLoad, agent.load, agent.capacity);
    draw_progress_bar(drawing, agent.position, kRingRadius + kLineWidth,
                      agent.load / agent.capacity, kCompletedColor);
  }
}

}  // namespace simyard::delivcoal
