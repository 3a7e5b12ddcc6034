// The search parameters. simyard.search.SearchSettings declares and validates them.
#pragma once

#include "core/settings.hpp"

namespace simyard::search {

struct SearchConfig {
  explicit SearchConfig(const Settings& settings)
      : simulations(settings["simulations"].as_int()),
        lanes(settings["lanes"].as_int()),
        depth(settings["depth"].as_int()),
        exploration(settings["exploration"].as_float()),
        temperature(settings["temperature"].as_float()),
        prior_weight(settings["prior_weight"].as_float()),
        gamma(settings["gamma"].as_float()),
        reward_scale(settings["reward_scale"].as_float()),
        failure_cost(settings["failure_cost"].as_float()) {}

  int simulations;  // Simulations per tree.
  int lanes;        // Concurrent simulations per tree.
  int depth;        // The maximum number of steps inside the tree.
  float exploration, temperature, prior_weight;
  float gamma;  // The discount per unit of game time.
  float reward_scale;
  float failure_cost;  // Subtracted from a negative terminal reward.
};

}  // namespace simyard::search
