// One-hot encodes a grid of small integers: plane i is 1 in the cells whose value is i + 1.
#pragma once

#include <cstddef>
#include <cstdint>

namespace simyard {
namespace detail {

inline void mark_equal_cells(const std::uint8_t* __restrict cells, std::size_t count,
                             std::uint8_t value, std::uint8_t* __restrict plane) {
  for (std::size_t i = 0; i < count; ++i) plane[i] = cells[i] == value;
}

}  // namespace detail

// Defined inline so that it is compiled for the caller's SIMD level.
inline void write_planes(const std::uint8_t* cells, std::size_t count, int plane_count,
                         std::uint8_t* out) {
  constexpr std::size_t kChunkSize = 32;  // Cells per AVX2 vector.
  for (int value = 1; value <= plane_count; ++value, out += count) {
    if (count < kChunkSize) {
      detail::mark_equal_cells(cells, count, value, out);
      continue;
    }
    for (std::size_t offset = 0; offset < count - kChunkSize; offset += kChunkSize) {
      detail::mark_equal_cells(cells + offset, kChunkSize, value, out + offset);
    }
    // The last chunk overlaps the previous one, which avoids a scalar remainder loop.
    detail::mark_equal_cells(cells + count - kChunkSize, kChunkSize, value,
                             out + count - kChunkSize);
  }
}

}  // namespace simyard
