#include "core/bits.hpp"

#include <cstdint>
#include <cstring>

#include "core/simd_dispatch.hpp"

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace simyard {
namespace {

// The lowest bit of each byte.
constexpr std::uint64_t kEveryByte = 0x0101010101010101;
constexpr std::uint64_t kDiagonal = 0x8040201008040201;  // Bit i of byte i.
// Moves bit 0 of byte i to bit 56 + i.
constexpr std::uint64_t kGather = 0x0102040810204080;

void pack_byte(const std::byte* values, std::size_t count, std::byte* bits) {
  std::uint64_t word = 0;
  std::memcpy(&word, values, count);
  *bits = static_cast<std::byte>((word & kEveryByte) * kGather >> 56);
}

void unpack_byte(std::byte bits, std::size_t count, std::byte* values) {
  const std::uint64_t spread = std::to_integer<std::uint64_t>(bits) * kEveryByte & kDiagonal;
  const std::uint64_t word = (spread + 0x7f * kEveryByte) >> 7 & kEveryByte;
  std::memcpy(values, &word, count);
}

#ifdef __x86_64__
// Both functions process only whole vectors, and return the number of values processed.
[[gnu::target("avx2")]] std::size_t pack_avx2(const std::byte* values, std::size_t count,
                                              std::byte* bits) {
  std::size_t offset = 0;
  for (; offset + sizeof(__m256i) <= count; offset += sizeof(__m256i)) {
    const __m256i lanes = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(values + offset));
    const int word = _mm256_movemask_epi8(_mm256_slli_epi64(lanes, 7));
    std::memcpy(bits + offset / 8, &word, sizeof word);
  }
  return offset;
}

[[gnu::target("avx2")]] std::size_t unpack_avx2(const std::byte* bits, std::size_t count,
                                                std::byte* values) {
  const __m256i source = _mm256_setr_epi64x(0, kEveryByte, 2 * kEveryByte, 3 * kEveryByte);
  const __m256i diagonal = _mm256_set1_epi64x(static_cast<long long>(kDiagonal));
  std::size_t offset = 0;
  for (int word; offset + sizeof(__m256i) <= count; offset += sizeof(__m256i)) {
    std::memcpy(&word, bits + offset / 8, sizeof word);
    const __m256i spread = _mm256_shuffle_epi8(_mm256_set1_epi32(word), source);
    const __m256i lanes = _mm256_min_epu8(_mm256_and_si256(spread, diagonal), _mm256_set1_epi8(1));
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(values + offset), lanes);
  }
  return offset;
}
#endif

}  // namespace

void pack_bits(const std::byte* values, std::size_t count, std::byte* bits) {
  std::size_t offset = 0;
#ifdef __x86_64__
  if (use_avx2()) offset = pack_avx2(values, count, bits);
#endif
  for (; offset + 8 <= count; offset += 8) pack_byte(values + offset, 8, bits + offset / 8);
  if (offset < count) pack_byte(values + offset, count - offset, bits + offset / 8);
}

void unpack_bits(const std::byte* bits, std::size_t count, std::byte* values) {
  std::size_t offset = 0;
#ifdef __x86_64__
  if (use_avx2()) offset = unpack_avx2(bits, count, values);
#endif
  for (; offset + 8 <= count; offset += 8) unpack_byte(bits[offset / 8], 8, values + offset);
  if (offset < count) unpack_byte(bits[offset / 8], count - offset, values + offset);
}

}  // namespace simyard
