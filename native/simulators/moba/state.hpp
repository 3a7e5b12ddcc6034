// The game state that both modes share, and the queries that rules and scripts run on it.
#pragma once

#include <algorithm>

#include "core/random.hpp"
#include "core/simulator.hpp"
#include "simulators/moba/config.hpp"

namespace simyard::moba {

constexpr int kNoUnit = -1, kNeutralSide = 2;
constexpr int kFountainRadius = 3 * kPointsPerCell, kMaxElapsedSteps = 255;

// The unit slot layout of a mode. Each side's slots hold, in order: heroes, towers, the base, the
// courier (if any) and minions.
template <int TeamSize, int LaneCount, int TierCount, int SlotsPerSide, int NeutralCount>
struct ModeLayout {
  static constexpr int kTeamSize = TeamSize, kLaneCount = LaneCount, kTierCount = TierCount;
  static constexpr int kSlotsPerSide = SlotsPerSide, kNeutralCount = NeutralCount,
                       kUnitCount = 2 * kSlotsPerSide + kNeutralCount;
  static constexpr bool kHasCourier = kTeamSize > 1;
  static constexpr int kBaseSlot = kTeamSize + kLaneCount * kTierCount,
                       kCourierSlot = kBaseSlot + 1;
  static constexpr int kFirstMinionSlot = kCourierSlot + kHasCourier;

  static constexpr std::uint64_t make_slot_mask(int from, int to) {
    return (1ull << to) - (1ull << from);
  }
  static constexpr std::uint64_t kHeroMask = make_slot_mask(0, kTeamSize),
                                 kMinionMask = make_slot_mask(kFirstMinionSlot, kSlotsPerSide);
  static constexpr std::uint64_t kStructureMask = make_slot_mask(kTeamSize, kBaseSlot + 1);
};

SIMYARD_EXPORT_ENUM(moba, Animation, std::uint8_t, kIdle, kWalking, kAttacking, kCasting,
                    kTeleporting, kStunned, kDead);
constexpr int kAnimationCount = kDead + 1;

struct Unit {
  std::int16_t max_health = 1;
  std::uint8_t type = kEmptyType, lane = 0;  // Lanes count from the left in the side's frame.
  std::uint8_t animation = kIdle;
  std::uint8_t attack_cooldown_frames = 0;
  std::int8_t target = kNoUnit;
  std::int8_t last_attacker = kNoUnit;  // The last hero that damaged this unit.
  std::uint8_t steps_since_hero_hit = kMaxElapsedSteps, steps_since_damage = kMaxElapsedSteps;
  std::int8_t facing_x = 0, facing_y = 0;  // Length: kPointsPerCell.
};

// The count of each consumable, followed by the number of gear items.
using Inventory = std::array<std::uint8_t, kConsumableCount + 1>;

struct Hero {
  std::int32_t gold = 0, unspent_gold = 0;  // `gold` is the total earned.
  std::int32_t experience = 0;
  std::int32_t hero_damage = 0;  // Total damage dealt to heroes.
  std::uint16_t kills = 0, deaths = 0, last_hits = 0, buyback_cooldown = 0;
  std::int16_t mana = 0;
  std::int16_t aim_x = 0, aim_y = 0;  // The center of a circular cast, or the direction of a cone.
  std::uint8_t cast_slot = 0, cast_timer = 0;  // The timer counts steps until the cast resolves.
  std::uint8_t cast_resolved = 0;              // Whether a cast resolved in this step.
  std::uint8_t level = 0;                      // Zero-based.
  std::uint8_t respawn_steps = 0;
  std::uint8_t teleport_timer = 0, teleport_destination = 0;  // Steps left; structure index.
  std::uint8_t steps_since_aggression = kMaxElapsedSteps;     // Since it last damaged a hero.
  std::array<std::uint8_t, kAbilityCount> cooldowns{};
  std::array<std::uint8_t, kEffectCount> effects{};  // Remaining steps of each effect.
  Inventory inventory{}, stash{}, courier_cargo{};
  std::array<std::uint8_t, 3> padding{};  // Explicit, so that snapshot bytes are deterministic.

