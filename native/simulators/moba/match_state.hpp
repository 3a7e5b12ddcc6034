// The state that moba/5v5 adds to the shared state: wards, runes, couriers, the glyph and vision.
#pragma once

#include <cstring>

#include "simulators/moba/state.hpp"
#include "simulators/moba/terrain.hpp"

namespace simyard::moba::match {

using Mode = ModeLayout<5, 3, 2, 40, 8>;

constexpr int kTeamSize = Mode::kTeamSize, kStructureCount = Mode::kBaseSlot - kTeamSize + 1;
constexpr int kMaxWards = 2, kRuneSpawnCount = 2, kHistoryLength = 12;
constexpr int kDaySteps = 240;                           // The night has the same length.
constexpr int kObservationRadius = 12 * kPointsPerCell;  // Only heroes are observed beyond it.
constexpr int kBuybackBasePrice = 100, kBuybackPricePerLevel = 25;
SIMYARD_EXPORT_CONSTANT(moba::match, kTeamSize);
SIMYARD_EXPORT_CONSTANT(moba::match, kStructureCount);

// There is one cast action per ability, and one use action per consumable.
SIMYARD_EXPORT_ENUM(moba::match, Action, int, kWait, kMove, kAttack, kCast0, kCast1, kCast2, kCast3,
                    kUseSalve, kUseTonic, kUseWard, kUseScroll, kBuyback, kGlyph);
constexpr int kCast = kCast0, kUse = kUseSalve, kActionCount = kGlyph + 1;
static_assert(kUse - kCast == kAbilityCount && kBuyback - kUse == kConsumableCount);
constexpr int get_use_action(Consumable consumable) { return kUse + int{consumable}; }

constexpr int kOffsetCount = 5, kDelayCount = 4;

// A hero's choice for each action head. `target` is a unit ID, not an observation slot.
struct Command {
  int action = kWait, target = kNoUnit;
  int offset_x = kOffsetCount / 2, offset_y = kOffsetCount / 2;
  int move = 0, teleport = kStructureCount - 1, delay = 0;
};

enum Rune : std::uint8_t { kNoRune, kHasteRune, kFuryRune, kMendRune, kGoldRune, kRuneTypeCount };

struct Ward {
  std::int16_t x = 0, y = 0;
  std::uint16_t remaining_steps = 0;
};

struct TeamState {
  std::array<Ward, kMaxWards> wards{};
  std::uint16_t glyph_cooldown = 0;
  std::uint8_t courier_respawn_steps = 0, steps_since_courier_seen = kMaxElapsedSteps;
  // Each unit's health scaled to [1, 255], newest first, or 0 if this side did not see the unit.
  std::array<std::array<std::uint8_t, kHistoryLength>, Mode::kUnitCount> health_history{};
};

struct MatchExtension {
  std::array<TeamState, 2> teams{};
  std::array<std::uint8_t, kRuneSpawnCount> runes{};
};

class MatchState : public Game<Mode>, public MatchExtension {
 public:
  MatchState(const GameData& game_data, const Terrain& map_terrain)
      : Game(game_data), terrain(&map_terrain) {}

  bool is_night() const { return step_count / kDaySteps % 2; }
  Vec get_rune_position(int spawn_index) const {
    return flip_for_side(data->map.rune_spawns[0], spawn_index);
  }
  int get_structure_id(int side, int structure_index) const {
    return get_id(side, kTeamSize + structure_index);
  }
  int get_buyback_price(int id) const {
    return kBuybackBasePrice + kBuybackPricePerLevel * get_hero(id).level;
  }

  bool is_visible(int side, Vec position) const {
    return is_cell_set(vision_[side], flip_for_side(position, side));
  }
  const CellMask& get_vision(int side) const { return vision_[side]; }
  // Returns the living units of `unit_side` that `side` sees. Structures are always visible.
  UnitSet find_visible(int side, int unit_side) const {
    return get_living(unit_side) & visible_masks_[side][unit_side];
  }
  UnitSet find_visible(int side, int unit_side, Vec center, int radius) const {
    return find_in_radius(unit_side, center, radius) & visible_masks_[side][unit_side];
  }

