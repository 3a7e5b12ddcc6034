#include "simulators/delivcoal/config.hpp"

#include <algorithm>
#include <limits>

#include "simulators/delivcoal/metric_counters.hpp"
#include "simulators/delivcoal/obs_columns.hpp"

namespace simyard::delivcoal {
namespace {

constexpr int kRulesVersion = 1;

Range read_range(const Settings& pair) {
  return {pair.as_list()[0].as_float(), pair.as_list()[1].as_float()};
}
IntRange read_int_range(const Settings& pair) {
  return {pair.as_list()[0].as_int(), pair.as_list()[1].as_int()};
}

Reconfiguration read_reconfiguration(const Settings& settings) {
  const Settings& gate = settings["gate"];
  return {
      .trigger = gate["trigger"].as_enum<Trigger>({"never", "tick", "period", "event", "urgency"}),
      .every_tick = gate["every_tick"].as_bool(),
      .learned = gate["learned"].as_bool(),
      .gate_head = gate["head"].as_bool(),
      .soft = gate["soft"].as_bool(),
      .must_leave = gate["must_leave"].as_bool(),
      .cost = gate["costs"].as_bool() ? settings["gate_cost"].as_float() : 0,
      .period = settings["period"].as_int(),
      .urgent_within = settings["urgent_within"].as_int(),
      .commitment = settings["commitment"].as_int()};
}

const SectorTable& get_sector_table() {
  static const SectorTable sector_table;
  return sector_table;
}

}  // namespace

Config::Config(const Settings& settings)
    : num_agents(settings["agents"].as_int()),
      num_tasks(settings["tasks"].as_int()),
      speed(read_range(settings["speed"])),
      sensor(read_range(settings["sensor"])),
      capacity(read_int_range(settings["capacity"])),
      demand(read_int_range(settings["demand"])),
      deadline(read_int_range(settings["deadline"])),
      exploration(settings["exploration"].as_enum<Exploration>({"relative", "fixed", "nearest"})),
      reach(settings["reach"].as_float()),
      coverage(settings["coverage"].as_bool()),
      needless_explore(settings["needless_explore"].as_bool()),
      all_visible(settings["all_visible"].as_bool() || settings["delivery_only"].as_bool()),
      delivery_only(settings["delivery_only"].as_bool()),
      idling(settings["idle"].as_enum<Idling>({"allowed", "forbidden", "limited"})),
      idle_limit(settings["idle_limit"].as_int()),
      idle_position(settings["idle_at"].as_enum<IdlePosition>({"here", "depot", "centre"})),
      second_wave(settings["second_wave"].as_int()),
      wave_tick(settings["wave_tick"].as_int()),
      energy(settings["energy"].is_none() ? std::numeric_limits<float>::infinity()
                                          : settings["energy"].as_float()),
      unloading(
          settings["unloading"].as_enum<Unloading>({"in_order", "proportional", "redistributed"})),
      reconfiguration(read_reconfiguration(settings)),
      observe_reconfiguration(settings["obs_reconfiguration"].as_bool()),
      time_cost(settings["time_cost"].as_float()),
      idle_penalty(settings["idle_penalty"].as_float()),
      served_reward(settings["served_reward"].as_float()),
      success_reward(settings["success_reward"].as_float()),
      search_cost(settings["search_cost"].as_float()),
      sweep_reward(settings["sweep_reward"].as_float()),
      sector_table(get_sector_table()) {}

Spec Config::get_spec() const {
  Spec spec{
      .version = kRulesVersion,
      .agents = num_agents,
      .obs = {make_table_field<EgoRow>("ego", {num_agents}, kPerAgent),
              make_table_field<OtherRow>("others", {num_agents, num_agents}, kPerAgent),
              make_table_field<TaskRow>("tasks", {num_agents, get_slot_count()}, kPerAgent),
              make_kinds_field(get_slot_count()), make_assigned_field(num_agents, get_slot_count()),
              make_table_field<StateRow>("state", {}, kShared),
              make_table_field<DeliveryRow>("deliveries", {num_tasks}, kShared)},
      .heads = {{"task", get_slot_count()}},
      .episode_metrics = {{"success", Type::kBool}}};
  if (observe_reconfiguration) {
    spec.obs.push_back(
        make_table_field<ReconfigurationRow>("reconfiguration", {num_agents}, kPerAgent));
  }
  if (reconfiguration.soft) {
    spec.obs.push_back(make_field("may_keep", Type::kBool, {num_agents}, kPerAgent));
  }
  if (reconfiguration.gate_head) spec.heads.push_back({"gate", 2});
  for (const char* name : kMetricNames) spec.episode_metrics.push_back({name, Type::kFloat32});
  return spec;
}

}  // namespace simyard::delivcoal
