// Decodes Batch.data into arrays. env.proto defines the encodings.
#pragma once

#include <cstddef>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "simyard/v1/env.pb.h"

namespace simyard::client {

// One field's values: flat, in row-major order, and of the field's own type.
struct Array {
  // Returns a copy of the values. `T` must match the field's dtype.
  template <class T>
  std::vector<T> as() const {
    std::vector<T> values(bytes.size() / sizeof(T));
    bytes.copy(reinterpret_cast<char*>(values.data()), values.size() * sizeof(T));
    return values;
  }

  std::string bytes;
};

using Arrays = std::map<std::string, Array>;  // Keyed by field name.

// Returns the number of values in one row of `field`.
std::size_t count_row_values(const v1::Field& field);

// Decodes `data` into `arrays`, reusing their memory. Throws std::runtime_error if the size of
// `data` does not match the spec.
void decode_batch(const v1::Spec& spec, std::size_t env_count, std::size_t ended_count,
                  std::string_view data, Arrays& arrays);

}  // namespace simyard::client
