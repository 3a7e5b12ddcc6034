#include "codec/sparse.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <cstring>

#include "core/simd_dispatch.hpp"

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace simyard {
namespace {

// Values are compared as integers, which preserves -0 and NaN payloads.
using Word = std::uint32_t;
constexpr Word kOne = std::bit_cast<Word>(1.0f);
constexpr std::size_t kLaneCount = 8;  // Values per flag byte and per AVX2 vector.

// The numbers of values and literals that a pass has processed.
struct Progress {
  std::size_t values = 0, literals = 0;
};

#ifdef __x86_64__
using Lanes = std::array<std::uint8_t, kLaneCount>;

// Builds a permutation for each flag byte. A gather lists the set lanes; its inverse maps each set
// lane to its rank among them.
constexpr std::array<Lanes, 256> make_lane_table(bool is_gather) {
  std::array<Lanes, 256> table{};
  for (std::size_t flags = 0; flags < table.size(); ++flags) {
    for (std::uint8_t lane = 0, rank = 0; lane < kLaneCount; ++lane) {
      if (!(flags >> lane & 1)) continue;
      table[flags][is_gather ? rank : lane] = is_gather ? lane : rank;
      ++rank;
    }
  }
  return table;
}

constexpr auto kGather = make_lane_table(true), kScatter = make_lane_table(false);

[[gnu::target("avx2")]] __m256i load_lanes(const std::byte* words, std::size_t index) {
  return _mm256_loadu_si256(reinterpret_cast<const __m256i*>(words + index * sizeof(Word)));
}

[[gnu::target("avx2")]] void store_lanes(__m256i lanes, std::byte* words, std::size_t index) {
  _mm256_storeu_si256(reinterpret_cast<__m256i*>(words + index * sizeof(Word)), lanes);
}

[[gnu::target("avx2")]] __m256i permute_lanes(__m256i lanes, const Lanes& order) {
  const __m128i bytes = _mm_loadl_epi64(reinterpret_cast<const __m128i*>(order.data()));
  return _mm256_permutevar8x32_epi32(lanes, _mm256_cvtepu8_epi32(bytes));
}

[[gnu::target("avx2")]] unsigned compare_lanes(__m256i lanes, Word word) {
  return _mm256_movemask_ps(
      _mm256_castsi256_ps(_mm256_cmpeq_epi32(lanes, _mm256_set1_epi32(word))));
}

// Expands each flag to the sign bit of a lane, which is the mask format of blendv.
[[gnu::target("avx2")]] __m256 expand_flags(std::byte flags) {
  const __m256i shifts = _mm256_setr_epi32(31, 30, 29, 28, 27, 26, 25, 24);
  return _mm256_castsi256_ps(
      _mm256_sllv_epi32(_mm256_set1_epi32(std::to_integer<int>(flags)), shifts));
}

[[gnu::target("avx2,popcnt")]] Progress pack_avx2(const std::byte* values, std::size_t count,
                                                  std::byte* one_flags, std::byte* literal_flags,
                                                  std::byte* literals) {
  std::size_t index = 0, literal_index = 0;
  for (; index + kLaneCount <= count; index += kLaneCount) {
    const __m256i lanes = load_lanes(values, index);
    const unsigned one_bits = compare_lanes(lanes, kOne),
                   literal_bits = ~(one_bits | compare_lanes(lanes, 0)) & 0xff;
    one_flags[index / kLaneCount] = static_cast<std::byte>(one_bits);
    literal_flags[index / kLaneCount] = static_cast<std::byte>(literal_bits);
    store_lanes(permute_lanes(lanes, kGather[literal_bits]), literals, literal_index);
    literal_index += std::popcount(literal_bits);
  }
  return {index, literal_index};
}

// Stops when less than a whole vector of literals remains.
[[gnu::target("avx2,popcnt")]] Progress unpack_avx2(const std::byte* one_flags,
                                                    const std::byte* literal_flags,
                                                    const std::byte* literals,
                                                    std::size_t literal_count, std::size_t count,
                                                    std::byte* values) {
  std::size_t index = 0, literal_index = 0;
  for (; index + kLaneCount <= count && literal_index + kLaneCount <= literal_count;
       index += kLaneCount) {
    const std::byte one_bits = one_flags[index / kLaneCount],
                    literal_bits = literal_flags[index / kLaneCount];
    const __m256i scattered = permute_lanes(load_lanes(literals, literal_index),
                                            kScatter[std::to_integer<int>(literal_bits)]);
    const __m256 binary_values =
        _mm256_blendv_ps(_mm256_setzero_ps(), _mm256_set1_ps(1), expand_flags(one_bits));
    const __m256 lanes =
        _mm256_blendv_ps(binary_values, _mm256_castsi256_ps(scattered), expand_flags(literal_bits));
    store_lanes(_mm256_castps_si256(lanes), values, index);
    literal_index += std::popcount(std::to_integer<unsigned>(literal_bits));
  }
  return {index, literal_index};
}
#endif

bool get_bit(const std::byte* bits, std::size_t index) {
  return std::to_integer<unsigned>(bits[index / kLaneCount]) >> index % kLaneCount & 1;
}

}  // namespace

std::size_t pack_sparse(const std::byte* values, std::size_t count, std::byte* one_flags,
                        std::byte* literal_flags, std::byte* literals) {
  Progress progress;
#ifdef __x86_64__
  if (use_avx2()) progress = pack_avx2(values, count, one_flags, literal_flags, literals);
#endif
  auto [index, literal_index] = progress;
  for (; index < count; index += kLaneCount) {
    unsigned one_bits = 0, literal_bits = 0;
    for (std::size_t lane = 0; lane < std::min(kLaneCount, count - index); ++lane) {
      Word word;
      std::memcpy(&word, values + (index + lane) * sizeof word, sizeof word);
      // Overwritten by the next value unless it is a literal.
      std::memcpy(literals + literal_index * sizeof word, &word, sizeof word);
      const bool literal = (word != 0) & (word != kOne);
      one_bits |= unsigned{word == kOne} << lane;
      literal_bits |= unsigned{literal} << lane;
      literal_index += literal;
    }
    one_flags[index / kLaneCount] = static_cast<std::byte>(one_bits);
    literal_flags[index / kLaneCount] = static_cast<std::byte>(literal_bits);
  }
  return literal_index;
}

std::size_t count_bits(const std::byte* bits, std::size_t count) {
  constexpr std::size_t kWordBits = 64;
  std::size_t total = 0;
  dispatch_simd([&] {
    for (std::size_t index = 0; index + kWordBits <= count; index += kWordBits) {
      std::uint64_t word;
      std::memcpy(&word, bits + index / kLaneCount, sizeof word);
      total += std::popcount(word);
    }
  });
  for (std::size_t index = count - count % kWordBits; index < count; ++index)
    total += get_bit(bits, index);
  return total;
}

void unpack_sparse(const std::byte* one_flags, const std::byte* literal_flags,
                   const std::byte* literals, std::size_t literal_count, std::size_t count,
                   std::byte* values) {
  Progress progress;
#ifdef __x86_64__
  if (use_avx2())
    progress = unpack_avx2(one_flags, literal_flags, literals, literal_count, count, values);
#endif
  for (auto [index, literal_index] = progress; index < count; ++index) {
    Word literal = 0;  // Read unconditionally, which avoids an unpredictable branch.
    if (literal_index < literal_count)
      std::memcpy(&literal, literals + literal_index * sizeof(Word), sizeof(Word));
    const Word literal_bits = get_bit(literal_flags, index);
    const Word word =
        (literal & -literal_bits) | (kOne * get_bit(one_flags, index) & (literal_bits - 1));
    std::memcpy(values + index * sizeof word, &word, sizeof word);
    literal_index += literal_bits;
  }
}

}  // namespace simyard
