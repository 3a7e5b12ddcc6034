#include "simulators/capcoal/config.hpp"

#include <algorithm>

#include "simulators/capcoal/obs_columns.hpp"

namespace simyard::capcoal {
namespace {

constexpr int kRulesVersion = 1;

Point read_point(const Settings& pair) {
  return {pair.as_list()[0].as_float(), pair.as_list()[1].as_float()};
}

SkillAmounts read_amounts(const Settings& list) {
  SkillAmounts amounts{};
  std::ranges::transform(list.as_list(), amounts.begin(), &Settings::as_float);
  return amounts;
}

Instance read_instance(const Settings& settings) {
  Instance instance;
  for (const Settings& agent : settings["agents"].as_list()) {
    instance.agents.push_back(
        {read_point(agent["home"]), agent["pace"].as_float(), read_amounts(agent["skills"])});
  }
  for (const Settings& task : settings["tasks"].as_list()) {
    instance.tasks.push_back(
        {read_point(task["position"]), task["duration"].as_float(), read_amounts(task["needs"])});
  }
  return instance;
}

// Samples each of the first `num_skills` amounts uniformly from 0..`max_amount` and caps it at
// `limit`. Resamples until at least one amount is nonzero.
SkillAmounts sample_amounts(Random& random, int num_skills, int max_amount,
                            const SkillAmounts& limit) {
  SkillAmounts amounts{};
  for (float total = 0; total == 0;) {
    for (int skill = 0; skill < num_skills; ++skill) {
      amounts[skill] = std::min<float>(random.uniform_int(max_amount + 1), limit[skill]);
      total += amounts[skill];
    }
  }
  return amounts;
}

}  // namespace

Config::Config(const Settings& settings)
    : num_agents(settings["agents"].as_int()),
      num_tasks(settings["tasks"].as_int()),
      num_skills(settings["skills"].as_int()),
      num_species(settings["species"].as_int()),
      max_need(settings["max_need"].as_int()),
      speed(settings["speed"].as_float()),
      max_duration(settings["max_duration"].as_float()),
      wait_timeout(settings["wait_timeout"].as_float()),
      time_limit(settings["time_limit"].as_float()),
      time_unit(settings["time_unit"].as_float()),
      followers(settings["followers"].as_bool()),
      shaping(settings["shaping"].as_bool()),
      observe_timetable(settings["obs_timetable"].as_bool()) {
  for (const Settings& instance : settings["instances"].as_list()) {
    fixed_instances.push_back(read_instance(instance));
  }
}

Spec Config::get_spec() const {
  const int num_slots = num_tasks + 1;
  std::vector<Field> obs = {
      make_table_field<EgoRow>("ego", {num_agents}, kPerAgent),
      make_table_field<OtherRow>("others", {num_agents}, kShared),
      make_table_field<TaskRow>("tasks", {num_slots}, kShared),
      make_kinds_field(num_slots),
      make_assigned_field(num_agents, num_slots),
      make_table_field<StateRow>("state", {}, kShared),
      make_field("skills", Type::kFloat32, {num_agents, num_skills}, kPerAgent),
      make_field("lacking", Type::kFloat32, {num_tasks, num_skills}, kShared)};
  if (observe_timetable) {
    obs.push_back(make_field("starts", Type::kFloat32, {num_tasks}, kShared));
    obs.push_back(make_field("crews", Type::kBool, {num_tasks, num_agents}, kShared));
    obs.push_back(make_field("returns", Type::kFloat32, {num_agents}, kShared));
  }
  return {.version = kRulesVersion,
          .agents = num_agents,
          .obs = obs,
          .heads = {{"task", num_slots}},
          .episode_metrics = {{"success", Type::kBool},
                              {"makespan", Type::kFloat32},
                              {"completion", Type::kFloat32},
                              {"distance", Type::kFloat32},
                              {"waiting", Type::kFloat32},
                              {"give_ups", Type::kInt32}}};
}

void Config::generate_instance(Instance& instance, Random random) const {
  SkillAmounts binary_limit, team_skills{};
  binary_limit.fill(1);
  for (int index = 0; index < num_agents; ++index) {
    AgentConfig& agent = instance.agents[index];
    agent = index < num_species ? AgentConfig{sample_point(random), 1 / speed,
                                              sample_amounts(random, num_skills, 1, binary_limit)}
                                : instance.agents[index % num_species];
    for (int skill = 0; skill < num_skills; ++skill) team_skills[skill] += agent.skills[skill];
  }
  for (TaskConfig& task : instance.tasks) {
    task = {sample_point(random), max_duration * random.uniform(),
            sample_amounts(random, num_skills, max_need, team_skills)};
  }
}

}  // namespace simyard::capcoal
