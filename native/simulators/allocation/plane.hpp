// Geometry and random sampling on the unit square, shared by capcoal and delivcoal.
#pragma once

#include <cmath>

#include "core/random.hpp"
#include "core/render.hpp"

namespace simyard::allocation {

inline float compute_distance(Point from, Point to) {
  const float dx = to.x - from.x, dy = to.y - from.y;
  return std::sqrt(dx * dx + dy * dy);
}

inline bool is_same_position(Point first, Point second) {
  return first.x == second.x && first.y == second.y;
}

// Interpolates linearly: returns `from` at `fraction` 0 and `to` at `fraction` 1.
inline Point interpolate_point(Point from, Point to, float fraction) {
  return {from.x + (to.x - from.x) * fraction, from.y + (to.y - from.y) * fraction};
}

// An interval of real numbers that is sampled uniformly.
struct Range {
  float low, high;

  float sample(Random& random) const { return low + (high - low) * random.uniform(); }
};

// Samples a point whose coordinates are each uniform in `coordinate_range`.
inline Point sample_point(Random& random, Range coordinate_range = {0, 1}) {
  const float x = coordinate_range.sample(random);
  return {x, coordinate_range.sample(random)};
}

}  // namespace simyard::allocation
