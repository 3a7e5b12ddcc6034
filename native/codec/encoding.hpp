// Encodes a batch's arrays in the wire format, and decodes them. env.proto defines the encodings.
#pragma once

#include <cstddef>
#include <span>
#include <string_view>
#include <vector>

#include "core/spec.hpp"

namespace simyard {

// The values match env.proto.
enum class Encoding { kPlain = 1, kBits, kNibbles, kPlanes, kSparse };

struct WireField {
  Field field;
  Encoding encoding;
};

// Encodes and decodes one field. Specs and batches are untrusted input; invalid ones cause a
// ServiceError.
class FieldCodec {
 public:
  explicit FieldCodec(const WireField& wire_field);

  // Returns the input field of `encode`: the field itself or, for kPlanes, the grid of cell values
  // that its planes one-hot encode.
  const Field& get_source() const { return source_; }
  Encoding get_encoding() const { return encoding_; }
  std::size_t get_min_bytes(std::size_t row_count) const;
  std::size_t get_max_bytes(std::size_t row_count) const;
  // Returns the end of the encoded data. It may overwrite up to `get_max_bytes` bytes of `wire`.
  std::byte* encode(const std::byte* source, std::size_t row_count, std::byte* wire) const;
  // Decodes `row_count` rows, and removes their bytes from the front of `wire`.
  void decode(std::string_view& wire, std::size_t row_count, std::byte* values) const;

 private:
  Field source_;
  Encoding encoding_;
  std::size_t row_bytes_;  // The row size of `source_`.
  int planes_ = 0;
};

// Encodes and decodes a whole batch. Arrays are in the order of Layout::step and
// Layout::final_step, as for a Pool.
class BatchCodec {
 public:
  using Arrays = std::span<std::byte* const>;

  BatchCodec(const std::vector<WireField>& step, const std::vector<WireField>& final_step,
             std::size_t envs);

  std::size_t get_env_count() const { return envs_; }
  std::size_t get_step_field_count() const { return step_field_count_; }
  std::size_t get_row_count(std::size_t field, std::size_t ended_count) const {
    return field < step_field_count_ ? envs_ : ended_count;
  }
  // Returns the input fields of `encode`: those of the step, then those of the final step.
  std::vector<Field> get_sources() const;
  std::size_t get_max_bytes(std::size_t ended_count) const;
  // Returns the position of a step field within `wire` if an array can be stored there directly,
  // which `encode` then does not copy: it is plain, aligned and at a fixed offset. Otherwise null.
  std::byte* find_plain_field(std::size_t field, std::byte* wire) const;
  // Returns the number of bytes written.
  std::size_t encode(Arrays step, Arrays final_step, std::size_t ended_count,
                     std::byte* wire) const;

  // Throws unless `wire` has the minimum size. Call it before allocating the outputs: it bounds
  // their size by a multiple of the message size.
  void check_size(std::string_view wire, std::size_t ended_count) const;
  void decode(std::string_view wire, std::size_t ended_count, Arrays step, Arrays final_step) const;

 private:
  std::byte* get_array(std::size_t field, Arrays step, Arrays final_step) const {
    return field < step_field_count_ ? step[field] : final_step[field - step_field_count_];
  }

  std::vector<FieldCodec> fields_;
  std::size_t step_field_count_, envs_;
};

}  // namespace simyard
