#include "simulators/battle/agent_state.hpp"

#include <algorithm>

namespace simyard::battle {
namespace {

constexpr int kRelationWidth = 4;  // Visibility, distance, dx and dy.
constexpr int kMoveCount = kMoveDirections.size();

int get_last_action_width(const Config& config) {
  return config.obs_config.state_last_action ? config.action_count : 0;
}

}  // namespace

int get_agent_state_size(const Config& config) {
  const ObservationConfig& obs_config = config.obs_config;
  const int ally_width =
      kRelationWidth + obs_config.state_width[kAllies] + get_last_action_width(config);
  const int enemy_width = 1 + kRelationWidth + obs_config.state_width[kEnemies];
  // The agent's own row has no cooldown, and each ally has a column in the one-hot agent index.
  return config.ally_count * (ally_width + 1) - 1 + config.enemy_count * enemy_width + kMoveCount +
         obs_config.state_timestep;
}

void write_agent_states(const Config& config, const State& state, const float* obs,
                        const float* global_state, float* out) {
  const ObservationConfig& obs_config = config.obs_config;
  const auto [ally_width, enemy_width] = obs_config.state_width;
  const int row_size = get_agent_state_size(config), action_width = get_last_action_width(config);
  const float* enemy_rows = global_state + config.ally_count * ally_width;
  const float* last_actions = enemy_rows + config.enemy_count * enemy_width;
  const int first_enemy_column = kMoveCount + obs_config.pathing * Config::kPathingSampleCount +
                                 obs_config.heights * (Config::kPathingSampleCount + 1);
  std::fill_n(out, config.ally_count * row_size, 0.0f);
  for (int agent = 0; agent < config.ally_count; ++agent, obs += config.obs_size, out += row_size) {
    out[row_size - obs_config.state_timestep - config.ally_count + agent] = 1;
    if (obs_config.state_timestep) out[row_size - 1] = global_state[config.state_size - 1];
    const Unit& self = state.units[agent];
    if (!self.is_alive()) continue;
    const float sight_range = config.unit_types[self.type_index].sight_range;
    float* cursor = out;
    const auto append = [&](const float* values, int count) {
      cursor = std::copy_n(values, count, cursor);
    };
    const auto append_relation = [&](const Unit& other) {
      const Vec offset = other.position - self.position;
      *cursor++ = squared_length(offset) < sight_range * sight_range;
      *cursor++ = length(offset) / sight_range;
      *cursor++ = offset.x / sight_range;
      *cursor++ = offset.y / sight_range;
    };
    for (int ally = 0; ally < config.ally_count; ++ally) {
      if (ally == agent) continue;
      if (!state.units[ally].is_alive()) {
        cursor += kRelationWidth + ally_width + action_width;
        continue;
      }
      append_relation(state.units[ally]);
      append(global_state + ally * ally_width, ally_width);
      append(last_actions + ally * action_width, action_width);
    }
    for (int enemy = 0; enemy < config.enemy_count; ++enemy) {
      const Unit& unit = state.units[config.ally_count + enemy];
      if (!unit.is_alive()) {
        cursor += 1 + kRelationWidth + enemy_width;
        continue;
      }
      *cursor++ = obs[first_enemy_column + enemy * obs_config.obs_width[kEnemies]];
      append_relation(unit);
      append(enemy_rows + enemy * enemy_width, enemy_width);
    }
    append(obs, kMoveCount);
    append_relation(self);
    append(global_state + agent * ally_width, 1);
    append(global_state + agent * ally_width + 2, ally_width - 2);
    append(last_actions + agent * action_width, action_width);
  }
}

}  // namespace simyard::battle
