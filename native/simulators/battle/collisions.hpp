// The units' physical bodies in a structure-of-arrays layout for SIMD. An instance lasts for one
// step. It moves the bodies (movement.hpp) and schedules order updates, so that most game loops run
// only vectorized code.
#pragma once

#include <algorithm>
#include <array>
#include <span>

#include "simulators/battle/config.hpp"
#include "simulators/battle/simd.hpp"

namespace simyard::battle {

class UnitBodies {
 public:
  // When two bodies overlap, the one with the lower stance is pushed. An idle body counts as
  // kHolding toward the opposing side.
  enum Stance { kIdle, kWalking, kHolding, kImmobile };
  // The distance at which a goal counts as reached.
  static constexpr float kArrivalRadius = 1.0f / 64;

  // Creates a body for each living unit, and for each dead unit with a pending hit.
  UnitBodies(const Config& config, std::span<const Unit> units);

  Vec get_position(int unit) const { return {x_[body_of_unit_[unit]], y_[body_of_unit_[unit]]}; }
  Vec get_velocity(int unit) const { return {vx_[body_of_unit_[unit]], vy_[body_of_unit_[unit]]}; }
  // Returns the unit's displacement in the last call of `advance`, which must have been made.
  Vec get_displacement(int unit) const {
    const int body = body_of_unit_[unit];
    return {x_[body] - previous_x_[body], y_[body] - previous_y_[body]};
  }

  // Each motion command lasts until the next one. Arrival schedules an update of the unit.
  void walk_to(int unit, Vec point, float speed);
  void pursue_target(int unit, int target, float reach, float speed);
  void hold_position(int unit, Stance stance);
  // Holds position, and schedules an update when the target moves beyond `reach`.
  void guard_target(int unit, int target, float reach);
  void remove_unit(int unit);
  void schedule_update(int unit, int time) { next_update_time_[body_of_unit_[unit]] = time; }

  // Calls `update(unit)` for each unit whose scheduled time is at most `now`.
  template <class Update>
  void update_due_units(int now, bool enemies_first, Update update);
  // Moves the bodies by one loop, or by two if no contact is imminent, and returns the loop count.
  // Moving bodies avoid collisions that are predicted within `lookahead_loops`.
  int advance(int now, int max_loops, float lookahead_loops);
  // Copies the positions and velocities to `units`.
  void write_back(std::span<Unit> units) const;

  // Returns the best target for `enemy` among `current_target` and the allies within `scan_range`
  // of its edge, or kNoUnit. The priority order is threats, then `current_target` if it is a threat
  // or `engaged`, then the nearest.
  int select_target(int enemy, float scan_range, int current_target, bool engaged) const;

 private:
  static constexpr int kMinBodiesToSort = 48;  // Sorting puts nearby bodies in the same SIMD block.
  static constexpr int kAllEnemies = -2;
  static constexpr float kInfiniteDistance = 1e9f;
  enum Layer { kNoLayer, kGround, kAir };

  // A group is a run of bodies that have one bit each in a 32-bit mask.
  static constexpr int kGroupSize = 32, kBlocksPerGroup = kGroupSize / kLaneCount;

  // For each body of a block, masks of the bodies of one group.
  struct Contacts {
    Ints overlapping;  // The bodies that it is about to overlap.
    Ints approached;   // The bodies that it approaches within its lookahead distance.
  };
  // The sum of a block's contacts.
  struct ContactResponse {
    Floats push_x{}, push_y{};
    Floats forward_overlap{};  // The largest overlap with a body ahead, in cells.
    Ints blocked{};            // Whether the body must steer.
  };

  using FloatColumn = SimdArray<Floats, float, kMaxUnits>;
  using IntColumn = SimdArray<Ints, std::int32_t, kMaxUnits>;

