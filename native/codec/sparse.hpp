// Lossless compression of float32 arrays whose values are mostly 0 or 1: ENCODING_SPARSE in
// env.proto. Any other value is stored as a literal.
#pragma once

#include <cstddef>

namespace simyard {

// Writes one bit per value to `one_flags` and to `literal_flags`, and returns the number of
// literals. `literals` must have capacity for `count` values.
std::size_t pack_sparse(const std::byte* values, std::size_t count, std::byte* one_flags,
                        std::byte* literal_flags, std::byte* literals);

// Returns the number of set bits among the first `count`.
std::size_t count_bits(const std::byte* bits, std::size_t count);

// `literal_count` must equal `count_bits(literal_flags, count)`.
void unpack_sparse(const std::byte* one_flags, const std::byte* literal_flags,
                   const std::byte* literals, std::size_t literal_count, std::size_t count,
                   std::byte* values);

}  // namespace simyard