  int get_gear_count() const { return inventory[kConsumableCount]; }
  void add_gold(int amount) {
    gold += amount;
    unspent_gold += amount;
  }
};

// The mutable state. Snapshots store its bytes, so its layout is part of the snapshot format.
template <class Mode>
struct State {
  Random random;
  std::int32_t step_count = 0;
  std::array<std::uint16_t, 2> glyph_timers{};  // Remaining steps of structure invulnerability.
  std::array<std::int16_t, Mode::kUnitCount> x{}, y{}, health{};
  std::array<Unit, Mode::kUnitCount> units{};
  std::array<Hero, 2 * Mode::kTeamSize> heroes{};
};

template <class Mode>
struct Game : State<Mode> {
  explicit Game(const GameData& game_data) : data(&game_data) {}

  static int get_side(int id) { return id / Mode::kSlotsPerSide; }
  static int get_slot(int id) { return id % Mode::kSlotsPerSide; }
  static int get_id(int side, int slot) { return side * Mode::kSlotsPerSide + slot; }
  static std::uint64_t get_slot_bit(int id) { return 1ull << get_slot(id); }
  static bool is_hero(int id) {
    return id < 2 * Mode::kSlotsPerSide && get_slot(id) < Mode::kTeamSize;
  }
  static bool is_structure(int id) {
    return id < 2 * Mode::kSlotsPerSide && get_slot_bit(id) & Mode::kStructureMask;
  }
  static UnitSet get_team(int side) { return {Mode::kHeroMask, get_id(side, 0)}; }

  Hero& get_hero(int id) { return this->heroes[get_side(id) * Mode::kTeamSize + get_slot(id)]; }
  const Hero& get_hero(int id) const {
    return this->heroes[get_side(id) * Mode::kTeamSize + get_slot(id)];
  }
  const HeroData& get_hero_data(int id) const {
    return data->heroes[this->units[id].type - kNonHeroTypeCount];
  }
  const Stats& get_stats(int id) const {
    if (!is_hero(id)) return data->unit_data[this->units[id].type].stats;
    return get_hero_data(id).stats[get_hero(id).level][get_hero(id).get_gear_count()];
  }
  int get_ability_rank(int id, int slot) const {
    return get_hero_data(id).ranks[get_hero(id).level][slot];
  }

  // Returns the side that wins ties in the current state. Does not advance the random generator.
  int get_tie_break_side() const {
    return static_cast<int>(this->random.derive_stream(0).uniform_int(2));
  }

  Vec get_position(int id) const { return {this->x[id], this->y[id]}; }
  bool is_alive(int id) const { return this->health[id] > 0; }
  int get_health_percent(int id) const {
    return 100 * this->health[id] / this->units[id].max_health;
  }
  float get_health_fraction(int id) const {
    return static_cast<float>(this->health[id]) / this->units[id].max_health;
  }
  bool is_at_fountain(int id) const {
    return is_within(get_position(id) - flip_for_side(data->map.fountain, get_side(id)),
                     kFountainRadius);
  }
  bool can_act(int id) const {
    return is_alive(id) && !get_hero(id).effects[kStun] && !get_hero(id).teleport_timer;
  }
  bool can_cast(int id, int slot) const {
    const Hero& caster = get_hero(id);
    return get_ability_rank(id, slot) && !caster.cooldowns[slot] && !caster.cast_timer &&
           caster.mana >= get_hero_data(id).abilities[slot].mana;
  }

  UnitSet get_living(int side) const { return {living_masks_[side], get_id(side, 0)}; }

  // Returns the living units of `side` within `radius` of `center`. This is the hot path of every
  // spatial query, so it is written to be vectorized.
  UnitSet find_in_radius(int side, Vec center, int radius) const {
    const int first_id = get_id(side, 0);
    if (side == kNeutralSide) {
      return get_living(side) & compute_radius_mask<Mode::kNeutralCount>(first_id, center, radius);
    }
    constexpr int kLowSlotCount = std::min(Mode::kSlotsPerSide, 32);
    const std::uint64_t high_bits = compute_radius_mask<Mode::kSlotsPerSide - kLowSlotCount>(
        first_id + kLowSlotCount, center, radius);
    return get_living(side) & (compute_radius_mask<kLowSlotCount>(first_id, center, radius) |
                               high_bits << kLowSlotCount);
  }

