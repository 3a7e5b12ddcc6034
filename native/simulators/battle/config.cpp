#include "simulators/battle/config.hpp"

#include <cmath>

#include "simulators/battle/agent_state.hpp"
#include "simulators/battle/deployment.hpp"
#include "simulators/battle/metrics.hpp"
#include "simulators/battle/team_view.hpp"

namespace simyard::battle {
namespace {

constexpr int kRulesVersion = 4;

float read_rate_per_loop(const Settings& per_second) {
  return per_second.as_float() / kLoopsPerSecond;
}
int read_duration_in_loops(const Settings& seconds) {
  return static_cast<int>(std::ceil(seconds.as_float() * kLoopsPerSecond));
}
Vec read_point(const Settings& pair) {
  return {pair.as_list().at(0).as_float(), pair.as_list().at(1).as_float()};
}

Weapon read_weapon(const Settings& weapon) {
  Weapon result{.hit_count = weapon["hits"].as_int(),
                .hit_interval = read_duration_in_loops(weapon["hit_interval"]),
                .hit_delay = read_duration_in_loops(weapon["hit_delay"]),
                .period = weapon["period"].as_float() * kLoopsPerSecond,
                .wind_up = read_duration_in_loops(weapon["wind_up"]),
                .backswing = read_duration_in_loops(weapon["backswing"]),
                .wind_up_range_bonus = weapon["slack"].as_float(),
                .engaged_range_bonus = weapon["grip"].as_float(),
                .missile_speed = read_rate_per_loop(weapon["missile_speed"]),
                .beam_half_length = weapon["sweep"].as_float(),
                .blast_radius = weapon["burst"].as_float(),
                .auto_fire = weapon["auto_fire"].as_bool()};
  int victim_type = 0;
  for (const Settings& damage : weapon["damage"].as_list()) {
    result.damage.at(victim_type) = damage.as_float();
    result.target_type_mask |=
        static_cast<std::int32_t>(std::uint32_t{damage.as_float() > 0} << victim_type++);
  }
  return result;
}

Healer read_healer(const Settings& healer) {
  return {.rate = read_rate_per_loop(healer["rate"]),
          .cost = healer["cost"].as_float(),
          .initial_energy = healer["first_energy"].as_float(),
          .max_energy = healer["most_energy"].as_float(),
          .energy_regeneration = read_rate_per_loop(healer["recharge"])};
}

UnitType read_unit_type(const Settings& type) {
  return {
      .health = type["health"].as_float(),
      .shield = type["shield"].as_float(),
      .armor = type["armour"].as_float(),
      .regeneration = read_rate_per_loop(type["regeneration"]),
      .radius = type["radius"].as_float(),
      .speed = read_rate_per_loop(type["speed"]),
      .acceleration = read_rate_per_loop(type["acceleration"]) / kLoopsPerSecond,
      .movement_type = type["gait"].as_enum<UnitType::MovementType>({"walks", "strides", "flies"}),
      .role = type["role"].as_int(),
      .healable = type["healable"].as_bool(),
      .regenerates = type["recovers"].as_bool(),
      .range = type["range"].as_float(),
      .scan_range = type["scan"].as_float(),
      .weapon = type["weapon"].is_none() ? Weapon{} : read_weapon(type["weapon"]),
      .healer = type["healer"].is_none() ? Healer{} : read_healer(type["healer"]),
      .sight_range = type["sight"].as_float(),
      .target_range = type["target_range"].as_float(),
      .cooldown_or_energy_scale = type["gauge_scale"].as_float(),
      .type_column = {type["ally_column"].as_int(), type["enemy_column"].as_int()}};
}

std::vector<UnitGroup> read_groups(const Settings& groups) {
  std::vector<UnitGroup> result;
  for (const Settings& group : groups.as_list()) {
    result.push_back({group["kind"].as_int(), group["count"].as_int(), read_point(group["at"])});
  }
  return result;
}

TeamDistribution read_team_distribution(const Settings& team_distribution) {
  TeamDistribution result{{}, team_distribution["surrounded"].as_float()};
  for (const Settings& entry : team_distribution["entries"].as_list()) {
    result.entries.push_back(
        {entry["kind"].as_int(), entry["weight"].as_float(), entry["support"].as_bool()});
  }
  return result;
}

ObservationConfig read_observation_config(const Settings& settings) {
  return {
      .has_shields = {settings["ally_shields"].as_bool(), settings["enemy_shields"].as_bool()},
      .type_count = settings["types"].as_int(),
      .obs_width = {settings["ally_width"].as_int(), settings["enemy_width"].as_int()},
      .state_width = {settings["ally_features"].as_int(), settings["enemy_features"].as_int()},
      .all_health = settings["obs_all_health"].as_bool(),
      .own_health = settings["obs_own_health"].as_bool() || settings["obs_all_health"].as_bool(),
      .own_position = settings["obs_own_pos"].as_bool(),
      .pathing = settings["obs_pathing_grid"].as_bool(),
      .heights = settings["obs_terrain_height"].as_bool(),
      .obs_last_action = settings["obs_last_action"].as_bool(),
      .obs_timestep = settings["obs_timestep_number"].as_bool(),
      .state_last_action = settings["state_last_action"].as_bool(),
      .state_timestep = settings["state_timestep_number"].as_bool(),
      .units = settings["obs_units"].as_bool(),
      .roles = settings["obs_roles"].as_bool(),
      .behavior_metrics = settings["behaviours"].as_bool(),
      .agent_state = settings["obs_agent_state"].as_bool(),
      .advice = settings["advice"].as_bool(),
      .sharing_probability = settings["prob_obs_enemy"].as_float(),
      .far_targets = settings["far_targets"].as_enum<ObservationConfig::FarTargets>(
          {"masked", "ignored", "chased"}),
      .raw_actions = settings["raw_actions"].as_bool()};
}

RewardConfig read_reward_config(const Settings& settings) {
  return {.form = settings["reward_form"].as_enum<RewardConfig::Form>({"smac", "global", "local"}),
          .neighbor_count = settings["reward_neighbours"].as_int(),
          .sparse = settings["reward_sparse"].as_bool(),
          .only_positive = settings["reward_only_positive"].as_bool(),
          .regeneration = settings["reward_regeneration"].as_bool(),
          .kill_value = settings["reward_death_value"].as_float(),
          .win = settings["reward_win"].as_float(),
          .defeat = settings["reward_defeat"].as_float(),
          .negative_scale = settings["reward_negative_scale"].as_float(),
          .approach = settings["reward_approach"].as_float(),
          .health_gap = settings["reward_health_gap"].as_float(),
          .ally_death = settings["reward_death_penalty"].as_float(),
          .scaled_max_return =
              settings["reward_scale"].as_bool() ? settings["reward_scale_rate"].as_float() : 0,
          .team_weight = settings["team_weight"].as_float()};
}

Terrain read_terrain(const Settings& settings) {
  return {settings["terrain"].as_list(), settings["border"].as_int()};
}

Controller read_controller(const Settings& name) {
  return name.as_enum<Controller>({kScriptNames[0], kScriptNames[1], kScriptNames[2],
                                   kScriptNames[3], "builtin", "mixed", "agent"});
}

std::vector<Field> get_mask_fields(const Spec& spec) {
  const Layout layout(spec);
  return {layout.step.begin() + layout.masks, layout.step.begin() + layout.status};
}

}  // namespace

Config::Config(const Settings& settings) : Config(settings, read_terrain(settings)) {
  if (!team_distribution) initial_units = create_initial_units(*this);
  if (!settings["teams"].is_none()) create_team_configs(settings["teams"].as_list());
}

Config::Config(const Settings& settings, Terrain map_terrain)
    : terrain(std::move(map_terrain)),
      groups{read_groups(settings["ally_groups"]), read_groups(settings["enemy_groups"])},
      placements(read_groups(settings["placements"])),
      hunt(settings["hunt"].as_enum<Hunt>({"none", "nearest", "random"})),
      ally_count(settings["allies"].as_int()),
      enemy_count(settings["enemies"].as_int()),
      action_count(settings["actions"].as_int()),
      step_limit(settings["limit"].as_int()),
      loops_per_step(settings["step_mul"].as_int()),
      kill_loop(settings["kill_loop"].as_int()),
      move_amount(settings["move_amount"].as_float()),
      retreat_below(settings["retreat_below"].as_float()),
      obs_config(read_observation_config(settings)),
      rewards(read_reward_config(settings)),
      obs_size(settings["obs_size"].as_int()),
      state_size(settings["state_size"].as_int()),
      fingerprint(std::stoull(settings["fingerprint"].as_string(), nullptr, 16)),
      opponent(read_controller(settings["opponent"])) {
  for (const Settings& type : settings["kinds"].as_list())
    unit_types.push_back(read_unit_type(type));
  for (const UnitType& type : unit_types) {
    for (const UnitType& other : unit_types) {
      const float closing_distance =
          std::max(type.speed * kMaxLookaheadLoops, type.speed + other.speed);
      interaction_radius =
          std::max(interaction_radius, type.radius + other.radius + closing_distance);
    }
  }
  for (const Settings& heal_target : settings["patients"].as_list()) {
    healable_types.emplace_back(heal_target["kind"].as_int(), heal_target["name"].as_string());
  }
  if (const Settings& box = settings["objective"]; !box.is_none()) {
    objective = {read_point(box.as_list().at(0)), read_point(box.as_list().at(1))};
  }
  if (!settings["lottery"].is_none()) {
    team_distribution = read_team_distribution(settings["lottery"]);
  }
}

void Config::create_team_configs(const Settings::List& team_settings) {
  for (const Settings& settings : team_settings) {
    Config team(settings, team_configs.empty() ? terrain : read_terrain(settings));
    team.initial_units = create_initial_allies(team);
    team_configs.push_back(std::move(team));
  }
  const Spec spec = get_spec();
  for (int side = 0; side < count_agent_teams(); ++side) {
    Config& team = team_configs.at(side);
    const Spec team_spec = team.get_one_team_spec();
    team.obs_slices = compute_field_slices(spec.obs, team_spec.obs, static_cast<Side>(side));
    team.mask_slices = compute_field_slices(get_mask_fields(spec), get_mask_fields(team_spec),
                                            static_cast<Side>(side));
  }
}

Spec Config::get_spec() const {
  if (team_configs.empty()) return get_one_team_spec();
  const Spec spec = team_configs[kAllies].get_one_team_spec();
  return opponent == Controller::kAgent
             ? concatenate_specs(spec, team_configs.at(kEnemies).get_one_team_spec())
             : spec;
}

Spec Config::get_one_team_spec() const {
  Spec spec{
      .version = kRulesVersion,
      .agents = ally_count,
      .obs = {{"agent", Type::kFloat32, {ally_count, obs_size}, -1, 1},
              {.name = "state", .type = Type::kFloat32, .shape = {state_size}, .per_agent = false}},
      .heads = {{"action", action_count}},
      .episode_metrics = {{"won", Type::kBool},
                          {"score", Type::kFloat32},
                          {"dead_allies", Type::kInt32},
                          {"dead_enemies", Type::kInt32},
                          {"healing", Type::kFloat32}}};
  if (opponent == Controller::kAgent) spec.episode_metrics.push_back({"lost", Type::kBool});
  if (kill_loop >= 0) spec.heads.push_back({"kill", 2});
  if (obs_config.units) {
    spec.obs.push_back({.name = "units",
                        .type = Type::kFloat32,
                        .shape = {count_units(), kUnitColumnCount},
                        .per_agent = false});
    spec.obs.push_back({.name = "in_range",
                        .type = Type::kBool,
                        .shape = {ally_count, action_count},
                        .per_agent = false});
  }
  const auto add_label_field = [&](const char* name, int max_label) {
    spec.obs.push_back(
        {name, Type::kUint8, {ally_count}, 0, static_cast<double>(max_label), false});
  };
  if (obs_config.roles) add_label_field("role", kRoleCount - 1);
  if (obs_config.behavior_metrics) {
    add_label_field("engagement", kFiring);
    std::ranges::copy(get_behavior_metric_fields(*this), std::back_inserter(spec.episode_metrics));
  }
  // These are privileged, so they are not per-agent fields, which a policy reads by default.
  if (obs_config.agent_state) {
    spec.obs.push_back({.name = "agent_state",
                        .type = Type::kFloat32,
                        .shape = {ally_count, get_agent_state_size(*this)},
                        .per_agent = false});
  }
  for (const char* name : std::span(kScriptNames).first(obs_config.advice * kScriptNames.size())) {
    spec.obs.push_back({std::string("advice_") + name,
                        Type::kInt32,
                        {ally_count, static_cast<int>(spec.heads.size())},
                        0,
                        action_count - 1.0,
                        false});
  }
  return spec;
}

}  // namespace simyard::battle
