// Marks the units of a frame, so that a replay can number, select and follow them. Each record has
// the layout of a Shape. simyard/rendering.py reads them, and a simulator's Scene names them.
#pragma once

#include "core/exports.hpp"
#include "core/render.hpp"

// Exports the color `name` as 0xRRGGBB, for a legend.
#define SIMYARD_EXPORT_COLOR(scope, name) \
  SIMYARD_ADD_EXPORT(constants, scope, name, static_cast<int>(name >> 8))

namespace simyard::entities {

constexpr auto kEntityKind = static_cast<Shape::Kind>(4);
constexpr auto kAttributeKind = static_cast<Shape::Kind>(5);
constexpr int kGroupSize = 1 << 16;
SIMYARD_EXPORT_CONSTANT(entities, kGroupSize);

// kAlias is a second ID of the entity, for a team that numbers the units in another order.
SIMYARD_EXPORT_ENUM(entities, Attribute, std::uint32_t, kAlias, kSightRange, kHealth, kShield,
                    kEnergy, kMana, kLoad, kDemand);

constexpr int make_id(int group, int index) { return group * kGroupSize + index; }

// Adds a body of `color`, which has the outline of the Scene's entity type `type_index`.
inline void add_entity(Drawing& drawing, int id, int type_index, Point center, float radius,
                       Color color) {
  const Point identity = {static_cast<float>(id), static_cast<float>(type_index)};
  drawing.shapes.push_back({kEntityKind, color, center, identity, radius});
}

// Adds an invisible attribute to the last entity. A `maximum` of 0 means that it has none.
inline void add_attribute(Drawing& drawing, Attribute attribute, float value, float maximum = 0) {
  drawing.shapes.push_back({kAttributeKind, attribute, {value, maximum}, {}, 0});
}

}  // namespace simyard::entities