  int find_nearest(UnitSet unit_set, Vec position) const {
    return find_min_cost(unit_set,
                         [&](int id) { return squared_length(get_position(id) - position); });
  }
  int find_weakest(UnitSet unit_set) const {
    return find_min_cost(unit_set, [&](int id) { return this->health[id]; });
  }
  // Returns the unit with the lowest `cost`, or kNoUnit if the set is empty. The lowest ID wins
  // ties.
  static int find_min_cost(UnitSet unit_set, const auto& cost) {
    std::int64_t min_key = INT64_MAX;
    for (const int id : unit_set) min_key = std::min(min_key, std::int64_t{cost(id)} * 256 + id);
    return unit_set ? static_cast<int>(min_key & 255) : kNoUnit;
  }

  // Returns the slots of `side` that can take damage. A tower is invulnerable while the previous
  // tower in its lane is alive. The base is invulnerable until one lane has no towers left.
  std::uint64_t get_vulnerable_mask(int side) const {
    std::uint64_t vulnerable_mask = ~Mode::kStructureMask;
    for (int lane = 0; lane < Mode::kLaneCount; ++lane) {
      const int outermost_slot = Mode::kTeamSize + lane * Mode::kTierCount;
      const auto living_towers =
          living_masks_[side] &
          Mode::make_slot_mask(outermost_slot, outermost_slot + Mode::kTierCount);
      vulnerable_mask |= living_towers ? living_towers & -living_towers : 1ull << Mode::kBaseSlot;
    }
    return vulnerable_mask;
  }

  // Returns the enemy minions in a structure's range. The structure targets them before heroes, and
  // takes full damage from heroes only while there are any.
  UnitSet find_attacking_minions(int structure_id) const {
    return find_in_radius(1 - get_side(structure_id), get_position(structure_id),
                          get_stats(structure_id).range) &
           Mode::kMinionMask;
  }

  bool is_base_destroyed(int side) const { return !is_alive(get_id(side, Mode::kBaseSlot)); }
  bool has_won(int side) const { return is_base_destroyed(1 - side) && !is_base_destroyed(side); }
  EpisodeStatus get_episode_status() const {
    if (is_base_destroyed(0) || is_base_destroyed(1)) return EpisodeStatus::kTerminated;
    return this->step_count >= data->time_limit ? EpisodeStatus::kTruncated : EpisodeStatus::kNone;
  }

  void set_position(int id, Vec position) {
    position = clamp_to_map(position);
    this->x[id] = static_cast<std::int16_t>(position.x);
    this->y[id] = static_cast<std::int16_t>(position.y);
  }
  Vec clamp_to_map(Vec position) const {
    return {std::clamp(position.x, -get_max_position().x, get_max_position().x),
            std::clamp(position.y, -get_max_position().y, get_max_position().y)};
  }
  Vec get_max_position() const {
    return data->map.half_size - Vec{kPointsPerCell / 2, kPointsPerCell / 2};
  }

  void spawn_unit(int id, int type, Vec position, int health, int lane = 0) {
    this->units[id] = {.max_health = static_cast<std::int16_t>(health),
                       .type = static_cast<std::uint8_t>(type),
                       .lane = static_cast<std::uint8_t>(lane)};
    set_position(id, position);
    set_health(id, health);
  }
  void set_health(int id, int health) {
    this->health[id] =
        static_cast<std::int16_t>(std::clamp<int>(health, 0, this->units[id].max_health));
    auto& bits = living_masks_[get_side(id)];
    bits = is_alive(id) ? bits | get_slot_bit(id) : bits & ~get_slot_bit(id);
  }
  void set_state(const State<Mode>& state) {
    static_cast<State<Mode>&>(*this) = state;
    for (int id = 0; id < Mode::kUnitCount; ++id) set_health(id, this->health[id]);
  }

  const GameData* data;

 private:
  template <int kCount>
  std::uint32_t compute_radius_mask(int first_id, Vec center, int radius) const {
    static constexpr auto kBits = [] {
      std::array<std::uint32_t, 32> bits{};
      for (int index = 0; index < 32; ++index) bits[index] = 1u << index;
      return bits;
    }();
    const std::int16_t *xs = this->x.data() + first_id, *ys = this->y.data() + first_id;
    std::uint32_t mask = 0;
#pragma GCC unroll 1  // Otherwise GCC unrolls the loop before it can vectorize it.
    for (int index = 0; index < kCount; ++index) {
      const int dx = xs[index] - center.x, dy = ys[index] - center.y;
      mask |= kBits[index] & -std::uint32_t{dx * dx + dy * dy <= radius * radius};
    }
    return mask;
  }

  std::array<std::uint64_t, 3> living_masks_{};  // One bit per slot, indexed by side.
};

}  // namespace simyard::moba