  void sort_spatially(std::span<const Unit> units);
  void set_motion(int body, int followed, float reach, float speed, Stance stance);
  template <class Predicate, class Visit>
  void for_each_matching_body(Predicate predicate, Visit visit, int start = 0) const;
  Box compute_interaction_bounds(int block) const;
  std::uint32_t find_bodies_in_bounds(int group, Box bounds) const;
  Contacts find_contacts(int block, int group, std::uint32_t candidates,
                         Floats lookahead_distance) const;
  Ints is_opponent(int block, int other) const { return is_ally_.blocks[block] ^ is_ally_[other]; }
  // Returns the stance of `other` toward each body of `block`. An opposing stance has every bit of
  // the plain one.
  Ints get_stance_toward(int other, int block) const {
    return stance_[other] | (is_opponent(block, other) & opposing_stance_[other]);
  }
  void add_push(int block, int other, Ints in_contact, ContactResponse& response) const;
  void add_obstruction(int block, int other, Ints in_contact, Floats lookahead_distance,
                       Floats loops_per_cell, ContactResponse& response) const;
  void compute_desired_velocities(int block);
  bool resolve_collisions(int block, int now, float lookahead_loops);
  std::array<unsigned, 2> find_free_angles(int body, Vec heading, float lookahead_distance) const;
  bool steer_around_obstacles(int body, float lookahead_distance);
  Ints steer_blocked_bodies(int block, Ints blocked, Floats lookahead_distance, int now);
  void detect_arrivals(int block, int now, int loops);
  void clamp_to_terrain(int block);