  // Returns a bitmask of the legal actions of hero `id`.
  std::uint32_t compute_legal_actions(int id) const {
    const Hero& hero = get_hero(id);
    if (!is_alive(id)) {
      const bool can_buy_back =
          !hero.buyback_cooldown && hero.unspent_gold >= get_buyback_price(id);
      return 1u << kWait | can_buy_back << kBuyback;
    }
    if (!can_act(id)) return 1u << kWait;
    std::uint32_t bits = 1u << kWait | 1u << kMove | 1u << kAttack;
    for (int slot = 0; slot < kAbilityCount; ++slot) bits |= can_cast(id, slot) << (kCast + slot);
    for (int item_index = 0; item_index < kConsumableCount; ++item_index) {
      bits |= (hero.inventory[item_index] > 0) << (kUse + item_index);
    }
    return bits | !teams[get_side(id)].glyph_cooldown << kGlyph;
  }

  // Returns the vision radius of unit `id`, in cells.
  int get_vision_radius(int id) const {
    if (is_structure(id)) return kMarginCells;
    if (is_hero(id)) return is_night() ? 6 : kMarginCells;
    return is_night() || units[id].type == kCourier ? 4 : 6;
  }

  // Recomputes the vision of each side. Units on low ground cannot see high ground.
  void update_vision() {
    for (const int side : {0, 1}) {
      CellMask low_ground_vision{}, full_vision{};
      for (const int id : get_living(side)) {
        const Vec position = flip_for_side(get_position(id), side);
        const bool is_elevated =
            is_cell_set(terrain->high_ground, position) || units[id].type == kCourier;
        reveal_circle(is_elevated ? full_vision : low_ground_vision, position,
                      get_vision_radius(id));
      }
      for (const Ward& ward : teams[side].wards) {
        if (ward.remaining_steps) {
          reveal_circle(full_vision, flip_for_side({ward.x, ward.y}, side), kMarginCells);
        }
      }
      for (std::size_t row = 0; row < full_vision.size(); ++row) {
        vision_[side][row] =
            full_vision[row] | (low_ground_vision[row] & ~terrain->high_ground[row]);
      }
      visible_masks_[side] = {};
      visible_masks_[side][side] = ~0ull;
      visible_masks_[side][1 - side] = Mode::kStructureMask;
      for (const int unit_side : {1 - side, kNeutralSide}) {
        for (const int id : get_living(unit_side)) {
          visible_masks_[side][unit_side] |= get_slot_bit(id) * is_visible(side, get_position(id));
        }
      }
    }
  }

  // Shifts each side's health history by one step and records the current values.
  void update_history() {
    for (const int side : {0, 1}) {
      TeamState& team_state = teams[side];
      auto* bytes = reinterpret_cast<std::uint8_t*>(&team_state.health_history);
      std::memmove(bytes + 1, bytes, sizeof team_state.health_history - 1);
      for (int id = 0; id < Mode::kUnitCount; ++id) {
        team_state.health_history[id][0] = 0;
        if (!is_alive(id) && !is_hero(id)) {
          team_state.health_history[id] = {};  // The ID will be reused.
        }
      }
      for (const int unit_side : {0, 1, kNeutralSide}) {
        for (const int id : find_visible(side, unit_side)) {
          team_state.health_history[id][0] =
              static_cast<std::uint8_t>(1 + 254 * get_health_fraction(id));
        }
      }
      team_state.steps_since_courier_seen += team_state.steps_since_courier_seen < kMaxElapsedSteps;
      if (find_visible(side, 1 - side) & 1ull << Mode::kCourierSlot) {
        team_state.steps_since_courier_seen = 0;
      }
    }
  }

  const Terrain* terrain;

 private:
  static void reveal_circle(CellMask& cells, Vec position, int radius) {
    constexpr int kDiameter = 2 * kMarginCells;
    static constexpr auto kCircleMasks = [] {
      std::array<std::array<std::uint64_t, kDiameter>, kMarginCells + 1> masks{};
      for (int circle_radius = 0; circle_radius <= kMarginCells; ++circle_radius) {
        for (int y = -kMarginCells; y < kMarginCells; ++y) {
          for (int x = -kMarginCells; x < kMarginCells; ++x) {
            masks[circle_radius][y + kMarginCells] |=
                std::uint64_t{x * x + y * y < circle_radius * circle_radius} << (x + kMarginCells);
          }
        }
      }
      return masks;
    }();
    std::uint64_t* rows = cells.data() + get_cell_index(position.y);
    const int shift = get_cell_index(position.x);
    for (int row = 0; row < kDiameter; ++row) rows[row] |= kCircleMasks[radius][row] << shift;
  }

  std::array<CellMask, 2> vision_{};  // Each mask is in its side's own frame.
  std::array<std::array<std::uint64_t, 3>, 2> visible_masks_{};
};

}  // namespace simyard::moba::match
