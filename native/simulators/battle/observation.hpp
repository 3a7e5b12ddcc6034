// Writes SMAC's observations, global state and action masks. See docs/reference/battle-rules.md.
#pragma once

#include <algorithm>
#include <cstring>

#include "simulators/battle/config.hpp"
#include "simulators/battle/simd.hpp"
#include "simulators/battle/step_delta.hpp"

namespace simyard::battle {

class ObservationWriter {
 public:
  ObservationWriter(const Config& config, const State& state);

  // Writes bool [ally_count, action_count]. Unless `any_range` is set, a target must be within the
  // agent's target range.
  void write_masks(bool* masks, bool any_range) const;
  // Writes [ally_count, obs_size] to `obs` and [state_size] to `state`.
  void write_obs_and_state(float* obs, float* state);
  void write_units(UnitRow* rows) const;  // [unit count]
  void write_roles(std::uint8_t* roles) const;
  void write_engagement(std::uint8_t* engagement) const;

 private:
  static constexpr float kDeadUnitX = 1e9f;  // Places dead units outside every sight range.
  using Column = SimdArray<Floats, float, kMaxUnitsPerSide>;

  const UnitType& get_type(const Unit& unit) const { return config_.unit_types[unit.type_index]; }
  int count_side_units(Side side) const {
    return side == kAllies ? config_.ally_count : config_.enemy_count;
  }
  const Unit* get_side_units(Side side) const {
    return &state_.units[side == kAllies ? 0 : config_.ally_count];
  }
  float get_cooldown(const Unit& unit) const {
    return std::max(0.0f, unit.cooldown_end - state_.now);
  }
  float get_episode_progress() const {
    return static_cast<float>(state_.step_count) / config_.step_limit;
  }
  template <class Flag>
  void write_move_flags(const Unit& unit, Flag* flags) const;
  bool can_heal(const Unit& healer, int ally, float range) const;
  bool can_observe(int agent, const Unit& enemy) const;
  int find_nearest_visible_enemy(int agent) const;
  bool restrict_to_retreat(int agent, bool* mask) const;
  float* write_terrain_features(const Unit& self, float* out) const;
  void write_visible_units(int agent, Side side, float* rows) const;
  void write_obs(float* obs) const;
  void write_state(float* state) const;

