// A snapshot is a sequence of records, one per slot, so snapshots can be concatenated. A record
// holds a uint32 size, a uint64 checksum, and the simulator's name, version and state.
#pragma once

#include <bit>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>
#include <type_traits>

#include "core/errors.hpp"

namespace simyard {

static_assert(std::endian::native == std::endian::little,
              "snapshots and the wire are little-endian");

// A type that can be copied as raw bytes: every bit pattern is a valid value, and it has no
// padding.
template <class T>
concept Storable = !std::is_same_v<T, bool> &&
                   (std::is_floating_point_v<T> || std::has_unique_object_representations_v<T>);

class Writer {
 public:
  template <Storable T>
  void write(const T& value) {
    bytes_.append(reinterpret_cast<const char*>(&value), sizeof value);
  }

  void begin_record(std::string_view simulator, int version);
  void end_record();
  std::string release_bytes() && { return std::move(bytes_); }

 private:
  std::string bytes_;
  std::size_t record_start_ = 0;  // The offset of the open record.
};

// Snapshots are untrusted input: read every index and count with `read_in_range`.
class Reader {
 public:
  explicit Reader(std::string_view bytes) : bytes_(bytes) {}

  template <Storable T>
  T read() {
    T value;
    std::memcpy(static_cast<void*>(&value), read_bytes(sizeof value).data(), sizeof value);
    return value;
  }

  // Reads a value, and throws SnapshotError if it is NaN or outside [low, high].
  template <Storable T>
  T read_in_range(T low, T high, const char* description) {
    const T value = read<T>();
    require(value >= low && value <= high, description);
    return value;
  }

  static void require(bool condition, const char* description) {
    if (!condition)
      throw_error<SnapshotError>("the snapshot is damaged: ", description, " is not valid");
  }

  std::string_view read_bytes(std::size_t count);
  bool is_at_end() const { return bytes_.empty(); }

  // Returns the next record, including its header, without validating its contents.
  std::string_view read_raw_record();
  // Validates the next record's checksum, simulator and version, and returns a reader of its state.
  Reader read_record(std::string_view simulator, int version);

 private:
  std::string_view bytes_;
};

}  // namespace simyard
