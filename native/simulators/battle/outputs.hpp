// Writes the allies' observation fields and action masks, in the order of the Spec.
#pragma once

#include "simulators/battle/agent_state.hpp"
#include "simulators/battle/observation.hpp"
#include "simulators/battle/scripts.hpp"

namespace simyard::battle {

inline void write_ally_observation(const Config& config, const State& state, Row row) {
  ObservationWriter writer(config, state);
  writer.write_obs_and_state(row.get_field<float>(0), row.get_field<float>(1));
  std::size_t field_index = 2;
  if (config.obs_config.units) {
    writer.write_units(row.get_field<UnitRow>(field_index++));
    writer.write_masks(row.get_field<bool>(field_index++), /*any_range=*/false);
  }
  if (config.obs_config.roles) writer.write_roles(row.get_field<std::uint8_t>(field_index++));
  if (config.obs_config.behavior_metrics) {
    writer.write_engagement(row.get_field<std::uint8_t>(field_index++));
  }
  if (config.obs_config.agent_state) {
    write_agent_states(config, state, row.get_field<float>(0), row.get_field<float>(1),
                       row.get_field<float>(field_index++));
  }
  if (!config.obs_config.advice) return;
  for (std::size_t script = 0; script < kScriptNames.size(); ++script) {
    write_script_advice(static_cast<Controller>(script), config, state,
                        row.get_field<std::int32_t>(field_index++));
  }
}

inline void write_ally_action_masks(const Config& config, const State& state, MaskBuffers buffers) {
  const bool any_range = config.obs_config.far_targets != ObservationConfig::kMasked;
  ObservationWriter(config, state).write_masks(buffers.masks.get_field<bool>(0), any_range);
  for (int agent = 0; agent < config.ally_count; ++agent) {
    buffers.alive[agent] = buffers.active[agent] = state.units[agent].is_alive();
  }
  if (config.obs_config.raw_actions) {
    for (int agent = 0; agent < config.ally_count; ++agent) {
      bool* mask = buffers.masks.get_field<bool>(0) + agent * config.action_count;
      if (buffers.alive[agent]) std::fill_n(mask, kFirstTarget, true);
    }
  }
  if (config.kill_loop >= 0) {
    std::fill_n(buffers.masks.get_field<bool>(1), 2 * config.ally_count, true);
  }
}

}  // namespace simyard::battle
