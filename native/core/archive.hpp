// Archives for a serialization function that lists each field once, with its valid range. Saver
// writes the fields, and Loader reads and validates them.
#pragma once

#include <type_traits>

#include "core/snapshot.hpp"

namespace simyard {

struct Saver {
  template <class T>
  void operator()(const T& value, std::type_identity_t<T>, std::type_identity_t<T>,
                  const char*) const {
    writer.write(value);
  }
  void size(int count, const char*) { writer.write(count); }

  Writer& writer;
};

struct Loader {
  template <class T>
  void operator()(T& value, std::type_identity_t<T> low, std::type_identity_t<T> high,
                  const char* description) const {
    value = reader.read_in_range(low, high, description);
  }
  // Verifies that a stored count equals `count`, which the config determines.
  void size(int count, const char* description) {
    if (const int stored_count = reader.read<int>(); stored_count != count) {
      throw_error<SnapshotError>("the snapshot has ", stored_count, " ", description,
                                 ", but this env has ", count);
    }
  }

  Reader& reader;
};

}  // namespace simyard
