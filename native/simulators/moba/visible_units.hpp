// Assigns the units that one hero observes to slots, which index both its observation rows and its
// target head.
#pragma once

#include "simulators/moba/match_state.hpp"

namespace simyard::moba::match {

SIMYARD_EXPORT_ENUM(moba::match, Group, int, kAlliedHeroes, kEnemyHeroes, kAlliedUnits, kEnemyUnits,
                    kNeutrals);
constexpr int kGroupCount = kNeutrals + 1;

constexpr int kMaxUnitsPerGroup = 32, kNeutralSlots = 4;
constexpr int kMaxSlots = 2 * kTeamSize + 2 * kMaxUnitsPerGroup + kNeutralSlots;

struct SlotLayout {
  explicit SlotLayout(int capacity)
      : sizes{kTeamSize, kTeamSize, capacity, capacity, std::min(capacity, kNeutralSlots)} {
    for (int group = 0; group < kGroupCount; ++group) {
      starts[group + 1] = starts[group] + sizes[group];
    }
  }
  int get_slot_count() const { return starts[kGroupCount]; }

  std::array<int, kGroupCount> sizes;
  std::array<int, kGroupCount + 1> starts{};
};

// Heroes have fixed slots. Other units fill the slots of their group in ID order.
struct VisibleUnits {
  VisibleUnits() = default;
  VisibleUnits(const MatchState& game, const SlotLayout& layout, int self) {
    const int side = game.get_side(self);
    const Vec position = game.get_position(self);
    ids.fill(kNoUnit);
    for (const int id : game.get_team(side)) ids[game.get_slot(id)] = static_cast<std::int8_t>(id);
    for (const int id : game.find_visible(side, 1 - side) & Mode::kHeroMask) {
      ids[kTeamSize + game.get_slot(id)] = static_cast<std::int8_t>(id);
    }
    if (!game.is_alive(self)) return;
    for (int group = kAlliedUnits; const int unit_side : {side, 1 - side, kNeutralSide}) {
      UnitSet nearby_units = game.find_visible(side, unit_side, position, kObservationRadius) &
                             (unit_side == kNeutralSide ? ~0ull : ~Mode::kHeroMask);
      for (int excess_count = nearby_units.count() - layout.sizes[group]; excess_count > 0;
           --excess_count) {
        const int farthest = game.find_min_cost(nearby_units, [&](int id) {
          return -squared_length(game.get_position(id) - position);
        });
        nearby_units.bits &= ~game.get_slot_bit(farthest);
        ++dropped_count;
      }
      int slot = layout.starts[group++];
      for (const int id : nearby_units) ids[slot++] = static_cast<std::int8_t>(id);
    }
  }

  // Returns the slot of unit `id`, or kNoUnit if it has none.
  int find_slot(int id) const {
    const auto found = std::ranges::find(ids, id);
    return id == kNoUnit || found == ids.end() ? kNoUnit : static_cast<int>(found - ids.begin());
  }

  std::array<std::int8_t, kMaxSlots> ids{};
  int dropped_count = 0;  // Units omitted because their group was full, farthest first.
};

}  // namespace simyard::moba::match
