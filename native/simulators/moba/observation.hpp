// Writes the observation of one side of moba/5v5, as bytes in the side's own frame.
// obs_columns.hpp defines the columns. A row whose first byte is 0 is padding.
#pragma once

#include <utility>

#include "core/simulator.hpp"
#include "simulators/moba/match_step.hpp"
#include "simulators/moba/obs_columns.hpp"
#include "simulators/moba/visible_units.hpp"

namespace simyard::moba::match {

static_assert(sizeof(SharedUnitColumns::health_) == kHistoryLength);
static_assert(sizeof(RawRow::structure_) == kStructureCount);

constexpr int kItemSlots = kConsumableCount + kGearCount, kAbilityBytes = 4;

// Field indices. The first kGroupCount fields are the unit groups.
enum ObservationField {
  kOwnHeroField = kGroupCount,
  kTerrainField,
  kPickupsField,
  kMinimapField,
  kRawField,
  kSheetsField,
  kEffectsField,
  kAbilitiesField,
  kItemsField,
  kFieldCount
};

inline std::vector<Field> make_observation_fields(const SlotLayout& layout, int side_count) {
  std::vector<Field> fields;
  const auto add_field = [&](const char* name, std::vector<int> shape, bool is_per_agent) {
    shape.insert(shape.begin(), is_per_agent ? side_count * kTeamSize : side_count);
    fields.push_back({name, Type::kUint8, shape, 0, 255, is_per_agent});
  };
  for (int group = 0; const char* name : {"allied_heroes", "enemy_heroes", "allied_units",
                                          "enemy_units", "neutrals"}) {
    add_field(name, {layout.sizes[group++], sizeof(UnitRow)}, true);
  }
  add_field("hero", {2}, true);
  add_field("terrain", {3, kPatchSize, kPatchSize}, true);
  add_field("pickups", {kRuneSpawnCount, sizeof(PickupRow)}, true);
  add_field("minimap", {4, kMinimapSize, kMinimapSize}, false);
  add_field("raw", {sizeof(RawRow)}, false);
  add_field("sheets", {2 * kTeamSize, sizeof(SheetRow)}, false);
  add_field("effects", {2 * kTeamSize, kEffectCount, 2}, false);
  add_field("abilities", {2 * kTeamSize, kAbilityCount, kAbilityBytes}, false);
  add_field("items", {2 * kTeamSize, kItemSlots, 2}, false);
  return fields;
}

class ObservationWriter {
 public:
  ObservationWriter(const MatchState& game, const SlotLayout& layout, Row row, int side)
      : game_(game), layout_(layout), row_(row), side_(side) {}

  void write_observation(const VisibleUnits* team_visible_units) {
    std::array<std::uint8_t, Mode::kLaneCount + 1> lane_occupancy{0, 1, 1, 1};
    for (const int id : game_.get_living(side_) & Mode::kHeroMask) {
      if (const int lane = game_.terrain->get_lane_at(get_local_position(id)); lane >= 0) {
        ++lane_occupancy[lane + 1];
      }
    }
    for (int hero_index = 0; hero_index < kTeamSize; ++hero_index) {
      const int self = game_.get_id(side_, hero_index), agent = side_ * kTeamSize + hero_index;
      write_units(team_visible_units[hero_index], self, agent);
      write_bytes(get_field_data(kOwnHeroField, agent, 2), game_.units[self].type,
                  game_.units[self].lane + 1);
      write_patch(get_field_data(kTerrainField, agent, 3 * kPatchSize * kPatchSize), self,
                  lane_occupancy);
      write_pickups(row_.get_field<PickupRow>(kPickupsField) + agent * kRuneSpawnCount, self);
    }
    write_minimap(get_field_data(kMinimapField, side_, 4 * kMinimapSize * kMinimapSize));
    write_raw(row_.get_field<RawRow>(kRawField)[side_]);
    for (int slot = 0; slot < 2 * kTeamSize; ++slot) {
      write_hero(team_visible_units[0].ids[slot], slot);
    }
  }

 private:
  using Byte = std::uint8_t;

  Byte* get_field_data(int field, int index, int bytes) const {
    return row_.get_field<Byte>(field) + index * bytes;
  }
  Vec get_local_position(int id) const { return flip_for_side(game_.get_position(id), side_); }

  static Byte* write_bytes(Byte* out, auto... values) {
    ((*out++ = SaturatedByte(values).value), ...);
    return out;
  }
  static int encode_signed(int value) { return std::max(value + 128, 0); }
  static int encode_coordinate(int points) { return encode_signed(points / kPositionDivisor); }
  static Offset encode_offset(Vec offset) {
    return {.dx = encode_signed(offset.x / 4),
            .dy = encode_signed(offset.y / 4),
            .distance = static_cast<int>(length(offset) / kPositionDivisor)};
  }

