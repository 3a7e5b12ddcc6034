// A battle between two armies modeled on StarCraft II, with one agent per ally. The rules are in
// docs/reference/battle-rules.md, and the evidence for them is in docs/results/fidelity.md.
#pragma once

#include "simulators/battle/config.hpp"
#include "simulators/battle/team_view.hpp"

namespace simyard::battle {

class Battle {
 public:
  using Config = battle::Config;  // Required by the Simulator concept.

  explicit Battle(const Config& config) : config_(&config) {}

  void reset(Random random);
  void reseed(Random random) { state_.random = random; }
  StepResult step(Actions actions, std::span<float> reward);

  void write_observation(Row row) const;
  void write_action_masks(MaskBuffers buffers) const;
  void write_episode_metrics(Row row) const;
  void draw(Drawing& drawing) const;

  void save(Writer& writer) const;
  void load(Reader& reader);

 private:
  struct TeamStatus {
    float hit_points = 0, max_hit_points = 0;  // Health plus shields, summed over the team.
    int alive_count = 0, fighter_count = 0;
  };
  enum BattleResult { kUndecided, kWon, kLost, kDrawn };

  using TeamStatuses = std::array<TeamStatus, 2>;  // Indexed by Side.
  // The actions and rewards of the commanded units, in the order of `state_.units`.
  struct Commands {
    static constexpr int kHeadCount = 2;

    std::array<std::array<std::int64_t, kMaxUnits>, kHeadCount> actions;
    std::array<const std::int64_t*, kHeadCount> heads;
    std::array<int, kMaxUnits> view_actions;  // As each unit's team selected them.
    std::array<float, kMaxUnits> rewards;
  };

  TeamStatus get_team_status(Side side) const;
  static BattleResult get_result(const TeamStatus& allies, const TeamStatus& enemies);
  float get_reward_scale(Side side, const TeamStatus& opponents) const;
  void compute_smac_rewards(Side side, const TeamStatuses& before, const TeamStatuses& after,
                            std::span<float> reward) const;
  StepResult step_units(Actions actions, std::span<float> unit_rewards);
  void update_spotters(Side observer_side);
  void update_spotters();

  // These serve a battle that has `team_configs`, and are defined in teams.cpp.
  TeamView get_view(Side side) const { return {*config_, side, enemy_view_order_}; }
  int count_commanded_units() const {
    return opponent_ == Controller::kBuiltin ? config_->ally_count : config_->count_units();
  }
  Actions collect_commands(Actions actions, Commands& commands) const;
  void distribute_results(const Commands& commands, std::span<float> reward);
  void write_team_observations(Row row) const;
  void write_team_action_masks(MaskBuffers buffers) const;

  const Config* config_;
  State state_;
  Controller opponent_ = Controller::kBuiltin;  // This episode's, so it is never kMixed.
  std::vector<int> enemy_view_order_;           // See TeamView. Unused against kBuiltin.
};

}  // namespace simyard::battle
