// Episode initialization: team composition, start positions and the enemies' orders.
#pragma once

#include <vector>

#include "simulators/battle/config.hpp"

namespace simyard::battle {

// Creates the map's unit groups, each packed around its position. Throws OptionError if a group
// does not fit.
std::vector<Unit> create_initial_units(const Config& config);

// Creates only the allies' groups, in creation order.
std::vector<Unit> create_initial_allies(const Config& config);

// Resets `state` to the start of an episode against the built-in AI, sampling from `state.random`.
void deploy_units(const Config& config, State& state);

// Resets `state` to the start of an episode against agents or a script. Each team is placed and
// numbered as allies are, in its own view. Writes the `enemy_view_order` of TeamView.
void deploy_commanded_units(const Config& config, State& state, std::vector<int>& enemy_view_order);

}  // namespace simyard::battle