  // Returns the shared columns of unit `id`, which are computed on first use and cached.
  const SharedUnitColumns& get_shared_columns(int id) {
    SharedUnitColumns& columns = shared_columns_[id];
    if (std::exchange(is_cached_[id], true)) return columns;
    const Unit& unit = game_.units[id];
    const Stats& stats = game_.get_stats(id);
    const Vec position = get_local_position(id),
              facing = flip_for_side({unit.facing_x, unit.facing_y}, side_);
    const bool is_invulnerable =
        game_.is_structure(id) &&
        !(game_.get_vulnerable_mask(game_.get_side(id)) & game_.get_slot_bit(id));
    columns = {.kind = unit.type,
               .animation = unit.animation,
               .attacking = unit.target != kNoUnit,
               .attacked = unit.steps_since_damage < 2,
               .health = (game_.health[id] + 7) / 8,
               .damage = stats.damage,
               .range = stats.range / 4,
               .speed = stats.speed,
               .armour = stats.armor,
               .sheltered = is_invulnerable,
               .x = encode_coordinate(position.x),
               .y = encode_coordinate(position.y),
               .facing_x = encode_signed(facing.x),
               .facing_y = encode_signed(facing.y),
               .health_ = {}};
    std::memcpy(columns.health_, game_.teams[side_].health_history[id].data(), kHistoryLength);
    return columns;
  }

  void write_units(const VisibleUnits& visible_units, int self, int agent) {
    const Vec position = get_local_position(self);
    const int range = game_.get_stats(self).range;
    for (int group = 0; group < kGroupCount; ++group) {
      UnitRow* out = row_.get_field<UnitRow>(group) + agent * layout_.sizes[group];
      for (int slot = layout_.starts[group]; slot < layout_.starts[group + 1]; ++slot, ++out) {
        const int id = visible_units.ids[slot];
        if (id == kNoUnit) {
          *out = {};
          continue;
        }
        const Vec offset = get_local_position(id) - position;
        out->shared = get_shared_columns(id);
        out->offset = encode_offset(offset);
        out->in_range = is_within(offset, range);
        out->attacking_me = game_.units[id].target == self;
        out->is_me = id == self;
      }
    }
  }

  void write_patch(Byte* out, int self,
                   const std::array<Byte, Mode::kLaneCount + 1>& lane_occupancy) const {
    const Terrain& terrain = *game_.terrain;
    const int left = terrain.get_coarse_index(get_local_position(self).x) - kPatchSize / 2;
    const int bottom = terrain.get_coarse_index(get_local_position(self).y) - kPatchSize / 2;
    for (const auto* plane :
         {&terrain.high_ground_counts, &terrain.walkable_counts, &terrain.lanes}) {
      for (int row = 0; row < kPatchSize; ++row, out += kPatchSize) {
        std::memcpy(out, &(*plane)[bottom + row][left], kPatchSize);
      }
    }
    const auto [no_lane, lane_1, lane_2, lane_3] = lane_occupancy;
    Byte* lanes = out - kPatchSize * kPatchSize;
    for (int cell = 0; cell < kPatchSize * kPatchSize; ++cell) {
      const Byte lane = lanes[cell];
      lanes[cell] = (lane == 1 ? lane_1 : no_lane) | (lane == 2 ? lane_2 : no_lane) |
                    (lane == 3 ? lane_3 : no_lane);
    }
  }

  void write_pickups(PickupRow* out, int self) const {
    for (const int spawn_index : {side_, 1 - side_}) {
      const Vec position = game_.get_rune_position(spawn_index);
      const bool is_visible = game_.is_visible(side_, position);
      const int rune = is_visible ? game_.runes[spawn_index] : 0;
      *out++ = {.rune = 1 + rune,
                .presence = is_visible + (rune > 0),
                .offset = encode_offset(flip_for_side(position, side_) - get_local_position(self))};
    }
  }

  void write_minimap(Byte* out) const {
    constexpr int kPlaneBytes = kMinimapSize * kMinimapSize, kMinionBalanceOffset = 32;
    constexpr std::uint64_t kPixelStrideMask = 0x1111'1111'1111'1111;
    const auto get_pixel_index = [](Vec position) {
      return get_cell_index(position.y) / kCellsPerPixel * kMinimapSize +
             get_cell_index(position.x) / kCellsPerPixel;
    };
    for (int row = 0; row < kMinimapSize; ++row) {
      // One 4-bit counter per pixel: the visible cells in its two middle rows.
      std::uint64_t counts = 0;
      for (const int row_in_pixel : {1, 2}) {
        const std::uint64_t cells =
            game_.get_vision(side_)[kMarginCells + row * kCellsPerPixel + row_in_pixel];
        for (int cell = 0; cell < kCellsPerPixel; ++cell) {
          counts += cells >> (kMarginCells + cell) & kPixelStrideMask;
        }
      }
      for (int column = 0; column < kMinimapSize; ++column) {
        *out++ = counts >> (kCellsPerPixel * column) & 15;
      }
    }
    std::memcpy(out, game_.terrain->minimap_walkable_counts.data(), kPlaneBytes);
    Byte *minions = out + kPlaneBytes, *wards = minions + kPlaneBytes;
    std::memset(minions, kMinionBalanceOffset, kPlaneBytes);
    std::memset(wards, 0, kPlaneBytes);
    for (const int id : game_.get_living(side_) & Mode::kMinionMask) {
      ++minions[get_pixel_index(get_local_position(id))];
    }
    for (const int id : game_.find_visible(side_, 1 - side_) & Mode::kMinionMask) {
      --minions[get_pixel_index(get_local_position(id))];
    }
    for (const Ward& ward : game_.teams[side_].wards) {
      if (ward.remaining_steps) ++wards[get_pixel_index(flip_for_side({ward.x, ward.y}, side_))];
    }
  }

