// The scripted battle policies. They read the whole state, so they have full observability.
#pragma once

#include <span>

#include "simulators/battle/config.hpp"

namespace simyard::battle {

// Writes the action of each ally to `actions`, as `script` selects it. Every action is legal.
void select_script_actions(Controller script, const Config& config, const State& state,
                           std::span<int> actions);

// Writes the observation `advice_NAME` of `script`: int32 [ally_count, head count].
void write_script_advice(Controller script, const Config& config, const State& state,
                         std::int32_t* advice);

}  // namespace simyard::battle
