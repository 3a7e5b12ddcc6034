// Rewards other than SMAC's: those of the BiCNet paper, and shaping terms for any reward form.
#pragma once

#include "simulators/battle/step_delta.hpp"

namespace simyard::battle {

// Sets `reward`, for the agents of `side`, to the other team's mean hit point loss minus their own
// team's. The global form averages over all units, and the local form over each agent's neighbors.
void compute_exchange_rewards(const StepDelta& delta, Side side, std::span<float> reward);

// Adds the approach, health gap and ally death terms to `reward`, each multiplied by `scale`.
void add_shaping_rewards(const StepDelta& delta, Side side, float scale, std::span<float> reward);

}  // namespace simyard::battle
