// Rendering for both modes. Drawing coordinates are in cells, and north is up.
#pragma once

#include <functional>

#include "core/entities.hpp"
#include "simulators/moba/state.hpp"

namespace simyard::moba {

constexpr Color kBlueColor = 0x3b82f6ff, kRedColor = 0xef4444ff, kNeutralColor = 0xd6b25eff;
constexpr Color kSideColors[] = {kBlueColor, kRedColor, kNeutralColor};
constexpr Color kEffectColors[kEffectCount] = {0xfde047ff, 0x67e8f9ff, 0xfb923cff, 0xe2e8f0ff,
                                               0xa3e635ff, 0xf472b6ff, 0x4ade80ff, 0xa5b4fcff};
constexpr Color kBackgroundColor = 0x0f172aff, kForegroundColor = 0xf8fafcff,
                kGoldColor = 0xfbbf24ff;
constexpr Color kHealthColor = 0x4ade80ff, kManaColor = 0x818cf8ff;
constexpr float kScoreboardHeight = 2.4f;  // In cells, above the map.
// The heroes are in the entity group of their side.
constexpr int kMinorUnitGroup = 2;
SIMYARD_EXPORT_COLOR(moba, kBlueColor);
SIMYARD_EXPORT_COLOR(moba, kRedColor);
SIMYARD_EXPORT_COLOR(moba, kHealthColor);
SIMYARD_EXPORT_COLOR(moba, kManaColor);

inline float to_cells(int points) { return static_cast<float>(points) / kPointsPerCell; }
inline Point to_drawing_point(Vec position) {
  return {to_cells(position.x), -to_cells(position.y)};
}

inline void draw_bar(Drawing& drawing, Point center, float width, float fraction, Color color) {
  drawing.add_progress_bar({center.x - width / 2, center.y - 0.12f}, {width, 0.24f}, fraction,
                           kBackgroundColor, color);
}

inline void draw_map(Drawing& drawing, const Map& map) {
  const Point corner = to_drawing_point({-map.half_size.x, map.half_size.y}),
              opposite{-corner.x, -corner.y};
  drawing.add_box({corner.x, corner.y - kScoreboardHeight}, opposite, kBackgroundColor);
  drawing.add_box(corner, opposite, 0x1f3d2bff);
  for (const int side : {0, 1}) {
    for (const auto& [center, radius] : map.plateaus) {
      drawing.add_disc(to_drawing_point(flip_for_side(center, side)), to_cells(radius), 0x35573dff);
    }
  }
  for (const int side : {0, 1}) {
    for (const Vec lane_corner : map.lane_corners) {
      drawing.add_line(to_drawing_point(flip_for_side(map.get_base_position(), side)),
                       to_drawing_point(flip_for_side(lane_corner, side)), 4, 0x57503dff);
    }
    for (const auto& [center, radius] : map.forests) {
      drawing.add_disc(to_drawing_point(flip_for_side(center, side)), to_cells(radius), 0x0d2116ff);
    }
    drawing.add_disc(to_drawing_point(flip_for_side(map.fountain, side)), 2,
                     with_alpha(kSideColors[side], 0x50));
  }
}

template <class Mode>
class Renderer {
 public:
  // `get_vision_radius` maps a unit's ID to cells. It is empty in a mode without fog of war.
  Renderer(const Game<Mode>& game, Drawing& drawing, std::function<int(int)> get_vision_radius = {})
      : game_(game), drawing_(drawing), get_vision_radius_(std::move(get_vision_radius)) {}

  void draw_frame() {
    for (const int side : {0, 1}) {
      for (const int id : game_.get_living(side) & Mode::kStructureMask) draw_structure(id);
      for (const int id : game_.get_team(side)) draw_cast(id);
    }
    for (const int side : {0, 1, kNeutralSide}) {
      for (const int id : game_.get_living(side)) {
        if (!game_.is_hero(id) && !game_.is_structure(id)) draw_minor_unit(id);
        draw_attack(id);
      }
    }
    for (const int side : {0, 1}) {
      for (const int id : game_.get_team(side)) draw_hero(id);
    }
    draw_scoreboard();
  }

 private:
  Color get_side_color(int id) const { return kSideColors[game_.get_side(id)]; }

  void draw_structure(int id) {
    const Point center = to_drawing_point(game_.get_position(id));
    const float half_width = game_.units[id].type == kBase ? 1.2f : 0.8f;
    drawing_.add_disc(center, to_cells(game_.get_stats(id).range),
                      with_alpha(get_side_color(id), 0x10));
    drawing_.add_square(center, half_width + 0.15f,
                        game_.glyph_timers[game_.get_side(id)] ? kGoldColor : kBackgroundColor);
    drawing_.add_square(center, half_width, get_side_color(id));
    draw_bar(drawing_, {center.x, center.y - half_width - 0.5f}, 3, game_.get_health_fraction(id),
             kHealthColor);
  }

  void draw_minor_unit(int id) {
    const Point center = to_drawing_point(game_.get_position(id));
    const int type = game_.units[id].type;
    if (type == kCourier)
      return drawing_.add_square(center, 0.25f, with_alpha(get_side_color(id), 0xc0));
    entities::add_entity(drawing_, entities::make_id(kMinorUnitGroup, id), type, center,
                         type == kBrute    ? 0.55f
                         : type == kRanged ? 0.28f
                                           : 0.38f,
                         get_side_color(id));
    if (game_.get_health_fraction(id) < 1) {
      draw_bar(drawing_, {center.x, center.y - 0.7f}, 0.9f, game_.get_health_fraction(id),
               kHealthColor);
    }
  }

