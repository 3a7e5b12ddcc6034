// Packs bytes that are 0 or 1 into bits, and unpacks them. The first value maps to the lowest bit
// of the first byte.
#pragma once

#include <cstddef>

namespace simyard {

constexpr std::size_t get_packed_size(std::size_t count) { return (count + 7) / 8; }

void pack_bits(const std::byte* values, std::size_t count, std::byte* bits);
void unpack_bits(const std::byte* bits, std::size_t count, std::byte* values);

}  // namespace simyard
