// Presents a battle to either team as a battle in which that team is the allies, so that the
// observations and the scripts are written for the allies only. The enemies' view is rotated by 180
// degrees, which, unlike a reflection, preserves the direction in which units pass each other.
#pragma once

#include <span>

#include "simulators/battle/config.hpp"

namespace simyard::battle {

// Rotates the unit by 180 degrees about the center of the terrain.
void rotate_unit(const Terrain& terrain, Unit& unit);

// One team's view. It requires `config.team_configs`.
class TeamView {
 public:
  // `enemy_view_order` lists the unit indices as the enemies number them: their own team first.
  TeamView(const Config& config, Side side, std::span<const int> enemy_view_order)
      : config_(config), side_(side), order_(enemy_view_order) {}

  const Config& get_config() const { return config_.team_configs[side_]; }
  // Returns the battle's unit that has `index` among the view's allies or enemies (`view_side`).
  int get_unit_index(Side view_side, int index) const;
  // Returns the view of `state`, which is valid until this thread's next call. A layout with more
  // units than the battle is padded with dead ones.
  const State& convert_state(const State& state) const;
  // Converts the `action` that `unit` takes in this view to the battle's frame and unit indices.
  int convert_action(const Unit& unit, int action) const;

 private:
  const Config& config_;
  Side side_;
  std::span<const int> order_;
};

// Returns the spec of both teams: each field has the allies' rows and then the enemies', padded
// with zeros to the larger width.
Spec concatenate_specs(Spec allies, const Spec& enemies);

// Returns where a team with the fields `team_fields` writes within `fields`.
std::vector<FieldSlice> compute_field_slices(std::span<const Field> fields,
                                             std::span<const Field> team_fields, Side side);

// Moves the rows that were written contiguously at `data` to the stride of `slice`.
void pad_rows(const FieldSlice& slice, std::byte* data);

// Calls `write(Row)`, which writes one team's fields, and stores them in their `slices` of `row`.
template <class Write>
void write_field_slices(std::span<const FieldSlice> slices, Row row, Write write) {
  constexpr std::size_t kMaxFieldCount = 16;
  std::array<Column, kMaxFieldCount> columns;
  for (std::size_t field = 0; field < slices.size(); ++field) {
    columns.at(field) = {row.get_field<std::byte>(field) + slices[field].offset_bytes, 0};
  }
  write(Row(columns.data(), 0));
  for (std::size_t field = 0; field < slices.size(); ++field) {
    pad_rows(slices[field], columns[field].data);
  }
}

}  // namespace simyard::battle
