// Battle snapshots. Loading validates every field that an index, a loop bound or a position depends
// on.
#include <utility>

#include "core/archive.hpp"
#include "simulators/battle/battle.hpp"

namespace simyard::battle {
namespace {

// Saves or loads each field of `unit`, with its valid range. `archive` is a Saver or a Loader.
template <class AnyUnit, class Archive>
void visit_fields(AnyUnit& unit, const Config& config, int now, const Archive& archive) {
  archive(unit.type_index, 0, static_cast<int>(config.unit_types.size()) - 1, "a unit's kind");
  const UnitType& type = config.unit_types[unit.type_index];
  const auto visit_vector = [&](auto& value, Box box, const char* description) {
    archive(value.x, box.low.x, box.high.x, description);
    archive(value.y, box.low.y, box.high.y, description);
  };
  const auto visit_time = [&](auto& value) {
    archive(value, kDistantPast, kNever, "a unit's timer");
  };
  const auto visit_unit_index = [&](auto& value, int unit_count) {
    archive(value, kNoUnit, unit_count - 1, "a target");
  };
  const Box map_bounds = config.terrain.get_playable_bounds().shrink(kMinClearance),
            vector_bounds = {{-2, -2}, {2, 2}};
  visit_vector(unit.position, map_bounds, "a position");
  visit_vector(unit.goal, map_bounds, "a goal");
  visit_vector(unit.velocity, vector_bounds, "a velocity");
  visit_vector(unit.facing, vector_bounds, "a facing");
  archive(unit.health, 0.0f, type.health, "a unit's health");
  archive(unit.shield, 0.0f, type.shield, "a unit's shield");
  archive(unit.energy, 0.0f, type.healer.max_energy, "a unit's energy");
  archive(unit.current_speed, 0.0f, type.speed, "a unit's speed");
  visit_unit_index(unit.target, config.count_units());
  archive(unit.is_target_locked, 0, 1, "a unit's order");
  archive(unit.has_goal, 0, 1, "a unit's order");
  archive(unit.cooldown_end, 0.0f, now + type.weapon.period + kMaxAttackDelayLoops + 1,
          "a cooldown");
  archive(unit.wind_up_start, 0.0f, static_cast<float>(now), "a wind-up");
  visit_time(unit.wind_up_end);
  visit_time(unit.aim_time);
  visit_time(unit.backswing_end);
  visit_time(unit.last_hit_time);
  visit_time(unit.next_scan_time);
  visit_time(unit.last_alert_time);
  visit_time(unit.attack.next_hit_time);
  visit_time(unit.attack.fire_time);
  archive(unit.attack.hit_count, 0, type.weapon.hit_count, "a count of hits");
  visit_unit_index(unit.attack.victim, config.count_units());
  visit_vector(unit.attack.impact_position, {{0, 0}, map_bounds.high}, "a shot's aim");
  archive(unit.last_action, -1, kFirstTarget + kMaxUnitsPerSide - 1, "a last action");
  visit_unit_index(unit.spotter, config.count_units());
  archive(unit.visibility_seed, 0, std::numeric_limits<int>::max(), "a sighting");
  archive(unit.shots_since_fleeing, kNotFleeing, kMaxShotsWhileFleeing, "a count of shots");
}

template <class AnyCounters, class Archive>
void visit_fields(AnyCounters& counters, const Config& config, const Archive& archive) {
  constexpr float kMaxCounterValue = 1e30f;
  for (auto& value : counters.values) archive(value, 0.0f, kMaxCounterValue, "a metric counter");
  for (const auto& [type_index, _] : config.healable_types) {
    archive(counters.healing_by_type[type_index], 0.0f, kMaxCounterValue, "a metric counter");
  }
}

// Validates the invariants that involve more than one field.
void validate_consistency(const Config& config, const State& state) {
  for (int id = 0; id < config.count_units(); ++id) {
    const Unit& unit = state.units[id];
    const UnitType& type = config.unit_types[unit.type_index];
    const auto is_on_target_side = [&](int target) {
      return target != kNoUnit &&
             (config.get_side(target) == config.get_side(id)) == type.is_healer();
    };
    Reader::require(unit.target == kNoUnit || (unit.is_alive() && is_on_target_side(unit.target) &&
                                               state.units[unit.target].is_alive()),
                    "a target");
    Reader::require(!unit.is_target_locked || unit.target != kNoUnit, "a locked target");
    Reader::require(unit.aim_time == kNever || unit.target != kNoUnit, "an aim");
    Reader::require(unit.wind_up_end == kNever || (unit.target != kNoUnit && !type.is_healer()),
                    "a wind-up");
    Reader::require(
        unit.attack.next_hit_time == kNever || (unit.attack.hit_count > 0 && !type.is_healer()),
        "a shot");
    const bool has_shot =
        unit.attack.next_hit_time != kNever || unit.attack.fire_time != kDistantPast;
    Reader::require(
        !has_shot || type.weapon.blast_radius > 0 || is_on_target_side(unit.attack.victim),
        "a shot");
    Reader::require(type.weapon.blast_radius == 0 || !unit.is_alive() || !has_shot, "a burst");
    const std::size_t side = config.get_side(id);
    const Config& team = side < config.team_configs.size() ? config.team_configs[side] : config;
    const bool has_acted = state.step_count > 0 && std::cmp_less(side, config.count_agent_teams());
    Reader::require(unit.last_action < team.action_count && (!has_acted || unit.last_action >= 0),
                    "a last action");
  }
}

// Reads a permutation of the unit indices in which the enemies come first.
std::vector<int> read_enemy_view_order(const Config& config, Reader& reader) {
  std::vector<int> order;
  std::array<bool, kMaxUnits> is_listed{};
  for (int index = 0; index < config.count_units(); ++index) {
    const Side side = index < config.enemy_count ? kEnemies : kAllies;
    order.push_back(reader.read_in_range(config.get_side_begin(side), config.get_side_end(side) - 1,
                                         "the order of units"));
    Reader::require(!std::exchange(is_listed[order.back()], true), "the order of units");
  }
  return order;
}

}  // namespace

void Battle::save(Writer& writer) const {
  writer.write(config_->fingerprint);
  writer.write(state_.random);
  writer.write(state_.step_count);
  writer.write(state_.now);
  const Saver saver{writer};
  visit_fields(state_.counters, *config_, saver);
  for (const Unit& unit : state_.units) visit_fields(unit, *config_, state_.now, saver);
  if (config_->opponent == Controller::kMixed) writer.write(static_cast<int>(opponent_));
  if (opponent_ == Controller::kBuiltin) return;
  for (const int unit_index : enemy_view_order_) writer.write(unit_index);
}

void Battle::load(Reader& reader) {
  if (reader.read<std::uint64_t>() != config_->fingerprint) {
    throw_error<SnapshotError>(
        "the snapshot is of a battle on another map, or with other units or another opponent");
  }
  state_.random = reader.read<Random>();
  state_.step_count = reader.read_in_range(0, config_->step_limit - 1, "the count of steps");
  state_.now = reader.read_in_range(0, state_.step_count * kMaxLoopsPerStep, "the time");
  const Loader loader{reader};
  visit_fields(state_.counters, *config_, loader);
  state_.units.resize(config_->count_units());
  for (Unit& unit : state_.units) visit_fields(unit, *config_, state_.now, loader);
  validate_consistency(*config_, state_);
  opponent_ = config_->opponent;
  if (opponent_ == Controller::kMixed) {
    opponent_ = static_cast<Controller>(
        reader.read_in_range(0, static_cast<int>(Controller::kBuiltin), "the opponent"));
  }
  if (opponent_ != Controller::kBuiltin)
    enemy_view_order_ = read_enemy_view_order(*config_, reader);
}

}  // namespace simyard::battle