  const Config& config_;
  const State& state_;
  // Indexed by Side. Health and shield are fractions of their maximum.
  std::array<Column, 2> x_, y_, health_, shield_;
  std::array<std::array<int, kMaxUnitsPerSide>, 2> type_column_;
};

inline ObservationWriter::ObservationWriter(const Config& config, const State& state)
    : config_(config), state_(state) {
  for (const Side side : {kAllies, kEnemies}) {
    x_[side].blocks[(count_side_units(side) - 1) / kLaneCount] = simd_broadcast(kDeadUnitX);
    y_[side].blocks[(count_side_units(side) - 1) / kLaneCount] = Floats{};
    for (int index = 0; index < count_side_units(side); ++index) {
      const Unit& unit = get_side_units(side)[index];
      x_[side][index] = unit.is_alive() ? unit.position.x : kDeadUnitX;
      y_[side][index] = unit.position.y;
    }
  }
}

inline void ObservationWriter::write_obs_and_state(float* obs, float* state) {
  for (const Side side : {kAllies, kEnemies}) {
    for (int index = 0; index < count_side_units(side); ++index) {
      const Unit& unit = get_side_units(side)[index];
      health_[side][index] = unit.health / get_type(unit).health;
      type_column_[side][index] = get_type(unit).type_column[side];
      if (config_.obs_config.has_shields[side]) {
        shield_[side][index] = unit.shield / std::max(get_type(unit).shield, 1e-9f);
      }
    }
  }
  write_obs(obs);
  write_state(state);
}

template <class Flag>
void ObservationWriter::write_move_flags(const Unit& unit, Flag* flags) const {
  std::fill_n(flags, kMoveDirections.size(), true);
  if (config_.move_amount <= 2 && config_.terrain.has_clearance(unit.position)) return;
  for (const Vec heading : kMoveDirections) {
    *flags++ = Terrain::is_walkable(
        config_.terrain.get_level(unit.position + heading * (config_.move_amount / 2)));
  }
}

inline bool ObservationWriter::can_heal(const Unit& healer, int ally, float range) const {
  if (ally >= config_.ally_count) return false;
  const Unit& heal_target = state_.units[ally];
  return heal_target.is_alive() && !get_type(heal_target).is_healer() &&
         is_within(heal_target.position - healer.position, range);
}

inline bool ObservationWriter::can_observe(int agent, const Unit& enemy) const {
  return agent == enemy.spotter || Random(enemy.visibility_seed).derive_stream(agent).uniform() <
                                       config_.obs_config.sharing_probability;
}

inline int ObservationWriter::find_nearest_visible_enemy(int agent) const {
  const Unit& self = state_.units[agent];
  int nearest = kNoUnit;
  float min_squared_distance = get_type(self).sight_range * get_type(self).sight_range;
  for (int enemy = 0; enemy < config_.enemy_count; ++enemy) {
    const float squared_distance =
        squared_length(Vec{x_[kEnemies][enemy], y_[kEnemies][enemy]} - self.position);
    if (squared_distance >= min_squared_distance) continue;
    if (config_.obs_config.sharing_probability < 1 &&
        !can_observe(agent, get_side_units(kEnemies)[enemy])) {
      continue;
    }
    nearest = config_.ally_count + enemy;
    min_squared_distance = squared_distance;
  }
  return nearest;
}

// Applies `retreat_below` to `mask`, and returns whether it restricted the agent. It does not if no
// legal move leads away from the nearest visible enemy.
inline bool ObservationWriter::restrict_to_retreat(int agent, bool* mask) const {
  const Unit& self = state_.units[agent];
  if (get_hit_point_fraction(config_, self) >= config_.retreat_below) return false;
  const int enemy = find_nearest_visible_enemy(agent);
  if (enemy == kNoUnit) return false;
  std::array<bool, kMoveDirections.size()> is_retreat_move;
  for (std::size_t move = 0; move < is_retreat_move.size(); ++move) {
    is_retreat_move[move] =
        mask[kNorth + move] &&
        dot(kMoveDirections[move], self.position - state_.units[enemy].position) > 0;
  }
  if (std::ranges::count(is_retreat_move, true) == 0) return false;
  std::ranges::copy(is_retreat_move, mask + kNorth);
  mask[kStop] = false;
  return true;
}

inline void ObservationWriter::write_masks(bool* masks, bool any_range) const {
  std::memset(masks, 0, config_.ally_count * config_.action_count);
  for (int agent = 0; agent < config_.ally_count; ++agent, masks += config_.action_count) {
    const Unit& self = state_.units[agent];
    masks[self.is_alive() ? kStop : kNoOp] = true;
    if (!self.is_alive()) continue;
    write_move_flags(self, masks + kNorth);
    if (config_.retreat_below > 0 && restrict_to_retreat(agent, masks)) continue;
    bool* targets = masks + kFirstTarget;
    const float range = any_range ? kDeadUnitX / 2 : get_type(self).target_range;
    if (get_type(self).is_healer()) {
      for (int ally = 0; ally < config_.ally_count; ++ally) {
        targets[ally] = can_heal(self, ally, range);
      }
      continue;
    }
    for (int block = 0; block < count_blocks(config_.enemy_count); ++block) {
      const Floats dx = x_[kEnemies].blocks[block] - self.position.x;
      const Floats dy = y_[kEnemies].blocks[block] - self.position.y;
      const Ints in_range = dx * dx + dy * dy <= range * range;
      for (int lane = 0; lane < std::min(kLaneCount, config_.enemy_count - block * kLaneCount);
           ++lane) {
        targets[block * kLaneCount + lane] = in_range[lane] & 1;
      }
    }
  }
}

inline float* ObservationWriter::write_terrain_features(const Unit& self, float* out) const {
  write_move_flags(self, out);
  out += kMoveDirections.size();
  static constexpr std::array<Vec, Config::kPathingSampleCount + 1> kSamples = {
      {{0, 2}, {0, -2}, {2, 0}, {-2, 0}, {1, 1}, {-1, -1}, {1, -1}, {-1, 1}, {0, 0}}};
  // SMAC reports 1 outside the map.
  const auto write_samples = [&](int sample_count, auto encode) {
    for (const Vec offset : std::span(kSamples).first(sample_count)) {
      const int x =
          static_cast<int>(self.position.x) + static_cast<int>(offset.x * config_.move_amount);
      const int y =
          static_cast<int>(self.position.y) + static_cast<int>(offset.y * config_.move_amount);
      *out++ = config_.terrain.contains(x, y) ? encode(config_.terrain.get_level(x, y)) : 1.0f;
    }
  };
  if (config_.obs_config.pathing) {
    write_samples(Config::kPathingSampleCount,
                  [](Terrain::Level level) { return Terrain::is_walkable(level) ? 1.0f : 0.0f; });
  }
  if (config_.obs_config.heights) {
    write_samples(Config::kPathingSampleCount + 1, [](int level) {
      return (level == Terrain::kCliff ? +Terrain::kRamp : level) / 8.0f;
    });
  }
  return out;
}

// Writes one row per visible unit of `side`, excluding the agent. `rows` must be zero-filled.
inline void ObservationWriter::write_visible_units(int agent, Side side, float* rows) const {
  const ObservationConfig& obs_config = config_.obs_config;
  const Unit& self = state_.units[agent];
  const float sight_range = get_type(self).sight_range;
  const float range = get_type(self).target_range;
  const float scale = 1 / sight_range;
  const int width = obs_config.obs_width[side];
  const bool has_health = obs_config.all_health;
  const bool has_shield = has_health && obs_config.has_shields[side];
  const bool heal_flags = side == kEnemies && get_type(self).is_healer();
  const bool has_limited_sharing = side == kEnemies && obs_config.sharing_probability < 1;
  const bool last_action = side == kAllies && obs_config.obs_last_action;
  const bool has_rare_features = has_limited_sharing || last_action;
  const bool has_types = obs_config.type_count > 0;
  for (int block = 0; block < count_blocks(count_side_units(side)); ++block) {
    const Floats dx = x_[side].blocks[block] - self.position.x;
    const Floats dy = y_[side].blocks[block] - self.position.y;
    const Floats squared_distance = dx * dx + dy * dy;
    Ints visible = squared_distance < sight_range * sight_range;
    if (side == kAllies) visible &= kLaneIndices + block * kLaneCount != agent;
    const Floats flag = side == kAllies
                            ? simd_broadcast(1)
                            : simd_select(squared_distance <= range * range, simd_broadcast(1));
    const auto row_starts =
        simd_transpose(flag, simd_sqrt(squared_distance) * scale, dx * scale, dy * scale);
    for_each_bit(simd_to_bitmask(visible), 0, [&](int lane) {
      const int index = block * kLaneCount + lane;
      float* row = rows + (index - (side == kAllies && index > agent)) * width;
      if (has_rare_features) [[unlikely]] {
        const Unit& other = get_side_units(side)[index];
        if (has_limited_sharing && !can_observe(agent, other)) return;
        if (last_action && other.last_action >= 0)
          row[4 + has_health + has_shield + obs_config.type_count + other.last_action] = 1;
      }
      std::memcpy(row, &row_starts[lane], sizeof(FourFloats));
      if (heal_flags) row[0] = can_heal(self, index, range);  // Matches SMAC.
      row += 4;
      if (has_health) *row++ = health_[side][index];
      if (has_shield) *row++ = shield_[side][index];
      if (has_types) row[type_column_[side][index]] = 1;
    });
  }
}

inline void ObservationWriter::write_obs(float* obs) const {
  const ObservationConfig& obs_config = config_.obs_config;
  std::fill_n(obs, config_.ally_count * config_.obs_size, 0.0f);
  for (int agent = 0; agent < config_.ally_count; ++agent, obs += config_.obs_size) {
    if (obs_config.obs_timestep) obs[config_.obs_size - 1] = get_episode_progress();
    const Unit& self = state_.units[agent];
    if (!self.is_alive()) continue;
    float* out = write_terrain_features(self, obs);
    write_visible_units(agent, kEnemies, out);
    out += config_.enemy_count * obs_config.obs_width[kEnemies];
    write_visible_units(agent, kAllies, out);
    out += (config_.ally_count - 1) * obs_config.obs_width[kAllies];
    if (obs_config.own_health) *out++ = health_[kAllies][agent];
    if (obs_config.own_health && obs_config.has_shields[kAllies]) *out++ = shield_[kAllies][agent];
    if (obs_config.own_position) {
      *out++ = self.position.x / config_.terrain.get_width();
      *out++ = self.position.y / config_.terrain.get_height();
    }
    if (obs_config.type_count > 0) out[get_type(self).type_column[kAllies]] = 1;
  }
}

inline void ObservationWriter::write_state(float* state) const {
  const ObservationConfig& obs_config = config_.obs_config;
  const auto [low, high] = config_.terrain.get_playable_bounds();
  const Vec center = (low + high) * 0.5f, extent = high - low;
  std::fill_n(state, config_.state_size, 0.0f);
  if (obs_config.state_timestep) state[config_.state_size - 1] = get_episode_progress();
  for (const Side side : {kAllies, kEnemies}) {
    for (int index = 0; index < count_side_units(side);
         ++index, state += obs_config.state_width[side]) {
      const Unit& unit = get_side_units(side)[index];
      if (!unit.is_alive()) continue;
      float* out = state;
      *out++ = health_[side][index];
      if (side == kAllies) {
        *out++ = (get_type(unit).is_healer() ? unit.energy : get_cooldown(unit)) /
                 get_type(unit).cooldown_or_energy_scale;
      }
      *out++ = (unit.position.x - center.x) / extent.x;
      *out++ = (unit.position.y - center.y) / extent.y;
      if (obs_config.has_shields[side]) *out++ = shield_[side][index];
      if (obs_config.type_count > 0) out[get_type(unit).type_column[side]] = 1;
    }
  }
  if (!obs_config.state_last_action || state_.step_count == 0) return;
  for (int agent = 0; agent < config_.ally_count; ++agent) {
    state[agent * config_.action_count + state_.units[agent].last_action] = 1;
  }
}

inline void ObservationWriter::write_units(UnitRow* rows) const {
  for (const Unit& unit : state_.units) {
    *rows++ = {.kind = static_cast<float>(unit.type_index),
               .x = unit.position.x,
               .y = unit.position.y,
               .health = unit.health,
               .shield = unit.shield,
               .energy = unit.energy,
               .cooldown = get_cooldown(unit),
               .target = static_cast<float>(unit.target)};
  }
}

inline void ObservationWriter::write_roles(std::uint8_t* roles) const {
  for (int agent = 0; agent < config_.ally_count; ++agent) {
    roles[agent] = get_type(state_.units[agent]).role;
  }
}

// An agent counts as firing from a shot until one step after its cooldown ends.
inline void ObservationWriter::write_engagement(std::uint8_t* engagement) const {
  for (int agent = 0; agent < config_.ally_count; ++agent) {
    const Unit& self = state_.units[agent];
    const bool firing = !get_type(self).is_healer() && self.attack.fire_time != kDistantPast &&
                        state_.now < self.cooldown_end + config_.loops_per_step;
    engagement[agent] = !self.is_alive() || find_nearest_visible_enemy(agent) == kNoUnit
                            ? Config::kNoEnemyInSight
                        : firing ? Config::kFiring
                                 : Config::kEnemyInSight;
  }
}

}  // namespace simyard::battle
