// A 2D point or displacement on the map. x increases eastward and y northward.
#pragma once

#include <cmath>

namespace simyard::battle {

struct Vec {
  float x = 0, y = 0;

  friend Vec operator+(Vec a, Vec b) { return {a.x + b.x, a.y + b.y}; }
  friend Vec operator-(Vec a, Vec b) { return {a.x - b.x, a.y - b.y}; }
  friend Vec operator*(Vec a, float scale) { return {a.x * scale, a.y * scale}; }
  friend bool operator==(Vec, Vec) = default;
};

inline float dot(Vec a, Vec b) { return a.x * b.x + a.y * b.y; }
inline float squared_length(Vec a) { return dot(a, a); }
inline float length(Vec a) { return std::sqrt(squared_length(a)); }
inline bool is_within(Vec a, float distance) { return squared_length(a) <= distance * distance; }

// Returns the unit vector in the direction of `a`, or the zero vector if `a` is zero.
inline Vec normalize(Vec a) { return a * (1 / (length(a) + 1e-9f)); }

}  // namespace simyard::battle
