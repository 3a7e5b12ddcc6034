// The agent-specific global state of MAPPO (Yu et al. 2022), in its feature-pruned form.
#pragma once

#include "simulators/battle/config.hpp"

namespace simyard::battle {

// Returns the size of one agent's row. docs/reference/battle-rules.md specifies the layout.
int get_agent_state_size(const Config& config);

// Writes [ally_count, get_agent_state_size(config)] to `out`. `obs` and `global_state` are the
// observations `agent` and `state` of the same `state`.
void write_agent_states(const Config& config, const State& state, const float* obs,
                        const float* global_state, float* out);

}  // namespace simyard::battle
