// Connects a battle to the agents and scripts that play it through a TeamView.
#include "core/simd_dispatch.hpp"
#include "simulators/battle/battle.hpp"
#include "simulators/battle/outputs.hpp"

namespace simyard::battle {

Actions Battle::collect_commands(Actions actions, Commands& commands) const {
  int first_agent = 0;
  for (const Side side : {kAllies, kEnemies}) {
    if (side == kEnemies && opponent_ == Controller::kBuiltin) break;
    const TeamView view = get_view(side);
    const bool is_scripted = side == kEnemies && opponent_ != Controller::kAgent;
    std::array<int, kMaxUnitsPerSide> script_actions;
    if (is_scripted) {
      select_script_actions(opponent_, view.get_config(), view.convert_state(state_),
                            script_actions);
    }
    for (int agent = 0; agent < config_->count_units(side); ++agent) {
      const int id = view.get_unit_index(kAllies, agent);
      const int action = is_scripted ? script_actions[agent] : actions.get(first_agent + agent);
      commands.view_actions[id] = action;
      commands.actions[0][id] = view.convert_action(state_.units[id], action);
      commands.actions[1][id] =
          !is_scripted && config_->kill_loop >= 0 && actions.get(first_agent + agent, /*head=*/1);
    }
    first_agent += view.get_config().ally_count;
  }
  commands.heads = {commands.actions[0].data(), commands.actions[1].data()};
  return {commands.heads.data(), 0};
}

// Records each unit's last action in its own team's view, and writes the agents' rewards. A padding
// agent receives its team's mean reward.
void Battle::distribute_results(const Commands& commands, std::span<float> reward) {
  for (int id = 0; id < count_commanded_units(); ++id) {
    state_.units[id].last_action = commands.view_actions[id];
  }
  for (int team = 0; team < config_->count_agent_teams(); ++team) {
    const TeamView view = get_view(static_cast<Side>(team));
    const int unit_count = config_->count_units(static_cast<Side>(team));
    float reward_sum = 0;
    for (int agent = 0; agent < view.get_config().ally_count; ++agent) {
      if (agent < unit_count) {
        reward_sum += reward[agent] = commands.rewards[view.get_unit_index(kAllies, agent)];
      } else {
        reward[agent] = reward_sum / unit_count;
      }
    }
    reward = reward.subspan(view.get_config().ally_count);
  }
}

void Battle::write_team_observations(Row row) const {
  for (int team = 0; team < config_->count_agent_teams(); ++team) {
    const TeamView view = get_view(static_cast<Side>(team));
    write_field_slices(view.get_config().obs_slices, row, [&](Row team_row) {
      dispatch_simd(
          [&] { write_ally_observation(view.get_config(), view.convert_state(state_), team_row); });
    });
  }
}

void Battle::write_team_action_masks(MaskBuffers buffers) const {
  for (int team = 0; team < config_->count_agent_teams(); ++team) {
    const TeamView view = get_view(static_cast<Side>(team));
    write_field_slices(view.get_config().mask_slices, buffers.masks, [&](Row team_row) {
      write_ally_action_masks(view.get_config(), view.convert_state(state_),
                              {team_row, buffers.alive, buffers.active});
    });
    buffers.alive += view.get_config().ally_count;
    buffers.active += view.get_config().ally_count;
  }
}

}  // namespace simyard::battle
