#include "simyard/client/batch.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <cstring>
#include <functional>
#include <numeric>
#include <stdexcept>

namespace simyard::client {
namespace {

static_assert(std::endian::native == std::endian::little, "the wire format is little-endian");

// Removes `size` bytes from the front of `data`, and returns their address.
const std::uint8_t* read_bytes(std::string_view& data, std::size_t size) {
  if (size > data.size()) {
    throw std::runtime_error("invalid batch: Batch.data is shorter than the spec requires");
  }
  const auto* bytes = reinterpret_cast<const std::uint8_t*>(data.data());
  data.remove_prefix(size);
  return bytes;
}

// Resizes `output` to `size` bytes, and returns their address.
std::uint8_t* resize_output(std::string& output, std::size_t size) {
  output.resize(size);
  return reinterpret_cast<std::uint8_t*>(output.data());
}

bool get_bit(const std::uint8_t* bits, std::size_t index) {
  return bits[index / 8] >> index % 8 & 1;
}

void unpack_nibbles(const std::uint8_t* __restrict nibbles, std::size_t count,
                    std::uint8_t* __restrict values) {
  for (std::size_t index = 0; index < count / 2; ++index) {
    values[2 * index] = nibbles[index] & 0x0f;
    values[2 * index + 1] = nibbles[index] >> 4;
  }
  if (count % 2) values[count - 1] = nibbles[count / 2] & 0x0f;
}

void decode_bits(std::string_view& data, std::size_t count, std::string& output) {
  static constexpr auto kUnpackedBytes = [] {
    std::array<std::array<std::uint8_t, 8>, 256> table{};
    for (std::size_t byte = 0; byte < table.size(); ++byte) {
      for (std::size_t bit = 0; bit < 8; ++bit) table[byte][bit] = byte >> bit & 1;
    }
    return table;
  }();
  const std::uint8_t* bits = read_bytes(data, (count + 7) / 8);
  std::uint8_t* values = resize_output(output, count);
  for (std::size_t index = 0; index < count / 8; ++index) {
    std::memcpy(values + 8 * index, kUnpackedBytes[bits[index]].data(), 8);
  }
  for (std::size_t index = count - count % 8; index < count; ++index) {
    values[index] = get_bit(bits, index);
  }
}

void decode_nibbles(std::string_view& data, std::size_t count, std::string& output) {
  const std::uint8_t* nibbles = read_bytes(data, (count + 1) / 2);
  unpack_nibbles(nibbles, count, resize_output(output, count));
}

// Sets each byte of `plane` to whether its cell equals `value`.
void write_plane(const std::uint8_t* __restrict cells, std::size_t cell_count, std::uint8_t value,
                 std::uint8_t* __restrict plane) {
  for (std::size_t cell = 0; cell < cell_count; ++cell) plane[cell] = cells[cell] == value;
}

void decode_planes(std::string_view& data, const v1::Field& field, std::size_t count,
                   std::string& output) {
  if (field.shape_size() < 2) {
    throw std::runtime_error("field '" + field.name() + "' has ENCODING_PLANES, but under 2 axes");
  }
  if (count == 0) return output.clear();
  const std::size_t plane_count = field.shape(1);
  const std::size_t cell_count = count_row_values(field) / field.shape(0) / plane_count;
  const std::size_t grid_count = count / plane_count / cell_count;
  const std::uint8_t* nibbles = read_bytes(data, (grid_count * cell_count + 1) / 2);
  std::uint8_t* plane = resize_output(output, count);
  std::vector<std::uint8_t> cells(cell_count + 1);
  for (std::size_t grid = 0; grid < grid_count; ++grid) {
    const std::size_t skipped_count = grid * cell_count % 2;  // A grid may start within a byte.
    unpack_nibbles(nibbles + grid * cell_count / 2, skipped_count + cell_count, cells.data());
    for (std::size_t value = 1; value <= plane_count; ++value, plane += cell_count) {
      write_plane(cells.data() + skipped_count, cell_count, value, plane);
    }
  }
}

// Literals are copied as bytes, which preserves -0 and NaN payloads.
void decode_sparse(std::string_view& data, std::size_t count, std::string& output) {
  constexpr float kOne = 1;
  const std::size_t flag_bytes = (count + 7) / 8;
  const std::uint8_t* one_flags = read_bytes(data, flag_bytes);
  const std::uint8_t* literal_flags = read_bytes(data, flag_bytes);
  output.assign(count * sizeof(float), 0);
  const auto for_each_flag = [&](const std::uint8_t* flags, auto write_value) {
    for (std::size_t start = 0; start < count; start += 64) {
      std::uint64_t bits = 0;
      std::memcpy(&bits, flags + start / 8, std::min(sizeof bits, flag_bytes - start / 8));
      if (count - start < 64) bits &= (std::uint64_t{1} << (count - start)) - 1;
      for (; bits; bits &= bits - 1) {
        write_value(output.data() + (start + std::countr_zero(bits)) * sizeof(float));
      }
    }
  };
  for_each_flag(one_flags, [&](char* value) { std::memcpy(value, &kOne, sizeof(float)); });
  for_each_flag(literal_flags, [&](char* value) {
    std::memcpy(value, read_bytes(data, sizeof(float)), sizeof(float));
  });
}

void decode_plain(std::string_view& data, const v1::Field& field, std::size_t count,
                  std::string& output) {
  static const std::map<std::string, std::size_t> kItemSizes = {
      {"bool", 1}, {"uint8", 1}, {"int32", 4}, {"int64", 8}, {"float32", 4}, {"float64", 8}};
  const std::size_t size = count * kItemSizes.at(field.dtype());
  output.assign(reinterpret_cast<const char*>(read_bytes(data, size)), size);
}

void decode_field(std::string_view& data, const v1::Field& field, std::size_t count,
                  std::string& output) {
  switch (field.encoding()) {
    case v1::ENCODING_PLAIN: return decode_plain(data, field, count, output);
    case v1::ENCODING_BITS: return decode_bits(data, count, output);
    case v1::ENCODING_NIBBLES: return decode_nibbles(data, count, output);
    case v1::ENCODING_PLANES: return decode_planes(data, field, count, output);
    case v1::ENCODING_SPARSE: return decode_sparse(data, count, output);
    default:
      throw std::runtime_error("field '" + field.name() +
                               "' has an unknown encoding; set OpenRequest.plain");
  }
}

}  // namespace

std::size_t count_row_values(const v1::Field& field) {
  return std::accumulate(field.shape().begin(), field.shape().end(), std::size_t{1},
                         std::multiplies{});
}

void decode_batch(const v1::Spec& spec, std::size_t env_count, std::size_t ended_count,
                  std::string_view data, Arrays& arrays) {
  for (const v1::Field& field : spec.fields()) {
    const std::string& name = field.name();
    const bool is_final_field = name.starts_with("final_") || name.starts_with("episodes/");
    const std::size_t row_count = is_final_field ? ended_count : env_count;
    decode_field(data, field, row_count * count_row_values(field), arrays[name].bytes);
  }
  if (!data.empty()) {
    throw std::runtime_error("invalid batch: Batch.data is longer than the spec requires");
  }
}

}  // namespace simyard::client
