#include "codec/encoding.hpp"

#include <algorithm>
#include <cstdint>
#include <vector>

#include "codec/sparse.hpp"
#include "core/bits.hpp"
#include "core/errors.hpp"
#include "core/planes.hpp"
#include "core/simd_dispatch.hpp"

namespace simyard {
namespace {

// Even, so that each chunk starts on a byte boundary.
constexpr std::size_t kGridsPerChunk = 16;
constexpr int kMaxPlanes = 15;
// These limits ensure that no byte count overflows size_t.
constexpr std::size_t kMaxRowValues = std::size_t{1} << 28, kMaxEnvs = std::size_t{1} << 20,
                      kMaxFields = 4096;

void pack_nibbles(const std::byte* __restrict values, std::size_t count,
                  std::byte* __restrict wire) {
  for (std::size_t i = 0; i < count / 2; ++i) wire[i] = values[2 * i] | values[2 * i + 1] << 4;
  if (count % 2) wire[count / 2] = values[count - 1];
}

void unpack_nibbles(const std::byte* __restrict wire, std::size_t count,
                    std::byte* __restrict values) {
  constexpr std::byte kLowNibble{0x0f};
  for (std::size_t i = 0; i < count / 2; ++i) {
    values[2 * i] = wire[i] & kLowNibble;
    values[2 * i + 1] = wire[i] >> 4;
  }
  if (count % 2) values[count - 1] = wire[count / 2] & kLowNibble;
}

void unpack_planes(const std::byte* wire, std::size_t grid_count, std::size_t cells, int planes,
                   std::byte* values) {
  std::vector<std::uint8_t> chunk(kGridsPerChunk * cells);
  auto* out = reinterpret_cast<std::uint8_t*>(values);
  for (std::size_t first = 0; first < grid_count; first += kGridsPerChunk) {
    const std::size_t count = std::min(kGridsPerChunk, grid_count - first);
    unpack_nibbles(wire + first * cells / 2, count * cells,
                   reinterpret_cast<std::byte*>(chunk.data()));
    for (std::size_t grid = 0; grid < count; ++grid, out += planes * cells) {
      write_planes(chunk.data() + grid * cells, cells, planes, out);
    }
  }
}

bool has_valid_shape(const Field& field) {
  std::size_t values = 1;
  return std::ranges::all_of(field.shape, [&](int extent) {
    return extent >= 0 && (values *= std::max(extent, 1)) <= kMaxRowValues;
  });
}

bool supports_encoding(const Field& field, Encoding encoding) {
  const bool has_byte_values =
      field.get_row_bytes() == field.get_value_count() && field.get_value_count() > 0;
  switch (encoding) {
    case Encoding::kPlain: return true;
    case Encoding::kBits: return has_byte_values;
    case Encoding::kNibbles: return has_byte_values && field.type == Type::kUint8;
    case Encoding::kPlanes:
      return has_byte_values && field.shape.size() > 1 && field.shape[1] <= kMaxPlanes;
    case Encoding::kSparse: return field.type == Type::kFloat32;
  }
  return false;
}

[[noreturn]] void throw_invalid_batch() {
  throw_error<ServiceError>("a received batch does not match the env's spec");
}

const std::byte* consume_bytes(std::string_view& wire, std::size_t count) {
  if (count > wire.size()) throw_invalid_batch();
  const auto* prefix = reinterpret_cast<const std::byte*>(wire.data());
  wire.remove_prefix(count);
  return prefix;
}

}  // namespace

FieldCodec::FieldCodec(const WireField& wire_field)
    : source_(wire_field.field), encoding_(wire_field.encoding) {
  if (!has_valid_shape(source_) || !supports_encoding(source_, encoding_)) {
    throw_error<ServiceError>("'", source_.name,
                              "' has a shape or encoding that simyard cannot read");
  }
  if (encoding_ == Encoding::kPlanes) {
    planes_ = source_.shape[1];
    source_.shape.erase(source_.shape.begin() + 1);
  }
  row_bytes_ = source_.get_row_bytes();
}

std::size_t FieldCodec::get_min_bytes(std::size_t row_count) const {
  const std::size_t size = row_count * row_bytes_;
  switch (encoding_) {
    case Encoding::kPlain: return size;
    case Encoding::kBits: return get_packed_size(size);
    case Encoding::kSparse: return 2 * get_packed_size(size / sizeof(float));
    default: return (size + 1) / 2;
  }
}

std::size_t FieldCodec::get_max_bytes(std::size_t row_count) const {
  return get_min_bytes(row_count) + (encoding_ == Encoding::kSparse ? row_count * row_bytes_ : 0);
}

std::byte* FieldCodec::encode(const std::byte* source, std::size_t row_count,
                              std::byte* wire) const {
  const std::size_t size = row_count * row_bytes_, min_bytes = get_min_bytes(row_count);
  std::byte* end = wire + min_bytes;
  switch (encoding_) {
    case Encoding::kPlain:
      if (source != wire) std::copy_n(source, size, wire);
      break;
    case Encoding::kBits: pack_bits(source, size, wire); break;
    case Encoding::kNibbles:
    case Encoding::kPlanes: dispatch_simd([=] { pack_nibbles(source, size, wire); }); break;
    case Encoding::kSparse:
      end += sizeof(float) *
             pack_sparse(source, size / sizeof(float), wire, wire + min_bytes / 2, end);
  }
  return end;
}

void FieldCodec::decode(std::string_view& wire, std::size_t row_count, std::byte* values) const {
  const std::size_t size = row_count * row_bytes_, min_bytes = get_min_bytes(row_count);
  const std::byte* data = consume_bytes(wire, min_bytes);
  if (size == 0) return;
  switch (encoding_) {
    case Encoding::kPlain: return void(std::copy_n(data, size, values));
    case Encoding::kBits: return unpack_bits(data, size, values);
    case Encoding::kNibbles: return dispatch_simd([=] { unpack_nibbles(data, size, values); });
    case Encoding::kPlanes: {
      const std::size_t agents = source_.shape[0], cells = row_bytes_ / agents;
      return dispatch_simd(
          [&] { unpack_planes(data, row_count * agents, cells, planes_, values); });
    }
    case Encoding::kSparse: {
      const std::byte* literal_flags = data + min_bytes / 2;
      const std::size_t count = size / sizeof(float), literals = count_bits(literal_flags, count);
      return unpack_sparse(data, literal_flags, consume_bytes(wire, literals * sizeof(float)),
                           literals, count, values);
    }
  }
}

BatchCodec::BatchCodec(const std::vector<WireField>& step, const std::vector<WireField>& final_step,
                       std::size_t envs)
    : fields_(step.begin(), step.end()), step_field_count_(step.size()), envs_(envs) {
  for (const WireField& field : final_step) fields_.emplace_back(field);
  if (envs > kMaxEnvs || fields_.size() > kMaxFields) {
    throw_error<ServiceError>("a batch has at most ", kMaxEnvs, " envs and ", kMaxFields,
                              " fields");
  }
}

std::vector<Field> BatchCodec::get_sources() const {
  std::vector<Field> sources;
  for (const FieldCodec& field : fields_) sources.push_back(field.get_source());
  return sources;
}

std::size_t BatchCodec::get_max_bytes(std::size_t ended_count) const {
  std::size_t total = 0;
  for (std::size_t index = 0; index < fields_.size(); ++index)
    total += fields_[index].get_max_bytes(get_row_count(index, ended_count));
  return total;
}

std::byte* BatchCodec::find_plain_field(std::size_t field, std::byte* wire) const {
  for (std::size_t index = 0; index < field; ++index) {
    if (fields_[index].get_encoding() == Encoding::kSparse) return nullptr;
    wire += fields_[index].get_min_bytes(envs_);
  }
  const bool is_aligned = reinterpret_cast<std::uintptr_t>(wire) % alignof(double) == 0;
  return fields_[field].get_encoding() == Encoding::kPlain && is_aligned ? wire : nullptr;
}

std::size_t BatchCodec::encode(Arrays step, Arrays final_step, std::size_t ended_count,
                               std::byte* wire) const {
  std::byte* end = wire;
  for (std::size_t index = 0; index < fields_.size(); ++index) {
    if (get_row_count(index, ended_count) > 0)
      end = fields_[index].encode(get_array(index, step, final_step),
                                  get_row_count(index, ended_count), end);
  }
  return end - wire;
}

void BatchCodec::check_size(std::string_view wire, std::size_t ended_count) const {
  if (ended_count > envs_) throw_invalid_batch();
  for (std::size_t index = 0; index < fields_.size(); ++index)
    consume_bytes(wire, fields_[index].get_min_bytes(get_row_count(index, ended_count)));
}

void BatchCodec::decode(std::string_view wire, std::size_t ended_count, Arrays step,
                        Arrays final_step) const {
  for (std::size_t index = 0; index < fields_.size(); ++index) {
    fields_[index].decode(wire, get_row_count(index, ended_count),
                          get_array(index, step, final_step));
  }
  if (!wire.empty()) throw_invalid_batch();
}

}  // namespace simyard
