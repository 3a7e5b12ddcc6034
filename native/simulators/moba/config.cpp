#include "simulators/moba/config.hpp"

#include <algorithm>

namespace simyard::moba {
namespace {

int read_length(const Settings& cells) {
  return static_cast<int>(cells.as_float() * kPointsPerCell);
}
Vec read_position(const Settings& pair) {
  return {read_length(pair.as_list().at(0)), read_length(pair.as_list().at(1))};
}
Circle read_circle(const Settings& triple) {
  return {read_position(triple), read_length(triple.as_list().at(2))};
}

template <class ItemReader>
auto read_list(const Settings& list, ItemReader read_item) {
  std::vector<decltype(read_item(list))> items;
  for (const Settings& item : list.as_list()) items.push_back(read_item(item));
  return items;
}

Stats read_stats(const Settings& settings) {
  return {settings["health"].as_int(),      settings["mana"].as_int(),
          settings["damage"].as_int(),      settings["attack_period"].as_int(),
          read_length(settings["range"]),   read_length(settings["speed"]),
          settings["armor"].as_int(),       settings["resistance"].as_int(),
          settings["regeneration"].as_int()};
}

Stats operator+(const Stats& a, const Stats& b) {
  return {a.health + b.health,
          a.mana + b.mana,
          a.damage + b.damage,
          a.attack_period + b.attack_period,
          a.range + b.range,
          a.speed + b.speed,
          a.armor + b.armor,
          a.resistance + b.resistance,
          a.regeneration + b.regeneration};
}

Ability read_ability(const Settings& settings) {
  return {.embedding_index = settings["embedding_index"].as_int(),
          .range = read_length(settings["range"]),
          .radius = read_length(settings["radius"]),
          .cone_cosine = settings["cone_cosine"].as_float(),
          .friendly = settings["friendly"].as_bool(),
          .power = settings["power"].as_int(),
          .power_per_rank = settings["power_per_rank"].as_int(),
          .effect = settings["effect"].as_int(),
          .duration = settings["duration"].as_int(),
          .windup_steps = settings["windup_steps"].as_int(),
          .cooldown = settings["cooldown"].as_int(),
          .mana = settings["mana"].as_int()};
}

HeroData read_hero(const Settings& settings) {
  HeroData hero{};
  std::array<Stats, kGearCount> bonuses;
  for (int gear_index = 0; gear_index < kGearCount; ++gear_index) {
    const Settings& item = settings["gear"].as_list().at(gear_index);
    hero.gear[gear_index] = item["embedding_index"].as_int();
    hero.prices[gear_index] = item["price"].as_int();
    bonuses[gear_index] = read_stats(item);
  }
  for (int slot = 0; slot < kAbilityCount; ++slot) {
    hero.abilities[slot] = read_ability(settings["abilities"].as_list().at(slot));
  }
  // The last kLevelCount - 1 entries of `skill_order` are gained one per level. The earlier entries
  // are available from the start.
  const auto skill_order =
      read_list(settings["skill_order"], [](const Settings& slot) { return slot.as_int(); });
  const Stats growth = read_stats(settings["growth"]);
  for (int level = 0; level < kLevelCount; ++level) {
    auto& stats = hero.stats[level];
    stats[0] = level ? hero.stats[level - 1][0] + growth : read_stats(settings);
    for (int gear_index = 0; gear_index < kGearCount; ++gear_index) {
      stats[gear_index + 1] = stats[gear_index] + bonuses[gear_index];
    }
    for (int slot = 0; slot < kAbilityCount; ++slot) {
      hero.ranks[level][slot] =
          std::count(skill_order.begin(), skill_order.end() - (kLevelCount - 1 - level), slot);
    }
  }
  return hero;
}

Map read_map(const Settings& settings) {
  return {.half_size = read_position(settings["half_size"]),
          .fountain = read_position(settings["fountain"]),
          .lane_corners = read_list(settings["lane_corners"], read_position),
          .structures = read_list(settings["structures"], read_position),
          .camps = read_list(settings["camps"], read_position),
          .rune_spawns = read_list(settings["rune_spawns"], read_position),
          .forests = read_list(settings["forests"], read_circle),
          .plateaus = read_list(settings["plateaus"], read_circle)};
}

}  // namespace

GameData::GameData(const Settings& settings)
    : unit_data{},
      heroes(read_list(settings["heroes"], read_hero)),
      prices{},
      map(read_map(settings["map"])),
      time_limit(settings["time_limit"].as_int()),
      wave_period(settings["wave_period"].as_int()),
      wave_growth_percent(settings["wave_growth_percent"].as_int()),
      starting_gold(settings["starting_gold"].as_int()),
      gold_per_step(settings["gold_per_step"].as_int()),
      gold_per_100_damage(settings["gold_per_100_damage"].as_int()),
      kill_gold(settings["kill_gold"].as_int()),
      kill_experience(settings["kill_experience"].as_int()),
      level_cost(settings["level_cost"].as_int()),
      respawn_steps(settings["respawn_steps"].as_int()),
      respawn_steps_per_level(settings["respawn_steps_per_level"].as_int()) {
  for (int type = kMelee; const Settings& unit : settings["units"].as_list()) {
    unit_data.at(type++) = {read_stats(unit), unit["gold"].as_int(), unit["experience"].as_int()};
  }
  for (int consumable = 0; const Settings& price : settings["prices"].as_list()) {
    prices.at(consumable++) = price.as_int();
  }
}

}  // namespace simyard::moba
