// moba/1v1: one marksman per side, one lane, 41 features and 22 actions.
#include "core/batch.hpp"
#include "simulators/moba/duel_observation.hpp"
#include "simulators/moba/duel_scripts.hpp"
#include "simulators/moba/metrics.hpp"
#include "simulators/moba/moba.hpp"
#include "simulators/moba/post_combat.hpp"
#include "simulators/moba/render.hpp"
#include "simulators/moba/reward.hpp"
#include "simulators/moba/serialization.hpp"

namespace simyard::moba::duel {
namespace {

class Duel {
 public:
  struct Config {
    explicit Config(const Settings& settings)
        : data(settings["game_data"]),
          hero_types{{{settings["hero"].as_int()}, {settings["opponent_hero"].as_int()}}},
          opponent(settings["opponent"].as_enum<Script>({"bot", "rusher", "agent"})),
          agent_count(opponent == kScriptCount ? 2 : 1),
          has_advice(settings["advice"].as_bool()),
          reward_function(settings) {}

    Spec get_spec() const {
      Spec spec{kVersion, agent_count, {}, {{"action", kActionCount}}, {}};
      spec.obs.push_back({"agent", Type::kFloat32, {agent_count, kFeatureCount}});
      for (const char* name : {"advice_bot", "advice_rusher"}) {
        if (has_advice) {
          spec.obs.push_back({name, Type::kInt32, {agent_count, 1}, 0, kActionCount - 1});
        }
      }
      spec.episode_metrics = make_metric_fields();
      return spec;
    }
    void draw(Drawing& drawing) const { draw_map(drawing, data.map); }

    GameData data;
    std::array<std::array<int, 1>, 2> hero_types;
    int opponent;  // A Script, or kScriptCount if a second agent plays.
    int agent_count;
    bool has_advice;
    RewardFunction reward_function;
  };

  explicit Duel(const Config& config) : config_(&config), game_(config.data) {}

  void reset(Random random) {
    PostCombatStep(game_).reset_game(random, config_->hero_types);
    gold_ratios_ = {};
    update_contexts();
  }
  void reseed(Random random) { game_.random = random; }

  StepResult step(Actions actions, std::span<float> reward) {
    const int opponent_action = config_->agent_count == 2
                                    ? actions.get(1)
                                    : run_script(config_->opponent, game_, contexts_[1]);
    const RewardFunction& reward_function = config_->reward_function;
    const std::array before{reward_function.compute_reward_terms(game_, 0),
                            reward_function.compute_reward_terms(game_, 1)};
    CombatStep combat(game_);
    apply_action(combat, contexts_[0], actions.get(0));
    apply_action(combat, contexts_[1], opponent_action);
    combat.resolve_actions();
    PostCombatStep(game_).finish_step(combat);
    update_contexts();
    record_gold_ratio(game_, gold_ratios_);
    reward_function.compute_rewards(game_, before, reward);
    return {game_.get_episode_status()};
  }

  void write_observation(Row row) const {
    for (int side = 0; side < config_->agent_count; ++side) {
      write_features(game_, contexts_[side], row.get_field<FeatureRow>(0)[side]);
      for (int script = 0; script < (config_->has_advice ? kScriptCount : 0); ++script) {
        row.get_field<std::int32_t>(1 + script)[side] = run_script(script, game_, contexts_[side]);
      }
    }
  }

  void write_action_masks(MaskBuffers buffers) const {
    for (int side = 0; side < config_->agent_count; ++side) {
      bool* mask = buffers.masks.get_field<bool>(0) + side * kActionCount;
      for (int action = 0; action < kActionCount; ++action) {
        mask[action] = contexts_[side].is_legal(action);
      }
      buffers.alive[side] = true;  // Dead heroes respawn, so agents never terminate early.
      buffers.active[side] = contexts_[side].is_legal(kForward);
    }
  }

  void write_episode_metrics(Row row) const { write_metrics(game_, gold_ratios_, row); }

  void draw(Drawing& drawing) const { Renderer(game_, drawing).draw_frame(); }

  void save(Writer& writer) const {
    save_game(game_, writer);
    for (const float ratio : gold_ratios_) writer.write(ratio);
  }
  void load(Reader& reader) {
    load_game(game_, reader);
    for (float& ratio : gold_ratios_) ratio = reader.read_in_range(0.0f, 1e9f, "a gold ratio");
    update_contexts();
  }

 private:
  void update_contexts() { contexts_ = {HeroContext(game_, 0), HeroContext(game_, 1)}; }

  void apply_action(CombatStep<Mode>& combat, const HeroContext& context, int action) {
    const int self = context.self, side = game_.get_side(self);
    const Vec position = game_.get_position(self);
    game_.units[self].target = kNoUnit;
    if (action >= kCast) {
      const int aim = (action - kCast) % kAimCount;
      const Vec aim_point =
          aim == kAimAhead
              ? position + flip_for_side(kDirections[0], side)
              : game_.get_position(aim == kAimAtHero ? context.enemy : context.nearest_minion);
      combat.start_cast(self, (action - kCast) / kAimCount, aim_point);
    } else if (action == kHeal) {
      combat.start_cast(self, kHealSlot, position);
    } else if (action >= kAttackHero) {
      combat.attack_unit(self, context.get_attack_target(action));
    } else if (action != kWait) {
      combat.move_unit(self, position + flip_for_side(kDirections[action - kForward], side));
    }
  }

  const Config* config_;
  DuelState game_;
  std::array<HeroContext, 2> contexts_;
  GoldRatios gold_ratios_{};
};

}  // namespace
}  // namespace simyard::moba::duel

std::unique_ptr<simyard::Pool> simyard::moba::make_duel_pool(const std::string& name,
                                                             const Settings& settings,
                                                             const PoolOptions& options) {
  return std::make_unique<Batch<duel::Duel>>(name, settings, options);
}