  const Config& config_;
  int body_count_ = 0, block_count_;
  int ally_count_ = 0;  // Allies have the lowest body indices.
  std::array<int, kMaxUnits> body_of_unit_, unit_of_body_;
  std::array<const UnitType*, kMaxUnits> type_;
  // The positions of the bodies, followed by one goal point per body.
  SimdArray<Floats, float, 2 * kMaxUnits> x_, y_;
  FloatColumn vx_, vy_, radius_, speed_, reach_;
  FloatColumn goal_dx_, goal_dy_;          // The offset to the followed body or point.
  FloatColumn predicted_x_, predicted_y_;  // The position after one loop at the current velocity.
  FloatColumn distance_, desired_vx_, desired_vy_;
  FloatColumn push_x_, push_y_, previous_x_, previous_y_;
  // The clearance from the terrain bounds, which an air unit's radius may overhang.
  FloatColumn margin_;
  IntColumn body_index_, followed_, next_update_time_, layer_, stance_;
  IntColumn body_bit_;         // The body's bit in a mask of its group.
  IntColumn is_ally_;          // -1 or 0.
  IntColumn opposing_stance_;  // The stance toward the opposing side.
  // By group and Layer: the mask of the bodies in that layer.
  std::array<std::array<std::uint32_t, 3>, kMaxUnits / kGroupSize + 1> layer_masks_;
  IntColumn is_surrounding_;  // -1 for a melee unit that pursues a target, otherwise 0.
  // The time of the last direction search, and -1 if it found a free direction.
  IntColumn steer_time_, found_direction_;
  IntColumn type_bit_,
      threatened_unit_;  // For select_target. `type_bit_` is 0 except for living allies.
};

inline UnitBodies::UnitBodies(const Config& config, std::span<const Unit> units) : config_(config) {
  for (int unit = 0; unit < std::ssize(units); ++unit) {
    if (unit == config.ally_count) ally_count_ = body_count_;
    unit_of_body_[body_count_] = unit;
    body_count_ += units[unit].is_alive() | (units[unit].attack.next_hit_time != kNever);
  }
  if (body_count_ >= kMinBodiesToSort) sort_spatially(units);
  block_count_ = count_blocks(body_count_);
  for (int block = 0; block < block_count_; ++block) {  // Padding lanes neither move nor collide.
    const Ints body_indices = kLaneIndices + block * kLaneCount;
    x_.blocks[block] = y_.blocks[block] = Floats{};
    vx_.blocks[block] = vy_.blocks[block] = Floats{};
    radius_.blocks[block] = speed_.blocks[block] = margin_.blocks[block] = Floats{};
    layer_.blocks[block] = stance_.blocks[block] = Ints{};
    type_bit_.blocks[block] = threatened_unit_.blocks[block] = Ints{};
    is_surrounding_.blocks[block] = found_direction_.blocks[block] = Ints{};
    steer_time_.blocks[block] = Ints{} + kDistantPast;
    opposing_stance_.blocks[block] = Ints{} + +kHolding;
    is_ally_.blocks[block] = body_indices < ally_count_;
    body_bit_.blocks[block] = Ints{1, 2, 4, 8, 16, 32, 64, 128}
                              << block % kBlocksPerGroup * kLaneCount;
    layer_masks_[block / kBlocksPerGroup] = {};
    goal_dx_.blocks[block] = goal_dy_.blocks[block] = Floats{};
    reach_.blocks[block] = simd_broadcast(kInfiniteDistance);
    body_index_.blocks[block] = followed_.blocks[block] = body_indices;
    next_update_time_.blocks[block] = (body_indices >= body_count_) & kNever;
  }
  for (int body = 0; body < body_count_; ++body) {
    const Unit& unit = units[unit_of_body_[body]];
    const UnitType& type = config.unit_types[unit.type_index];
    body_of_unit_[unit_of_body_[body]] = body;
    type_[body] = &type;
    x_[body] = unit.position.x;
    y_[body] = unit.position.y;
    vx_[body] = unit.velocity.x;
    vy_[body] = unit.velocity.y;
    radius_[body] = type.radius - kOverlapTolerance;
    margin_[body] = type.get_clearance();
    layer_[body] = !unit.is_alive() ? kNoLayer : type.is_in_air_layer() ? kAir : kGround;
    type_bit_[body] = static_cast<std::int32_t>(1u << unit.type_index);
    threatened_unit_[body] = type.is_always_threat() ? kAllEnemies : unit.target;
  }
  for (int block = 0; block < block_count_; ++block) {
    const Ints layer = layer_.blocks[block];
    type_bit_.blocks[block] &= is_ally_.blocks[block] & (layer != +kNoLayer);
    for (const int mask_layer : {kGround, kAir}) {
      layer_masks_[block / kBlocksPerGroup][mask_layer] |= simd_to_bitmask(layer == mask_layer)
                                                           << block % kBlocksPerGroup * kLaneCount;
    }
  }
}

// Sorts each side by vertical band and then by y. The sort key is packed above the unit index.
inline void UnitBodies::sort_spatially(std::span<const Unit> units) {
  constexpr int kFieldBits = 10;
  constexpr float kBandWidth = 3;
  const std::span order = std::span(unit_of_body_).first(body_count_);
  for (int& unit : order) {
    const Vec position = units[unit].position;
    unit |=
        (static_cast<int>(position.x / kBandWidth) << kFieldBits | static_cast<int>(position.y * 8))
        << kFieldBits;
  }
  std::sort(order.begin(), order.begin() + ally_count_);
  std::sort(order.begin() + ally_count_, order.end());
  for (int& unit : order) unit &= (1 << kFieldBits) - 1;
}

inline void UnitBodies::set_motion(int body, int followed, float reach, float speed,
                                   Stance stance) {
  const Vec goal_offset = {x_[followed] - x_[body], y_[followed] - y_[body]};
  goal_dx_[body] = goal_offset.x;
  goal_dy_[body] = goal_offset.y;
  followed_[body] = followed;
  reach_[body] = reach;
  speed_[body] = speed;
  is_surrounding_[body] = 0;
  stance_[body] = type_[body]->speed > 0 ? stance : kImmobile;
  opposing_stance_[body] = stance_[body] == kIdle ? kHolding : stance_[body];
}

inline void UnitBodies::walk_to(int unit, Vec point, float speed) {
  const int body = body_of_unit_[unit], goal_index = block_count_ * kLaneCount + body;
  x_[goal_index] = point.x;
  y_[goal_index] = point.y;
  set_motion(body, goal_index, kArrivalRadius, speed, kWalking);
}

inline void UnitBodies::pursue_target(int unit, int target, float reach, float speed) {
  set_motion(body_of_unit_[unit], body_of_unit_[target], reach, speed, kWalking);
  is_surrounding_[body_of_unit_[unit]] = -type_[body_of_unit_[unit]]->is_melee();
}

inline void UnitBodies::hold_position(int unit, Stance stance) {
  set_motion(body_of_unit_[unit], body_of_unit_[unit], kInfiniteDistance, 0, stance);
}

inline void UnitBodies::guard_target(int unit, int target, float reach) {
  set_motion(body_of_unit_[unit], body_of_unit_[target], reach, 0, kHolding);
}

inline void UnitBodies::remove_unit(int unit) {
  hold_position(unit, kIdle);
  const int body = body_of_unit_[unit];
  layer_masks_[body / kGroupSize][layer_[body]] &= ~body_bit_[body];
  layer_[body] = kNoLayer;
  type_bit_[body] = 0;
}

// Calls `visit(body)` for each body whose lane is true in `predicate(block)`, beginning at body
// `start` and wrapping around.
template <class Predicate, class Visit>
void UnitBodies::for_each_matching_body(Predicate predicate, Visit visit, int start) const {
  constexpr int kWordBits = 64, kBlocksPerWord = kWordBits / kLaneCount;
  const int word_count = (block_count_ + kBlocksPerWord - 1) / kBlocksPerWord;
  // A single mask word is rotated. With several words, the first is split at `start`, and its lower
  // part is visited last.
  const int rotation = word_count == 1 ? start : 0;
  const std::uint64_t lower_mask =
      word_count == 1 ? 0 : (std::uint64_t{1} << start % kWordBits) - 1;
  for (int pass = 0; pass < word_count + (lower_mask != 0); ++pass) {
    const int word = word_count == 1 ? 0 : (start / kWordBits + pass) % word_count;
    const int first_block = word * kBlocksPerWord;
    std::uint64_t match_mask = 0;
    for (int block = first_block; block < std::min(block_count_, first_block + kBlocksPerWord);
         ++block) {
      match_mask |= std::uint64_t{simd_to_bitmask(predicate(block))}
                    << (block - first_block) * kLaneCount;
    }
    if (pass == 0) match_mask &= ~lower_mask;
    if (pass == word_count) match_mask &= lower_mask;
    for_each_bit(std::rotr(match_mask, rotation), rotation,
                 [&](unsigned bit) { visit(word * kWordBits + bit % kWordBits); });
  }
}

template <class Update>
void UnitBodies::update_due_units(int now, bool enemies_first, Update update) {
  const auto is_due = [&](int block) { return next_update_time_.blocks[block] <= now; };
  for_each_matching_body(
      is_due, [&](int body) { update(unit_of_body_[body]); }, enemies_first ? ally_count_ : 0);
}

inline void UnitBodies::write_back(std::span<Unit> units) const {
  for (int body = 0; body < body_count_; ++body) {
    units[unit_of_body_[body]].position = {x_[body], y_[body]};
    units[unit_of_body_[body]].velocity = {vx_[body], vy_[body]};
  }
}

inline int UnitBodies::select_target(int enemy, float scan_range, int current_target,
                                     bool engaged) const {
  constexpr float kPriorityWeight = 128;  // Exceeds the distance between any two bodies.
  const int self = body_of_unit_[enemy];
  const int current_body = current_target == kNoUnit ? kNoUnit : body_of_unit_[current_target];
  const float reach = scan_range + radius_[self] + 2 * kOverlapTolerance;
  int best = kNoUnit;
  float best_cost = kInfiniteDistance;
  for (int block = 0; block < count_blocks(ally_count_); ++block) {
    const Floats dx = x_.blocks[block] - x_[self], dy = y_.blocks[block] - y_[self];
    const Floats edge_distance = simd_sqrt(dx * dx + dy * dy) - radius_.blocks[block];
    const Ints is_current = body_index_.blocks[block] == current_body;
    const Ints eligible = ((type_bit_.blocks[block] & type_[self]->weapon.target_type_mask) != 0) &
                          ((edge_distance <= reach) | is_current);
    if (simd_to_bitmask(eligible) == 0) continue;
    const Ints is_threat =
        (threatened_unit_.blocks[block] == enemy) | (threatened_unit_.blocks[block] == kAllEnemies);
    const Floats priority =
        simd_select(is_threat, simd_broadcast(2 * kPriorityWeight)) +
        simd_select(is_current & (is_threat | -int{engaged}), simd_broadcast(kPriorityWeight));
    const Floats cost = eligible ? edge_distance - priority : simd_broadcast(kInfiniteDistance);
    if (const float min_cost = simd_reduce_min(cost); min_cost < best_cost) {
      best_cost = min_cost;
      best =
          unit_of_body_[block * kLaneCount + std::countr_zero(simd_to_bitmask(cost == min_cost))];
    }
  }
  return best;
}

}  // namespace simyard::battle