  void draw_attack(int id) {
    const Unit& unit = game_.units[id];
    if (unit.animation != kAttacking || unit.target == kNoUnit) return;
    const bool is_major = game_.is_hero(id) || game_.is_structure(id);
    drawing_.add_line(to_drawing_point(game_.get_position(id)),
                      to_drawing_point(game_.get_position(unit.target)), is_major ? 0.14f : 0.05f,
                      with_alpha(is_major ? kForegroundColor : get_side_color(id), 0xb0));
  }

  // Draws the area of a cast: faint during the windup, and brighter in the step when it resolves.
  void draw_cast(int id) {
    const Hero& hero = game_.get_hero(id);
    if (!hero.cast_timer && !hero.cast_resolved) return;
    const Ability& ability = game_.get_hero_data(id).abilities[hero.cast_slot];
    const Color tint = ability.duration   ? kEffectColors[ability.effect]
                       : ability.friendly ? kHealthColor
                                          : kForegroundColor;
    const Color color = with_alpha(tint, hero.cast_resolved ? 0x70 : 0x24);
    const Vec aim{hero.aim_x, hero.aim_y};
    if (ability.cone_cosine == 0) {
      return drawing_.add_disc(to_drawing_point(aim), to_cells(ability.radius), color);
    }
    constexpr int kRaysPerSide = 3;
    const Vec forward = scale_to_length(aim, ability.range), from = game_.get_position(id);
    const float max_tangent =
        std::sqrt(1 - ability.cone_cosine * ability.cone_cosine) / ability.cone_cosine;
    for (int ray = -kRaysPerSide; ray <= kRaysPerSide; ++ray) {
      const float tangent = max_tangent * ray / kRaysPerSide;
      const Vec direction = forward + Vec{static_cast<int>(-forward.y * tangent),
                                          static_cast<int>(forward.x * tangent)};
      drawing_.add_line(to_drawing_point(from),
                        to_drawing_point(from + scale_to_length(direction, ability.range)), 0.3f,
                        color);
    }
  }

  void draw_hero(int id) {
    const Hero& hero = game_.get_hero(id);
    const Unit& unit = game_.units[id];
    const Point center = to_drawing_point(game_.get_position(id));
    if (!game_.is_alive(id))
      return drawing_.add_disc(center, 0.5f, with_alpha(get_side_color(id), 0x40));
    Color outline_color = kForegroundColor;
    for (int effect = kEffectCount - 1; effect >= 0; --effect) {
      if (hero.effects[effect]) outline_color = kEffectColors[effect];
    }
    if (hero.teleport_timer) {
      const Vec teleport_position = game_.get_position(
          game_.get_id(game_.get_side(id), Mode::kTeamSize + hero.teleport_destination));
      drawing_.add_line(center, to_drawing_point(teleport_position), 0.2f,
                        with_alpha(kManaColor, 0x90));
    }
    drawing_.add_disc(center, 1, outline_color);
    drawing_.add_line(center,
                      to_drawing_point(game_.get_position(id) +
                                       Vec{unit.facing_x * 3 / 2, unit.facing_y * 3 / 2}),
                      0.2f, outline_color);
    entities::add_entity(drawing_, entities::make_id(game_.get_side(id), game_.get_slot(id)),
                         unit.type, center, 0.75f, get_side_color(id));
    if (get_vision_radius_) {
      entities::add_attribute(drawing_, entities::kSightRange, get_vision_radius_(id));
    }
    const auto& stats = game_.get_stats(id);
    entities::add_attribute(drawing_, entities::kHealth, game_.health[id], unit.max_health);
    entities::add_attribute(drawing_, entities::kMana, hero.mana, stats.mana);
    draw_bar(drawing_, {center.x, center.y - 1.55f}, 2.2f, game_.get_health_fraction(id),
             kHealthColor);
    const float mana = std::min(1.0f, static_cast<float>(hero.mana) / stats.mana);
    draw_bar(drawing_, {center.x, center.y - 1.25f}, 2.2f, mana, kManaColor);
  }

  // Draws each side's fraction of the gold, one dot per kill, and the elapsed time.
  void draw_scoreboard() {
    const float half_width = to_cells(game_.data->map.half_size.x) - 1;
    const float top = -to_cells(game_.data->map.half_size.y) - kScoreboardHeight;
    drawing_.add_box({-half_width - 1, top}, {half_width + 1, top + kScoreboardHeight},
                     kBackgroundColor);
    float gold[2] = {1, 1};
    for (const int side : {0, 1}) {
      int kills = 0;
      for (const int id : game_.get_team(side)) gold[side] += game_.get_hero(id).gold;
      for (const int id : game_.get_team(1 - side)) kills += game_.get_hero(id).deaths;
      for (int kill = 0; kill < std::min(kills, 45); ++kill) {
        const float x = (half_width - 0.5f * kill) * (2 * side - 1);
        drawing_.add_disc({x, top + 1.4f}, 0.2f, kSideColors[side]);
      }
    }
    const float split_x = half_width * (gold[0] - gold[1]) / (gold[0] + gold[1]);
    drawing_.add_box({-half_width, top + 0.4f}, {split_x, top + 0.9f}, kSideColors[0]);
    drawing_.add_box({split_x, top + 0.4f}, {half_width, top + 0.9f}, kSideColors[1]);
    drawing_.add_box({-0.05f, top + 0.25f}, {0.05f, top + 1.05f}, kGoldColor);
    const float elapsed_fraction = static_cast<float>(game_.step_count) / game_.data->time_limit;
    drawing_.add_box({-half_width, top + 1.9f},
                     {half_width * (2 * elapsed_fraction - 1), top + 2.05f}, kForegroundColor);
  }

  const Game<Mode>& game_;
  Drawing& drawing_;
  std::function<int(int)> get_vision_radius_;
};

}  // namespace simyard::moba
