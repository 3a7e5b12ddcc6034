// Movement of unit bodies: each moves toward its goal, steers around obstacles, and is pushed out
// of any remaining overlap. All velocities are computed from the same positions before any body
// moves.
#pragma once

#include "simulators/battle/collisions.hpp"

namespace simyard::battle {

constexpr float kMaxPushPerLoop = 0.1f;  // Cells per axis.
// The fraction of an overlap that each of two bodies of equal stance resolves in one loop.
constexpr float kPushRate = 0.35f;
// The fraction of its speed at which a body presses on when no direction is free.
constexpr float kEnclosedSpeedFraction = 0.7f;
// A fraction of the squared contact distance; a closer pass is a collision.
constexpr float kCollisionThreshold = 0.98f;
// The weight of the current velocity relative to the desired one in steering.
constexpr float kVelocityWeight = 1.5f;
// The overlaps with a body ahead, in cells, at which a moving body begins to slow and
// stops.
constexpr float kSlowdownOverlap = 0.05f, kStopOverlap = 0.25f;
// Scales the overlap with a body ahead that is itself walking, so that a crowd keeps moving.
constexpr float kWalkingOverlapWeight = 0.6f;

// The angles by which a body can turn: 12 to 90 degrees, and 112 degrees for a surrounding body.
// The last lane stands for no free direction.
constexpr Floats kTurnCosines = {.9781f, .9063f, .7660f, .5736f, .3090f, 0, -.3827f, 0};
constexpr Floats kTurnSines = {.2079f, .4226f, .6428f, .8192f, .9511f, 1, .9239f, 0};
constexpr unsigned kWalkingTurnMask = 0x3f, kSurroundingTurnMask = 0x7f, kNoTurnBit = 0x80;

// Returns the squared distance below which a pass of two bodies is a collision.
[[gnu::always_inline]] inline Floats get_collision_threshold(Floats squared_distance,
                                                             Floats contact_distance) {
  return simd_min(contact_distance * contact_distance, squared_distance) * kCollisionThreshold;
}

// Returns whether a body that moves `lookahead_distance` cells collides with another. `projection`
// is the offset to the other's center, projected onto the direction of movement.
[[gnu::always_inline]] inline Ints predict_collision(Floats squared_distance, Floats threshold,
                                                     Floats projection, Floats lookahead_distance) {
  const Floats traveled = simd_min(simd_max(projection, Floats{}), lookahead_distance);
  return squared_distance - traveled * (projection + projection - traveled) < threshold;
}

// Computes each body's velocity in the absence of obstacles, and its predicted position.
inline void UnitBodies::compute_desired_velocities(int block) {
  const Floats goal_dx = goal_dx_.blocks[block], goal_dy = goal_dy_.blocks[block];
  const Floats distance = distance_.blocks[block] =
      simd_sqrt(goal_dx * goal_dx + goal_dy * goal_dy);
  // The cap of 0.5 keeps a two-loop move from overshooting.
  const Floats velocity_scale =
      simd_min(speed_.blocks[block] / (distance + 1e-9f), simd_broadcast(0.5f));
  desired_vx_.blocks[block] = goal_dx * velocity_scale;
  desired_vy_.blocks[block] = goal_dy * velocity_scale;
  // The prediction reflects a start or a stop immediately.
  const Floats vx = vx_.blocks[block], vy = vy_.blocks[block];
  const Ints keeps_moving = (speed_.blocks[block] > 0) & (vx * vx + vy * vy > 0);
  vx_.blocks[block] = keeps_moving ? vx : desired_vx_.blocks[block];
  vy_.blocks[block] = keeps_moving ? vy : desired_vy_.blocks[block];
  predicted_x_.blocks[block] = x_.blocks[block] + vx_.blocks[block];
  predicted_y_.blocks[block] = y_.blocks[block] + vy_.blocks[block];
}

// Returns a box that contains every body that can affect a body of `block`.
inline Box UnitBodies::compute_interaction_bounds(int block) const {
  const Floats x = x_.blocks[block], y = y_.blocks[block];
  const Ints is_present = layer_.blocks[block] != +kNoLayer;
  const Floats infinity = simd_broadcast(kInfiniteDistance);
  const float margin = config_.interaction_radius;
  return {{simd_reduce_min(is_present ? x : infinity) - margin,
           simd_reduce_min(is_present ? y : infinity) - margin},
          {margin - simd_reduce_min(is_present ? -x : infinity),
           margin - simd_reduce_min(is_present ? -y : infinity)}};
}

// Returns the mask of the bodies of `group` that are inside `bounds`.
inline std::uint32_t UnitBodies::find_bodies_in_bounds(int group, Box bounds) const {
  Ints bits{};
  for (int block = group * kBlocksPerGroup;
       block < std::min(block_count_, (group + 1) * kBlocksPerGroup); ++block) {
    const Floats x = x_.blocks[block], y = y_.blocks[block];
    bits |= body_bit_.blocks[block] & (x > bounds.low.x) & (x < bounds.high.x) &
            (y > bounds.low.y) & (y < bounds.high.y);
  }
  return simd_reduce_or(bits);
}

// Returns the contacts between `block` and the `candidates` of `group`. This broad phase rejects
// most pairs, which are distant or move in parallel.
inline UnitBodies::Contacts UnitBodies::find_contacts(int block, int group,
                                                      std::uint32_t candidates,
                                                      Floats lookahead_distance) const {
  Contacts contacts{};
  for_each_bit(candidates, group * kGroupSize, [&](std::size_t other) {
    const Floats dx = x_[other] - x_.blocks[block], dy = y_[other] - y_.blocks[block];
    const Floats predicted_dx = predicted_x_[other] - predicted_x_.blocks[block];
    const Floats predicted_dy = predicted_y_[other] - predicted_y_.blocks[block];
    const Floats contact_distance = radius_.blocks[block] + radius_[other];
    const Floats reach = contact_distance + lookahead_distance;
    const Floats closing = dx * (desired_vx_.blocks[block] - vx_[other]) +
                           dy * (desired_vy_.blocks[block] - vy_[other]);
    const Ints overlaps = predicted_dx * predicted_dx + predicted_dy * predicted_dy <
                          contact_distance * contact_distance;
    const Ints approaches = (dx * dx + dy * dy < reach * reach) & (closing > 1e-3f);
    contacts.overlapping |= overlaps & body_bit_[other];
    contacts.approached |= approaches & body_bit_[other];
  });
  const Ints layer = layer_.blocks[block];
  const Ints same_layer =
      ((layer == +kGround) & static_cast<std::int32_t>(layer_masks_[group][kGround])) |
      ((layer == +kAir) & static_cast<std::int32_t>(layer_masks_[group][kAir]));
  const Ints collidable =
      same_layer & ~(body_bit_.blocks[block] & -(group == block / kBlocksPerGroup));
  return {contacts.overlapping & collidable, contacts.approached & collidable};
}

// Adds the push that `other` gives to the overlapping bodies `in_contact`. Bodies of equal stance
// each take one share of the push; otherwise the one with the lower stance takes both.
inline void UnitBodies::add_push(int block, int other, Ints in_contact,
                                 ContactResponse& response) const {
  const Floats dx = predicted_x_[other] - predicted_x_.blocks[block];
  const Floats dy = predicted_y_[other] - predicted_y_.blocks[block];
  const Floats contact_distance = radius_.blocks[block] + radius_[other];
  const Ints own_stance =
      stance_.blocks[block] | (is_opponent(block, other) & opposing_stance_.blocks[block]);
  const Ints other_stance = get_stance_toward(other, block);
  const Floats share_count =
      simd_select(in_contact & (own_stance <= other_stance), simd_broadcast(1)) +
      simd_select(in_contact & (own_stance < other_stance), simd_broadcast(1));
  const Floats overlap_fraction = contact_distance / (simd_sqrt(dx * dx + dy * dy) + 1e-6f) - 1;
  response.push_x -= dx * share_count * overlap_fraction;
  response.push_y -= dy * share_count * overlap_fraction;
}

// Records whether `other` slows or blocks the moving bodies `in_contact`.
inline void UnitBodies::add_obstruction(int block, int other, Ints in_contact,
                                        Floats lookahead_distance, Floats loops_per_cell,
                                        ContactResponse& response) const {
  const Floats dx = x_[other] - x_.blocks[block], dy = y_[other] - y_.blocks[block];
  const Floats vx = desired_vx_.blocks[block], vy = desired_vy_.blocks[block];
  const Floats squared_distance = dx * dx + dy * dy, closing = dx * vx + dy * vy;
  const Floats contact_distance = radius_.blocks[block] + radius_[other];
  const Ints other_stance = get_stance_toward(other, block);
  const Ints ahead = in_contact & (closing > 0) & (other_stance > +kIdle);
  const Floats overlap_weight =
      other_stance == +kWalking ? simd_broadcast(kWalkingOverlapWeight) : simd_broadcast(1);
  response.forward_overlap =
      simd_max(response.forward_overlap, (contact_distance - simd_sqrt(squared_distance)) *
                                             simd_select(ahead, overlap_weight));
  const Ints is_obstacle = is_opponent(block, other) | (other_stance > +kWalking) |
                           (vx * vx_[other] + vy * vy_[other] <= 0);
  response.blocked |= ahead & is_obstacle & (followed_.blocks[block] != body_index_[other]) &
                      predict_collision(squared_distance,
                                        get_collision_threshold(squared_distance, contact_distance),
                                        closing * loops_per_cell, lookahead_distance);
}

// Computes the push, steering and slowdown of each body in `block`. Returns whether any of them has
// a contact.
inline bool UnitBodies::resolve_collisions(int block, int now, float lookahead_loops) {
  const Floats speed = speed_.blocks[block];
  const Floats remaining_distance = distance_.blocks[block] - reach_.blocks[block] + speed;
  const Floats lookahead_distance =
      simd_max(simd_min(remaining_distance, speed * lookahead_loops), Floats{});
  push_x_.blocks[block] = push_y_.blocks[block] = Floats{};

  const Floats loops_per_cell = 1 / (speed + 1e-9f);
  const Ints layer = layer_.blocks[block], stance = stance_.blocks[block];
  ContactResponse response;
  const bool filters_by_bounds = block_count_ > 2;
  const Box bounds = filters_by_bounds ? compute_interaction_bounds(block) : Box{};
  bool has_contact = false;
  for (int group = 0; group * kGroupSize < body_count_; ++group) {
    std::uint32_t candidates = layer_masks_[group][kGround] | layer_masks_[group][kAir];
    if (filters_by_bounds) candidates &= find_bodies_in_bounds(group, bounds);
    const Contacts contacts = find_contacts(block, group, candidates, lookahead_distance);
    const Ints all_contacts = contacts.overlapping | contacts.approached;
    if (simd_reduce_or(all_contacts) == 0) continue;
    has_contact = true;
    const auto for_each_contact = [&](Ints masks, auto visit) {
      for_each_bit(simd_reduce_or(masks), group * kGroupSize, [&](int other) {
        visit(other, (masks & body_bit_[other]) == body_bit_[other]);
      });
    };
    for_each_contact(contacts.overlapping, [&](int other, const Ints& in_contact) {
      add_push(block, other, in_contact, response);
    });
    for_each_contact(all_contacts & (speed > 0), [&](int other, const Ints& in_contact) {
      add_obstruction(block, other, in_contact, lookahead_distance, loops_per_cell, response);
    });
  }
  if (!has_contact) return false;

  const auto [push_x, push_y, forward_overlap, blocked] = response;
  const Floats max_push = simd_select(stance != +kImmobile, simd_broadcast(kMaxPushPerLoop));
  push_x_.blocks[block] = simd_min(simd_max(push_x * kPushRate, -max_push), max_push);
  push_y_.blocks[block] = simd_min(simd_max(push_y * kPushRate, -max_push), max_push);
  const Floats speed_factor =
      (kStopOverlap - forward_overlap) * (1 / (kStopOverlap - kSlowdownOverlap));
  const Ints keeps_full_speed =
      steer_blocked_bodies(block, blocked & (layer == +kGround), lookahead_distance, now);
  const Floats speed_fraction = keeps_full_speed
                                    ? simd_broadcast(1)
                                    : simd_min(simd_max(speed_factor, Floats{}), simd_broadcast(1));
  desired_vx_.blocks[block] *= speed_fraction;
  desired_vy_.blocks[block] *= speed_fraction;

  // A push never makes a walking body exceed its own speed.
  const Floats move_x = desired_vx_.blocks[block] + push_x_.blocks[block];
  const Floats move_y = desired_vy_.blocks[block] + push_y_.blocks[block];
  const Floats move_length = simd_sqrt(move_x * move_x + move_y * move_y);
  const Floats excess =
      simd_select((stance == +kWalking) & (move_length > speed), 1 - speed / (move_length + 1e-9f));
  push_x_.blocks[block] -= move_x * excess;
  push_y_.blocks[block] -= move_y * excess;
  return true;
}

// Steers the `blocked` bodies of `block`. One with no free direction continues more slowly. A
// surrounding body reuses the result of a search in the next loop. Returns the surrounding bodies
// that have a free direction, which an overlap does not slow.
inline Ints UnitBodies::steer_blocked_bodies(int block, Ints blocked, Floats lookahead_distance,
                                             int now) {
  const Ints surrounds = blocked & is_surrounding_.blocks[block];
  const Ints reuses_search = surrounds & (steer_time_.blocks[block] == now - 1);
  for_each_bit(simd_to_bitmask(blocked & ~reuses_search), block * kLaneCount, [&](int body) {
    found_direction_[body] = -steer_around_obstacles(body, lookahead_distance[body % kLaneCount]);
    steer_time_[body] = now;
  });
  const Ints found = found_direction_.blocks[block];
  const Floats vx = reuses_search & found ? vx_.blocks[block] : desired_vx_.blocks[block];
  const Floats vy = reuses_search & found ? vy_.blocks[block] : desired_vy_.blocks[block];
  desired_vx_.blocks[block] = blocked & ~found ? vx * kEnclosedSpeedFraction : vx;
  desired_vy_.blocks[block] = blocked & ~found ? vy * kEnclosedSpeedFraction : vy;
  return surrounds & found;
}

// Returns the masks of the turns from `heading`, to the right and to the left, after which no
// obstacle is within `lookahead_distance` cells. A teammate is an obstacle only if it holds its
// position, or is walking in an opposing direction.
inline std::array<unsigned, 2> UnitBodies::find_free_angles(int body, Vec heading,
                                                            float lookahead_distance) const {
  const float search_radius = lookahead_distance + radius_[body];
  std::array<Ints, 2> blocked_angles{};
  for (int group = 0; group * kGroupSize < body_count_; ++group) {
    SimdArray<Floats, float, kGroupSize> squared_distances, thresholds, forward_offsets,
        left_offsets;
    const int first_block = group * kBlocksPerGroup;
    Ints obstacles{};
    for (int index = 0; index < std::min(block_count_ - first_block, kBlocksPerGroup); ++index) {
      const int block = first_block + index;
      const Floats dx = x_.blocks[block] - x_[body], dy = y_.blocks[block] - y_[body];
      const Floats squared_distance = dx * dx + dy * dy;
      const Floats reach = radius_.blocks[block] + search_radius;
      const Floats contact_distance = radius_.blocks[block] + radius_[body];
      const Ints oncoming =
          vx_.blocks[block] * desired_vx_[body] + vy_.blocks[block] * desired_vy_[body] <= 0;
      // `oncoming` is -1 or 0, so it raises kWalking to kHolding.
      const Ints blocks_teammates = stance_.blocks[block] - oncoming > +kWalking;
      obstacles |= body_bit_.blocks[block] & (squared_distance < reach * reach) &
                   (body_index_.blocks[block] != followed_[body]) &
                   ((is_ally_.blocks[block] ^ is_ally_[body]) | blocks_teammates);
      squared_distances.blocks[index] = squared_distance;
      thresholds.blocks[index] = get_collision_threshold(squared_distance, contact_distance);
      forward_offsets.blocks[index] = dx * heading.x + dy * heading.y;
      left_offsets.blocks[index] = dy * heading.x - dx * heading.y;
    }
    for_each_bit(
        simd_reduce_or(obstacles) & layer_masks_[group][kGround], 0, [&](std::size_t index) {
          const Floats squared_distance = simd_broadcast(squared_distances[index]);
          const Floats threshold = simd_broadcast(thresholds[index]);
          const Floats forward = forward_offsets[index] * kTurnCosines,
                       sideways = left_offsets[index] * kTurnSines;
          blocked_angles[0] |= predict_collision(squared_distance, threshold, forward - sideways,
                                                 simd_broadcast(lookahead_distance));
          blocked_angles[1] |= predict_collision(squared_distance, threshold, forward + sideways,
                                                 simd_broadcast(lookahead_distance));
        });
  }
  const unsigned allowed = is_surrounding_[body] ? kSurroundingTurnMask : kWalkingTurnMask;
  return {~simd_to_bitmask(blocked_angles[0]) & allowed,
          ~simd_to_bitmask(blocked_angles[1]) & allowed};
}

// Selects the direction that is free for `lookahead_distance` cells and closest to the desired and
// current velocities, and returns whether there is one. Ties go to the right.
inline bool UnitBodies::steer_around_obstacles(int body, float lookahead_distance) {
  const Vec position = {x_[body], y_[body]};
  const Vec desired_velocity = {desired_vx_[body], desired_vy_[body]};
  const float speed = speed_[body];
  const Vec heading = desired_velocity * (1 / speed);
  const Vec preferred_velocity = desired_velocity + Vec{vx_[body], vy_[body]} * kVelocityWeight;
  const Terrain& terrain = config_.terrain;
  const bool is_near_wall = !terrain.has_clearance(position);
  std::array<unsigned, 2> free_angles = find_free_angles(body, heading, lookahead_distance);
  // The last element applies if neither side has a free direction. Indexing avoids branches.
  std::array<Vec, 3> velocities;
  velocities[2] = desired_velocity;
  std::array<float, 2> alignments;
#pragma GCC unroll 2
  for (int side = 0; side < 2; ++side) {
    const Vec outward = side == 0 ? Vec{heading.y, -heading.x} : Vec{-heading.y, heading.x};
    const auto get_smallest_turn = [&] {
      const int lane = std::countr_zero(free_angles[side] | kNoTurnBit);
      return heading * kTurnCosines[lane] + outward * kTurnSines[lane];
    };
    while (is_near_wall && free_angles[side] != 0 &&
           !terrain.can_occupy(terrain.get_level(position), position + get_smallest_turn() * speed,
                               margin_[body], /*climbs=*/false)) {
      free_angles[side] &= free_angles[side] - 1;
    }
    velocities[side] = get_smallest_turn() * speed;
    alignments[side] = dot(get_smallest_turn(), preferred_velocity);
  }
  const bool right_is_free = free_angles[0] != 0, left_is_free = free_angles[1] != 0;
  const bool turns_left = left_is_free & (!right_is_free | (alignments[1] > alignments[0] + 1e-5f));
  const bool found = right_is_free | left_is_free;
  const Vec velocity = velocities[turns_left + 2 * !found];
  desired_vx_[body] = velocity.x;
  desired_vy_[body] = velocity.y;
  return found;
}

// Schedules an update for each walking body that has come within reach of its goal, and each
// guarding body whose target has left its reach. A body that arrived after the first of two loops
// has its second move undone, so it stops where single-loop updates would stop it.
inline void UnitBodies::detect_arrivals(int block, int now, int loops) {
  Floats goal_x, goal_y;
  for (int lane = 0; lane < kLaneCount; ++lane) {
    goal_x[lane] = x_[followed_[block * kLaneCount + lane]];
    goal_y[lane] = y_[followed_[block * kLaneCount + lane]];
  }
  const Floats dx = goal_x - x_.blocks[block], dy = goal_y - y_.blocks[block];
  // Twice the offset at the midpoint of the move.
  const Floats midway_x = dx + goal_dx_.blocks[block], midway_y = dy + goal_dy_.blocks[block];
  const Floats squared_reach = reach_.blocks[block] * reach_.blocks[block];
  const Ints walking = stance_.blocks[block] == +kWalking;
  const Ints reach_changed = (dx * dx + dy * dy <= squared_reach) == walking;
  const Ints arrived_early =
      walking & (midway_x * midway_x + midway_y * midway_y <= 4 * squared_reach) & -(loops > 1);
  const Floats undo_x = simd_select(arrived_early, vx_.blocks[block]);
  const Floats undo_y = simd_select(arrived_early, vy_.blocks[block]);
  x_.blocks[block] -= undo_x;
  y_.blocks[block] -= undo_y;
  goal_dx_.blocks[block] = dx + undo_x;
  goal_dy_.blocks[block] = dy + undo_y;
  const Ints next_update_time = next_update_time_.blocks[block];
  const Ints arrival_time = now + loops + arrived_early;  // `arrived_early` is -1 or 0.
  next_update_time_.blocks[block] =
      (reach_changed | arrived_early) & (arrival_time < next_update_time) ? arrival_time
                                                                          : next_update_time;
}

// Prevents bodies that moved near a wall or a cliff from crossing it.
inline void UnitBodies::clamp_to_terrain(int block) {
  const Terrain& terrain = config_.terrain;
  const Floats x = x_.blocks[block], y = y_.blocks[block], margin = margin_.blocks[block];
  const Floats previous_x = previous_x_.blocks[block], previous_y = previous_y_.blocks[block];
  const auto [low, high] = terrain.get_largest_level_box();
  const Ints near_boundary =
      (simd_min(x, previous_x) < low.x + margin) | (simd_max(x, previous_x) > high.x - margin) |
      (simd_min(y, previous_y) < low.y + margin) | (simd_max(y, previous_y) > high.y - margin);
  for_each_bit(simd_to_bitmask(near_boundary & ((x != previous_x) | (y != previous_y))),
               block * kLaneCount, [&](int body) {
                 const UnitType& type = *type_[body];
                 const Box& bounds = type.movement_type == UnitType::kFlies
                                         ? terrain.get_playable_bounds()
                                         : terrain.get_ground_bounds();
                 Vec to = bounds.shrink(margin_[body]).clamp({x_[body], y_[body]});
                 if (!terrain.is_flat() && type.movement_type != UnitType::kFlies &&
                     !terrain.has_clearance(to)) {
                   const Vec from = {previous_x[body % kLaneCount], previous_y[body % kLaneCount]};
                   to = terrain.slide_along_walls(from, to, margin_[body],
                                                  type.movement_type == UnitType::kStrides);
                 }
                 x_[body] = to.x;
                 y_[body] = to.y;
               });
}

inline int UnitBodies::advance(int now, int max_loops, float lookahead_loops) {
  for (int block = 0; block < block_count_; ++block) compute_desired_velocities(block);
  bool any_contact = false;
  for (int block = 0; block < block_count_; ++block) {
    any_contact |= resolve_collisions(block, now, lookahead_loops);
  }
  const int loops = any_contact || max_loops == 1 ? 1 : 2;
  const float duration = loops;
  for (int block = 0; block < block_count_; ++block) {
    previous_x_.blocks[block] = x_.blocks[block];
    previous_y_.blocks[block] = y_.blocks[block];
    vx_.blocks[block] = desired_vx_.blocks[block];
    vy_.blocks[block] = desired_vy_.blocks[block];
    x_.blocks[block] += vx_.blocks[block] * duration + push_x_.blocks[block];
    y_.blocks[block] += vy_.blocks[block] * duration + push_y_.blocks[block];
  }
  for (int block = 0; block < block_count_; ++block) {
    detect_arrivals(block, now, loops);
    clamp_to_terrain(block);
  }
  return loops;
}

}  // namespace simyard::battle