  void write_raw(RawRow& raw) const {
    const GameData& data = *game_.data;
    const TeamState& team = game_.teams[side_];
    const int step_count = game_.step_count;
    const auto count_cargo = [&](Consumable consumable) {
      int count = 0;
      for (const int id : game_.get_team(side_))
        count += game_.get_hero(id).courier_cargo[consumable];
      return count;
    };
    raw = {.glyph_wait = team.glyph_cooldown / 2,
           .enemy_glyph_wait = game_.teams[1 - side_].glyph_cooldown / 2,
           .time = 255 * step_count / data.time_limit,
           .night = game_.is_night(),
           .to_night = game_.is_night() ? 0 : kDaySteps - step_count % kDaySteps,
           .to_wave = data.wave_period - step_count % data.wave_period,
           .courier_unseen = team.steps_since_courier_seen,
           .courier_salves = count_cargo(kSalve),
           .courier_tonics = count_cargo(kTonic),
           .courier_wards = count_cargo(kWard),
           .courier_scrolls = count_cargo(kScroll),
           .structure_ = {},
           .enemy_structure_ = {}};
    for (int index = 0; index < kStructureCount; ++index) {
      raw.structure_[index] = team.health_history[game_.get_structure_id(side_, index)][0];
      raw.enemy_structure_[index] =
          team.health_history[game_.get_structure_id(1 - side_, index)][0];
    }
  }

  void write_hero(int id, int slot) const {
    const int index = side_ * 2 * kTeamSize + slot;
    const auto clear_field = [&](int field, int bytes) {
      return static_cast<Byte*>(std::memset(get_field_data(field, index, bytes), 0, bytes));
    };
    SheetRow& sheet = row_.get_field<SheetRow>(kSheetsField)[index];
    sheet = {};
    Byte* effects = clear_field(kEffectsField, 2 * kEffectCount);
    Byte* abilities = clear_field(kAbilitiesField, kAbilityCount * kAbilityBytes);
    Byte* items = clear_field(kItemsField, 2 * kItemSlots);
    if (id == kNoUnit) return;
    const Hero& hero = game_.get_hero(id);
    const HeroData& hero_data = game_.get_hero_data(id);
    const Stats& stats = game_.get_stats(id);
    const bool is_ally = slot < kTeamSize, show_teleport = is_ally && hero.teleport_timer;
    const Vec teleport_position =
        show_teleport ? get_local_position(game_.get_structure_id(side_, hero.teleport_destination))
                      : Vec{};
    sheet = {.team = 1 + is_ally,
             .level = hero.level + 1,
             .deaths = hero.deaths,
             .buyback_price = game_.get_buyback_price(id) / 2,
             .buyback_wait = hero.buyback_cooldown / 2,
             .respawn = hero.respawn_steps,
             .teleport = hero.teleport_timer,
             .teleport_x = encode_coordinate(teleport_position.x),
             .teleport_y = encode_coordinate(teleport_position.y),
             .mana = hero.mana / 2,
             .full_mana = stats.mana / 2,
             .resistance = stats.resistance,
             .period = stats.attack_period,
             .reload = game_.units[id].attack_cooldown_frames,
             .casting = hero.cast_timer,
             .purse = is_ally ? hero.unspent_gold / 4 : 0};
    for (int effect = 0; effect < kEffectCount; ++effect) {
      if (hero.effects[effect]) effects = write_bytes(effects, 1 + effect, hero.effects[effect]);
    }
    for (int ability_slot = 0; ability_slot < kAbilityCount; ++ability_slot) {
      abilities = write_bytes(abilities, hero_data.abilities[ability_slot].embedding_index,
                              game_.get_ability_rank(id, ability_slot),
                              hero.cooldowns[ability_slot], game_.can_cast(id, ability_slot));
    }
    for (int item_index = 0; item_index < kConsumableCount; ++item_index) {
      if (hero.inventory[item_index]) {
        items = write_bytes(items, 1 + item_index, hero.inventory[item_index]);
      }
    }
    for (int gear_index = 0; gear_index < hero.get_gear_count(); ++gear_index) {
      items = write_bytes(items, hero_data.gear[gear_index], 1);
    }
  }

  const MatchState& game_;
  const SlotLayout& layout_;
  Row row_;
  int side_;
  std::array<SharedUnitColumns, Mode::kUnitCount> shared_columns_;
  std::array<bool, Mode::kUnitCount> is_cached_{};
};

}  // namespace simyard::moba::match
