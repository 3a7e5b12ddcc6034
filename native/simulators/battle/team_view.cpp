#include "simulators/battle/team_view.hpp"

#include <algorithm>
#include <cstring>

namespace simyard::battle {

void rotate_unit(const Terrain& terrain, Unit& unit) {
  const Vec size = {static_cast<float>(terrain.get_width()),
                    static_cast<float>(terrain.get_height())};
  unit.position = size - unit.position;
  unit.goal = size - unit.goal;
  unit.velocity = Vec{} - unit.velocity;
  unit.facing = Vec{} - unit.facing;
}

int TeamView::get_unit_index(Side view_side, int index) const {
  if (side_ == kAllies) return config_.get_side_begin(view_side) + index;
  return order_[view_side == kAllies ? index : config_.enemy_count + index];
}

const State& TeamView::convert_state(const State& state) const {
  const Config& view_config = get_config();
  if (side_ == kAllies && view_config.count_units() == config_.count_units()) return state;
  thread_local State thread_view;
  State& view = thread_view;
  view.step_count = state.step_count;
  view.now = state.now;
  view.units.resize(view_config.count_units());
  std::array<int, kMaxUnits> view_indices;  // By the battle's unit index.
  for (const Side view_side : {kAllies, kEnemies}) {
    const int unit_count = config_.count_units(view_side == side_ ? kAllies : kEnemies);
    for (int index = 0; index < view_config.count_units(view_side); ++index) {
      const int view_index = view_config.get_side_begin(view_side) + index;
      Unit& unit = view.units[view_index];
      if (index >= unit_count) {
        unit = {};
        unit.last_action = kNoOp;
        continue;
      }
      view_indices[get_unit_index(view_side, index)] = view_index;
      unit = state.units[get_unit_index(view_side, index)];
      if (side_ == kEnemies) rotate_unit(config_.terrain, unit);
    }
  }
  // Only the fields that observations and scripts read are converted.
  for (Unit& unit : view.units) {
    if (unit.target != kNoUnit) unit.target = view_indices[unit.target];
    if (unit.spotter != kNoUnit) unit.spotter = view_indices[unit.spotter];
  }
  return view;
}

int TeamView::convert_action(const Unit& unit, int action) const {
  if (side_ == kAllies || action < kNorth) return action;
  if (action < kFirstTarget) return kNorth + ((action - kNorth) ^ 1);  // The opposite direction.
  const bool is_healer = config_.unit_types[unit.type_index].is_healer();
  const int target = get_unit_index(is_healer ? kAllies : kEnemies, action - kFirstTarget);
  return kFirstTarget + target - config_.get_side_begin(config_.get_side(target));
}

Spec concatenate_specs(Spec allies, const Spec& enemies) {
  allies.agents += enemies.agents;
  for (std::size_t index = 0; index < allies.obs.size(); ++index) {
    Field& field = allies.obs[index];
    const Field& enemy_field = enemies.obs[index];
    field.shape[0] += enemy_field.shape[0];
    if (field.shape.size() > 1) field.shape[1] = std::max(field.shape[1], enemy_field.shape[1]);
    field.high = std::max(field.high, enemy_field.high);
  }
  for (std::size_t head = 0; head < allies.heads.size(); ++head) {
    allies.heads[head].choices = std::max(allies.heads[head].choices, enemies.heads[head].choices);
  }
  return allies;
}

std::vector<FieldSlice> compute_field_slices(std::span<const Field> fields,
                                             std::span<const Field> team_fields, Side side) {
  std::vector<FieldSlice> slices;
  for (std::size_t index = 0; index < fields.size(); ++index) {
    const Field &field = fields[index], &team_field = team_fields[index];
    const std::size_t row_count = team_field.shape[0];
    const std::size_t stride_bytes = field.get_row_bytes() / field.shape[0];
    slices.push_back(
        {.offset_bytes = side == kAllies ? 0 : field.get_row_bytes() - row_count * stride_bytes,
         .row_count = row_count,
         .row_bytes = team_field.get_row_bytes() / row_count,
         .stride_bytes = stride_bytes});
  }
  return slices;
}

void pad_rows(const FieldSlice& slice, std::byte* data) {
  if (slice.row_bytes == slice.stride_bytes) return;
  for (std::size_t row = slice.row_count; row-- > 0;) {
    std::byte* destination = data + row * slice.stride_bytes;
    std::memmove(destination, data + row * slice.row_bytes, slice.row_bytes);
    std::memset(destination + slice.row_bytes, 0, slice.stride_bytes - slice.row_bytes);
  }
}

}  // namespace simyard::battle
