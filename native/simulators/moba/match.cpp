// moba/5v5: five heroes per side, three lanes and fog of war.
#include "core/batch.hpp"
#include "simulators/moba/match_scripts.hpp"
#include "simulators/moba/metrics.hpp"
#include "simulators/moba/moba.hpp"
#include "simulators/moba/observation.hpp"
#include "simulators/moba/render.hpp"
#include "simulators/moba/reward.hpp"
#include "simulators/moba/serialization.hpp"

namespace simyard::moba::match {
namespace {

enum Head {
  kActionHead,
  kTargetHead,
  kOffsetXHead,
  kOffsetYHead,
  kMoveHead,
  kTeleportHead,
  kDelayHead,
  kHeadCount
};

class Match {
 public:
  struct Config {
    explicit Config(const Settings& settings)
        : data(settings["game_data"]),
          terrain(data.map),
          layout(settings["capacity"].as_int()),
          reward_function(settings, data.time_limit),
          opponent(settings["opponent"].as_enum<Script>({"easy", "hard", "rusher", "agent"})),
          agent_side_count(opponent == kScriptCount ? 2 : 1),
          has_advice(settings["advice"].as_bool()) {}

    Spec get_spec() const {
      Spec spec{kVersion,
                agent_side_count * kTeamSize,
                make_observation_fields(layout, agent_side_count),
                {},
                {}};
      for (const char* name : {"advice_easy", "advice_hard", "advice_rusher"}) {
        if (has_advice) {
          spec.obs.push_back({name, Type::kUint8, {spec.agents, kHeadCount}, 0, kMaxSlots});
        }
      }
      spec.heads = {{"action", kActionCount},
                    {"target", layout.get_slot_count()},
                    {"offset_x", kOffsetCount},
                    {"offset_y", kOffsetCount},
                    {"move", static_cast<int>(kDirections.size())},
                    {"teleport", kStructureCount},
                    {"delay", kDelayCount}};
      spec.episode_metrics = make_metric_fields();
      return spec;
    }
    void draw(Drawing& drawing) const { draw_map(drawing, data.map); }

    GameData data;
    Terrain terrain;
    SlotLayout layout;
    RewardFunction reward_function;
    int opponent;          // A Script, or kScriptCount if five more agents play.
    int agent_side_count;  // The number of sides that agents control.
    bool has_advice;
  };

  explicit Match(const Config& config) : config_(&config), game_(config.data, config.terrain) {}

  void reset(Random random) {
    MatchStep(game_).reset_game(random);
    dropped_count_ = 0;
    update_visible_units();
  }
  void reseed(Random random) { game_.random = random; }

  StepResult step(Actions actions, std::span<float> reward) {
    Commands commands;
    for (int agent = 0; agent < 2 * kTeamSize; ++agent) {
      commands[agent / kTeamSize][agent % kTeamSize] =
          agent < get_agent_count() ? decode_command(actions, agent)
                                    : run_script(config_->opponent, game_, get_hero_id(agent));
    }
    const RewardFunction& reward_function = config_->reward_function;
    const std::array before{reward_function.compute_reward_terms(game_, 0),
                            reward_function.compute_reward_terms(game_, 1)};
    MatchStep(game_).step(commands);
    reward_function.compute_rewards(game_, before, reward);
    for (int hero_index = 0; hero_index < kTeamSize; ++hero_index) {
      dropped_count_ += visible_units_[hero_index].dropped_count;
    }
    update_visible_units();
    return {game_.get_episode_status()};
  }

  void write_observation(Row row) const {
    for (int side = 0; side < config_->agent_side_count; ++side) {
      ObservationWriter(game_, config_->layout, row, side)
          .write_observation(&visible_units_[side * kTeamSize]);
    }
    for (int script = 0; script < (config_->has_advice ? kScriptCount : 0); ++script) {
      for (int agent = 0; agent < get_agent_count(); ++agent) {
        write_advice(script, agent,
                     row.get_field<std::uint8_t>(kFieldCount + script) + agent * kHeadCount);
      }
    }
  }

  void write_action_masks(MaskBuffers buffers) const {
    const int slot_count = config_->layout.get_slot_count();
    for (int agent = 0; agent < get_agent_count(); ++agent) {
      const int self = get_hero_id(agent), side = agent / kTeamSize;
      const std::uint32_t legal_actions = game_.compute_legal_actions(self);
      bool* action_mask = buffers.masks.get_field<bool>(kActionHead) + agent * kActionCount;
      for (int action = 0; action < kActionCount; ++action) {
        action_mask[action] = legal_actions >> action & 1;
      }
      bool* target_mask = buffers.masks.get_field<bool>(kTargetHead) + agent * slot_count;
      for (int slot = 0; slot < slot_count; ++slot) {
        target_mask[slot] = visible_units_[agent].ids[slot] != kNoUnit;
      }
      for (const int id : game_.get_team(side)) {
        target_mask[game_.get_slot(id)] = game_.is_alive(id) || id == self;
      }
      bool* teleport_mask = buffers.masks.get_field<bool>(kTeleportHead) + agent * kStructureCount;
      for (int structure_index = 0; structure_index < kStructureCount; ++structure_index) {
        teleport_mask[structure_index] =
            game_.is_alive(game_.get_structure_id(side, structure_index));
      }
      // After a loss every structure may be destroyed, but each head needs one legal choice.
      if (std::count(teleport_mask, teleport_mask + kStructureCount, true) == 0) {
        teleport_mask[0] = true;
      }
      buffers.alive[agent] = true;  // Dead heroes respawn, so agents never terminate early.
      buffers.active[agent] = legal_actions != 1u << kWait;
    }
    for (const int head : {kOffsetXHead, kOffsetYHead}) {
      std::fill_n(buffers.masks.get_field<bool>(head), get_agent_count() * kOffsetCount, true);
    }
    std::fill_n(buffers.masks.get_field<bool>(kMoveHead), get_agent_count() * kDirections.size(),
                true);
    std::fill_n(buffers.masks.get_field<bool>(kDelayHead), get_agent_count() * kDelayCount, true);
  }

