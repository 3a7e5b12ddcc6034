// An assertion function and output buffers for the native tests.
#pragma once

#include <stdexcept>
#include <vector>

#include "core/errors.hpp"
#include "core/spec.hpp"

namespace simyard {

inline void expect(bool condition, const char* description) {
  if (!condition) throw_error<std::logic_error>("failed: ", description);
}

// Each array is a separate allocation of exact size, so that AddressSanitizer detects overruns.
struct Storage {
  Storage(const std::vector<Field>& fields, std::size_t rows, std::byte fill_byte) {
    for (const Field& field : fields) arrays.emplace_back(rows * field.get_row_bytes(), fill_byte);
    for (auto& array : arrays) memory.push_back(array.data());
  }

  std::vector<std::vector<std::byte>> arrays;
  std::vector<std::byte*> memory;
};

}  // namespace simyard
