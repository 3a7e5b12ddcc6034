// 2D integer vectors and unit sets. Coordinates are integer points, so the coordinate frames of the
// two sides are exactly symmetric.
#pragma once

#include <array>
#include <bit>
#include <cmath>
#include <cstdint>

#include "core/exports.hpp"

namespace simyard::moba {

constexpr int kPointsPerCell = 32;
SIMYARD_EXPORT_CONSTANT(moba, kPointsPerCell);

struct Vec {
  int x = 0, y = 0;  // Relative to the map center; +x is east and +y is north.

  friend Vec operator+(Vec a, Vec b) { return {a.x + b.x, a.y + b.y}; }
  friend Vec operator-(Vec a, Vec b) { return {a.x - b.x, a.y - b.y}; }
  friend Vec operator*(Vec a, int scale) { return {a.x * scale, a.y * scale}; }
  friend bool operator==(Vec, Vec) = default;
};

inline int dot(Vec a, Vec b) { return a.x * b.x + a.y * b.y; }
inline int squared_length(Vec a) { return dot(a, a); }
inline float length(Vec a) { return std::sqrt(static_cast<float>(squared_length(a))); }
inline bool is_within(Vec a, int distance) { return squared_length(a) <= distance * distance; }

// Returns `a` scaled to `target_length`.
inline Vec scale_to_length(Vec a, int target_length) {
  const float scale = static_cast<float>(target_length) / (length(a) + 1e-3f) * 1.001f;
  return {static_cast<int>(a.x * scale), static_cast<int>(a.y * scale)};
}
inline Vec clamp_length(Vec a, int target_length) {
  return is_within(a, target_length) ? a : scale_to_length(a, target_length);
}

// Converts between the map frame and the frame of `side`. The frame of side 1 is the map rotated by
// 180 degrees, so the conversion is its own inverse.
inline Vec flip_for_side(Vec a, int side) { return a * (1 - 2 * side); }

// The eight move directions, counterclockwise from east. Each is two cells long.
constexpr std::array<Vec, 8> kDirections{
    {{64, 0}, {45, 45}, {0, 64}, {-45, 45}, {-64, 0}, {-45, -45}, {0, -64}, {45, -45}}};

// Returns the index of the entry of kDirections with the smallest angle to `a`.
inline int find_nearest_direction(Vec a) {
  int best_index = 0;
  for (int index = 1; index < 8; ++index) {
    if (dot(kDirections[index], a) > dot(kDirections[best_index], a)) best_index = index;
  }
  return best_index;
}

// A bitset over the unit slots of one side. Iteration yields unit IDs in ascending order.
struct UnitSet {
  std::uint64_t bits = 0;
  int first_id = 0;  // The unit ID of bit 0.

  UnitSet operator&(std::uint64_t mask) const { return {bits & mask, first_id}; }
  explicit operator bool() const { return bits != 0; }
  int count() const { return std::popcount(bits); }

  UnitSet begin() const { return *this; }
  UnitSet end() const { return {}; }
  int operator*() const { return first_id + std::countr_zero(bits); }
  void operator++() { bits &= bits - 1; }
  bool operator!=(const UnitSet& other) const { return bits != other.bits; }
};

}  // namespace simyard::moba