  void write_episode_metrics(Row row) const { write_metrics(game_, dropped_count_, row); }

  void draw(Drawing& drawing) const {
    draw_fog(drawing);
    for (const int side : {0, 1}) {
      for (const Ward& ward : game_.teams[side].wards) {
        if (!ward.remaining_steps) continue;
        drawing.add_disc(to_drawing_point({ward.x, ward.y}), 0.4f, kSideColors[side]);
        drawing.add_disc(to_drawing_point({ward.x, ward.y}), 0.22f, kGoldColor);
      }
    }
    constexpr Color kRuneColors[kRuneTypeCount] = {
        0x33415580, kEffectColors[kHaste], kEffectColors[kFury], kEffectColors[kMend], kGoldColor};
    for (int spawn_index = 0; spawn_index < kRuneSpawnCount; ++spawn_index) {
      drawing.add_square(to_drawing_point(game_.get_rune_position(spawn_index)), 0.4f,
                         kRuneColors[game_.runes[spawn_index]]);
    }
    const auto get_vision_radius = [&](int id) { return game_.get_vision_radius(id); };
    Renderer<Mode>(game_, drawing, get_vision_radius).draw_frame();
  }

  void save(Writer& writer) const {
    save_game(game_, writer);
    writer.write<MatchExtension>(game_);
    writer.write(dropped_count_);
  }

  void load(Reader& reader) {
    load_game(game_, reader);
    static_cast<MatchExtension&>(game_) = reader.read<MatchExtension>();
    dropped_count_ = reader.read_in_range(0, 1 << 30, "the count of dropped units");
    for (const std::uint8_t rune : game_.runes) Reader::require(rune < kRuneTypeCount, "a rune");
    for (const TeamState& team_state : game_.teams) {
      for (const auto& [x, y, remaining_steps] : team_state.wards) {
        Reader::require(
            std::abs(x) <= game_.get_max_position().x && std::abs(y) <= game_.get_max_position().y,
            "a ward");
      }
    }
    game_.update_vision();
    update_visible_units();
  }

 private:
  int get_agent_count() const { return config_->agent_side_count * kTeamSize; }
  static int get_hero_id(int agent) {
    return MatchState::get_id(agent / kTeamSize, agent % kTeamSize);
  }

  void update_visible_units() {
    for (int agent = 0; agent < get_agent_count(); ++agent) {
      visible_units_[agent] = VisibleUnits(game_, config_->layout, get_hero_id(agent));
    }
  }

  Command decode_command(Actions actions, int agent) const {
    const auto get_choice = [&](int head) { return actions.get(agent, head); };
    return {get_choice(kActionHead),  visible_units_[agent].ids[get_choice(kTargetHead)],
            get_choice(kOffsetXHead), get_choice(kOffsetYHead),
            get_choice(kMoveHead),    get_choice(kTeleportHead),
            get_choice(kDelayHead)};
  }

  // Writes the choice of `script` for each head. The action is kWait if its target has no slot.
  void write_advice(int script, int agent, std::uint8_t* out) const {
    const Command command = run_script(script, game_, get_hero_id(agent));
    const int slot = visible_units_[agent].find_slot(command.target);
    const bool is_target_missing = command.target != kNoUnit && slot == kNoUnit;
    for (const int choice :
         {is_target_missing ? kWait : command.action, slot == kNoUnit ? agent % kTeamSize : slot,
          command.offset_x, command.offset_y, command.move, command.teleport, command.delay}) {
      *out++ = static_cast<std::uint8_t>(choice);
    }
  }

  // Shades the cells that side 0 cannot see. The fog is darker at night.
  void draw_fog(Drawing& drawing) const {
    const Color fog_color = with_alpha(0x020617ff, game_.is_night() ? 0x90 : 0x50);
    for (int row = 0; row < kMapCells; ++row) {
      std::uint64_t hidden = ~game_.get_vision(0)[row + kMarginCells] >> kMarginCells &
                             Mode::make_slot_mask(0, kMapCells);
      while (hidden) {
        const int from = std::countr_zero(hidden), to = from + std::countr_one(hidden >> from);
        const Vec half_size = config_->data.map.half_size;
        drawing.add_box(to_drawing_point(Vec{from, row + 1} * kPointsPerCell - half_size),
                        to_drawing_point(Vec{to, row} * kPointsPerCell - half_size), fog_color);
        hidden &= ~Mode::make_slot_mask(from, to);
      }
    }
  }

  const Config* config_;
  MatchState game_;
  std::array<VisibleUnits, 2 * kTeamSize> visible_units_;  // Indexed by agent.
  int dropped_count_ = 0;  // Units that side 0's heroes had no slot for, summed over all steps.
};

}  // namespace
}  // namespace simyard::moba::match

std::unique_ptr<simyard::Pool> simyard::moba::make_match_pool(const std::string& name,
                                                              const Settings& settings,
                                                              const PoolOptions& options) {
  return std::make_unique<Batch<match::Match>>(name, settings, options);
}
