// Serialization functions shared by capcoal and delivcoal. `archive` is a Saver or a Loader.
#pragma once

#include <limits>
#include <type_traits>

#include "core/archive.hpp"

namespace simyard::allocation {

// Serializes a point in the unit square, with a tolerance for rounding error. `description` names
// the field in a SnapshotError.
void serialize_point(auto& archive, auto& point, const char* description) {
  archive(point.x, -0.01f, 1.01f, description);
  archive(point.y, -0.01f, 1.01f, description);
}

// Serializes an unsigned integer for which every bit pattern is valid.
void serialize_unsigned(auto& archive, auto& word) {
  archive(word, 0, std::numeric_limits<std::remove_cvref_t<decltype(word)>>::max(),
          "an unsigned integer");
}

}  // namespace simyard::allocation
