#include "core/snapshot.hpp"

#include <algorithm>

#include "core/random.hpp"

namespace simyard {
namespace {

constexpr std::size_t kHeaderBytes = sizeof(std::uint32_t) + sizeof(std::uint64_t);

// Detects accidental corruption only. Each simulator's `load` must reject crafted invalid states.
std::uint64_t compute_checksum(std::string_view bytes) {
  std::uint64_t checksum = bytes.size();
  for (std::size_t offset = 0; offset < bytes.size(); offset += sizeof checksum) {
    std::uint64_t word = 0;
    std::memcpy(&word, bytes.data() + offset, std::min(sizeof word, bytes.size() - offset));
    checksum = Random(checksum ^ word).next();
  }
  return checksum;
}

}  // namespace

void Writer::begin_record(std::string_view simulator, int version) {
  record_start_ = bytes_.size();
  bytes_.append(kHeaderBytes, '\0');
  write(static_cast<std::uint8_t>(simulator.size()));
  bytes_.append(simulator);
  write<std::int32_t>(version);
}

void Writer::end_record() {
  const std::string_view body = std::string_view(bytes_).substr(record_start_ + kHeaderBytes);
  const auto size = static_cast<std::uint32_t>(body.size());
  const std::uint64_t checksum = compute_checksum(body);
  std::memcpy(bytes_.data() + record_start_, &size, sizeof size);
  std::memcpy(bytes_.data() + record_start_ + sizeof size, &checksum, sizeof checksum);
}

std::string_view Reader::read_bytes(std::size_t count) {
  if (count > bytes_.size())
    throw_error<SnapshotError>("the snapshot is damaged: it ends too soon");
  const std::string_view prefix = bytes_.substr(0, count);
  bytes_.remove_prefix(count);
  return prefix;
}

std::string_view Reader::read_raw_record() {
  return read_bytes(kHeaderBytes + Reader(*this).read<std::uint32_t>());
}

Reader Reader::read_record(std::string_view simulator, int version) {
  const auto size = read<std::uint32_t>();
  const auto checksum = read<std::uint64_t>();
  Reader body(read_bytes(size));
  require(compute_checksum(body.bytes_) == checksum, "its checksum");

  const std::string_view name = body.read_bytes(body.read<std::uint8_t>());
  require(std::ranges::all_of(name, [](char c) { return c > ' ' && c <= '~'; }), "its name");
  const auto stored_version = body.read<std::int32_t>();
  if (name != simulator || stored_version != version) {
    throw_error<SnapshotError>("the snapshot is of ", name, " under rules version ", stored_version,
                               ", but this env is ", simulator, " under version ", version);
  }
  return body;
}

}  // namespace simyard
