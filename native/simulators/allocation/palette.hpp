// Colors and drawing primitives shared by the capcoal and delivcoal renderers.
#pragma once

#include "core/entities.hpp"

namespace simyard::allocation {

constexpr Color kFrameColor = 0x334155ff, kBackgroundColor = 0x0f172aff, kDepotColor = 0xe2e8f0ff;
constexpr Color kOpenTaskColor = 0xfbbf24ff, kCompletedColor = 0x34d399ff, kAgentColor = 0x60a5faff;
constexpr Color kWaitingColor = 0xf87171ff, kActiveAgentColor = 0xffffffff;
constexpr float kBorderWidth = 0.05f, kLineWidth = 0.004f;
SIMYARD_EXPORT_COLOR(allocation, kDepotColor);
SIMYARD_EXPORT_COLOR(allocation, kOpenTaskColor);
SIMYARD_EXPORT_COLOR(allocation, kCompletedColor);
SIMYARD_EXPORT_COLOR(allocation, kAgentColor);
SIMYARD_EXPORT_COLOR(allocation, kWaitingColor);
SIMYARD_EXPORT_COLOR(allocation, kActiveAgentColor);

// An entity's group, which is also its type. simyard/simulators/allocation_scene.py names them.
enum EntityGroup { kAgentGroup, kTaskGroup };

inline void draw_entity(Drawing& drawing, EntityGroup group, int index, Point center, float radius,
                        Color color) {
  entities::add_entity(drawing, entities::make_id(group, index), group, center, radius, color);
}

// Draws the unit square and its frame.
inline void draw_background(Drawing& drawing) {
  drawing.add_box({-kBorderWidth, -kBorderWidth}, {1 + kBorderWidth, 1 + kBorderWidth},
                  kFrameColor);
  drawing.add_box({0, 0}, {1, 1}, kBackgroundColor);
}

// Draws a progress bar `y_offset` below `center`, filled to `fraction`.
inline void draw_progress_bar(Drawing& drawing, Point center, float y_offset, float fraction,
                              Color color) {
  constexpr float kWidth = 0.05f, kHeight = 0.006f;
  drawing.add_progress_bar({center.x - kWidth / 2, center.y + y_offset}, {kWidth, kHeight},
                           fraction, kFrameColor, color);
}

// Draws the elapsed `fraction` of the time limit as a bar along the bottom of the frame.
inline void draw_elapsed_time(Drawing& drawing, float fraction) {
  drawing.add_box({0, 1 + 0.4f * kBorderWidth}, {fraction, 1 + 0.6f * kBorderWidth}, kDepotColor);
}

}  // namespace simyard::allocation
