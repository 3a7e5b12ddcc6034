// Renders a battle as shapes: terrain, units, health and shield bars, shots and healing.
#include <array>

#include "core/entities.hpp"
#include "simulators/battle/battle.hpp"

namespace simyard::battle {
namespace {

constexpr std::array<Color, Terrain::kCliff + 1> kLevelColors = {
    0x0b1120ff, 0, 0x263244ff, 0x334155ff, 0x42526bff, 0, 0x182030ff};
constexpr Color kAllyColor = 0x3b82f6ff, kEnemyColor = 0xef4444ff;
constexpr std::array<Color, 2> kSideColors = {kAllyColor, kEnemyColor};
constexpr std::array<Color, 2> kShotColors = {0xbfdbfeb0, 0xfecacab0};
constexpr Color kGaugeColor = 0x020617d0, kHealthColor = 0x4ade80ff, kShieldColor = 0xc4b5fdff;
constexpr Color kHealingColor = 0x4ade80b0, kBlastColor = 0xa3e63550, kCorpseAlpha = 0x28;
constexpr float kGaugeHeight = 0.12f, kGaugeGap = 0.04f, kShotWidth = 0.06f, kBeamWidth = 0.2f;
SIMYARD_EXPORT_COLOR(battle, kAllyColor);
SIMYARD_EXPORT_COLOR(battle, kEnemyColor);
SIMYARD_EXPORT_COLOR(battle, kHealthColor);
SIMYARD_EXPORT_COLOR(battle, kShieldColor);
SIMYARD_EXPORT_COLOR(battle, kHealingColor);

// The entity groups are the two sides, and then the same two in the enemies' view.
constexpr int kFirstEnemyViewGroup = 2;

Point to_image_point(const Config& config, Vec position) {
  return {position.x, config.terrain.get_height() - position.y};
}

void add_unit_attributes(Drawing& drawing, const Unit& unit, const UnitType& type) {
  using namespace entities;
  add_attribute(drawing, kSightRange, type.sight_range);
  add_attribute(drawing, kHealth, unit.health, type.health);
  if (type.shield > 0) add_attribute(drawing, kShield, unit.shield, type.shield);
  if (type.is_healer()) add_attribute(drawing, kEnergy, unit.energy, type.healer.max_energy);
}

}  // namespace

void Config::draw(Drawing& drawing) const {
  const float width = terrain.get_width(), height = terrain.get_height();
  drawing.add_box({0, 0}, {width, height}, kLevelColors[Terrain::kVoid]);
  for (int y = 0; y < terrain.get_height(); ++y) {
    // One box per run of equal levels.
    for (int start = 0, end = 0; start < terrain.get_width(); start = end) {
      const Terrain::Level level = terrain.get_level(start, y);
      while (end < terrain.get_width() && terrain.get_level(end, y) == level) ++end;
      if (level == Terrain::kVoid) continue;
      drawing.add_box({static_cast<float>(start), height - y - 1},
                      {static_cast<float>(end), height - y}, kLevelColors[level]);
    }
  }
}

void Battle::draw(Drawing& drawing) const {
  const Config& config = *config_;
  const auto for_each_unit = [&](auto visit) {
    for (int id = 0; id < config.count_units(); ++id) {
      const Unit& unit = state_.units[id];
      visit(unit, config.unit_types[unit.type_index], config.get_side(id),
            to_image_point(config, unit.position));
    }
  };
  for_each_unit([&](const Unit& unit, const UnitType& type, Side side, Point position) {
    if (!unit.is_alive()) {
      drawing.add_disc(position, type.radius, kSideColors[side] - 0xff + kCorpseAlpha);
    }
  });
  for_each_unit([&](const Unit& unit, const UnitType& type, Side side, Point position) {
    if (unit.attack.fire_time <= state_.now - config.loops_per_step) return;
    if (type.weapon.blast_radius > 0) {
      return drawing.add_disc(position, type.weapon.blast_radius, kBlastColor);
    }
    drawing.add_line(position, to_image_point(config, state_.units[unit.attack.victim].position),
                     type.is_healer() || type.weapon.beam_half_length > 0 ? kBeamWidth : kShotWidth,
                     type.is_healer() ? kHealingColor : kShotColors[side]);
  });
  std::array<int, kMaxUnits> enemy_view_ids;
  const bool has_enemy_agents = opponent_ == Controller::kAgent;
  for (const Side view_side : {kAllies, kEnemies}) {
    const int unit_count = has_enemy_agents ? config.count_units(get_opposite_side(view_side)) : 0;
    for (int index = 0; index < unit_count; ++index) {
      enemy_view_ids[get_view(kEnemies).get_unit_index(view_side, index)] =
          entities::make_id(kFirstEnemyViewGroup + view_side, index);
    }
  }
  for (const bool elevated : {false, true}) {
    for_each_unit([&](const Unit& unit, const UnitType& type, Side side, Point position) {
      if (!unit.is_alive() || type.is_in_air_layer() != elevated) return;
      const int id = static_cast<int>(&unit - state_.units.data());
      entities::add_entity(drawing, entities::make_id(side, id - config.get_side_begin(side)),
                           unit.type_index, position, type.radius,
                           with_alpha(kSideColors[side], elevated ? 0xc0 : 0xff));
      if (has_enemy_agents) entities::add_attribute(drawing, entities::kAlias, enemy_view_ids[id]);
      add_unit_attributes(drawing, unit, type);
    });
  }
  for_each_unit([&](const Unit& unit, const UnitType& type, Side, Point position) {
    if (!unit.is_alive()) return;
    Point corner = {position.x - type.radius, position.y - type.radius - kGaugeHeight - kGaugeGap};
    const Point size = {2 * type.radius, kGaugeHeight};
    drawing.add_progress_bar(corner, size, unit.health / type.health, kGaugeColor, kHealthColor);
    if (type.shield == 0) return;
    corner.y -= kGaugeHeight + kGaugeGap;
    drawing.add_progress_bar(corner, size, unit.shield / type.shield, kGaugeColor, kShieldColor);
  });
}

}  // namespace simyard::battle
