// Eight-lane SIMD operations. Each lane rounds like a scalar float on every instruction set.
#pragma once

#include <array>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>

// These functions are always inlined, so no calling convention for wide vectors is ever used.
#pragma GCC diagnostic ignored "-Wpsabi"

namespace simyard::battle {

constexpr int kLaneCount = 8;

using Floats = float __attribute__((vector_size(4 * kLaneCount)));
using FourFloats = float __attribute__((vector_size(16)));
using Ints =
    std::int32_t __attribute__((vector_size(4 * kLaneCount)));  // a comparison gives 0 or -1

constexpr Ints kLaneIndices = {0, 1, 2, 3, 4, 5, 6, 7};

constexpr int count_blocks(int count) { return (count + kLaneCount - 1) / kLaneCount; }

[[gnu::always_inline]] inline Floats simd_broadcast(float value) { return value - Floats{}; }
[[gnu::always_inline]] inline Floats simd_min(Floats a, Floats b) { return a < b ? a : b; }
[[gnu::always_inline]] inline Floats simd_max(Floats a, Floats b) { return a > b ? a : b; }

// Returns `value` in the lanes where `condition` is true, and 0 in the others.
[[gnu::always_inline]] inline Floats simd_select(Ints condition, Floats value) {
  return reinterpret_cast<Floats>(condition & reinterpret_cast<Ints>(value));
}

[[gnu::always_inline]] inline Floats simd_sqrt(Floats value) {
  Floats result;
  for (int lane = 0; lane < kLaneCount; ++lane) result[lane] = std::sqrt(value[lane]);
  return result;
}

[[gnu::always_inline]] inline float simd_reduce_min(Floats value) {
  value = simd_min(value, __builtin_shufflevector(value, value, 4, 5, 6, 7, 0, 1, 2, 3));
  value = simd_min(value, __builtin_shufflevector(value, value, 2, 3, 0, 1, 6, 7, 4, 5));
  return simd_min(value, __builtin_shufflevector(value, value, 1, 0, 3, 2, 5, 4, 7, 6))[0];
}

[[gnu::always_inline]] inline std::uint32_t simd_reduce_or(Ints value) {
  auto half = __builtin_shufflevector(value, value, 0, 1, 2, 3) |
              __builtin_shufflevector(value, value, 4, 5, 6, 7);
  half |= __builtin_shufflevector(half, half, 2, 3, 0, 1);
  return (half | __builtin_shufflevector(half, half, 1, 0, 3, 2))[0];
}

// Returns a mask in which bit i is set if `condition` is true in lane i.
[[gnu::always_inline]] inline unsigned simd_to_bitmask(Ints condition) {
#ifdef __x86_64__
  const auto signs = reinterpret_cast<Floats>(condition);
  return __builtin_ia32_movmskps(__builtin_shufflevector(signs, signs, 0, 1, 2, 3)) |
         __builtin_ia32_movmskps(__builtin_shufflevector(signs, signs, 4, 5, 6, 7)) << 4;
#else
  unsigned result = 0;
  for (int lane = 0; lane < kLaneCount; ++lane) result |= condition[lane] & 1 << lane;
  return result;
#endif
}

// Returns the vectors {a[i], b[i], c[i], d[i]}, one for each lane i.
[[gnu::always_inline]] inline std::array<FourFloats, kLaneCount> simd_transpose(Floats a, Floats b,
                                                                                Floats c,
                                                                                Floats d) {
  const Floats ac_low = __builtin_shufflevector(a, c, 0, 8, 1, 9, 4, 12, 5, 13);
  const Floats ac_high = __builtin_shufflevector(a, c, 2, 10, 3, 11, 6, 14, 7, 15);
  const Floats bd_low = __builtin_shufflevector(b, d, 0, 8, 1, 9, 4, 12, 5, 13);
  const Floats bd_high = __builtin_shufflevector(b, d, 2, 10, 3, 11, 6, 14, 7, 15);
  const Floats row_pairs[] = {
      // Element i holds the rows i and i + 4.
      __builtin_shufflevector(ac_low, bd_low, 0, 8, 1, 9, 4, 12, 5, 13),
      __builtin_shufflevector(ac_low, bd_low, 2, 10, 3, 11, 6, 14, 7, 15),
      __builtin_shufflevector(ac_high, bd_high, 0, 8, 1, 9, 4, 12, 5, 13),
      __builtin_shufflevector(ac_high, bd_high, 2, 10, 3, 11, 6, 14, 7, 15)};
  std::array<FourFloats, kLaneCount> rows;
  for (int row = 0; row < 4; ++row) {
    rows[row] = __builtin_shufflevector(row_pairs[row], row_pairs[row], 0, 1, 2, 3);
    rows[row + 4] = __builtin_shufflevector(row_pairs[row], row_pairs[row], 4, 5, 6, 7);
  }
  return rows;
}

// Calls `visit(first_index + i)` for each set bit i of `bitmask`, in ascending order.
template <class Visit>
[[gnu::always_inline]] inline void for_each_bit(std::uint64_t bitmask, int first_index,
                                                Visit visit) {
  for (; bitmask != 0; bitmask &= bitmask - 1) visit(first_index + std::countr_zero(bitmask));
}

// An uninitialized array that is accessed by element or by SIMD block.
template <class Block, class Item, int kCapacity>
struct SimdArray {
  Item& operator[](std::ptrdiff_t index) { return reinterpret_cast<Item*>(blocks)[index]; }
  Item operator[](std::ptrdiff_t index) const {
    return reinterpret_cast<const Item*>(blocks)[index];
  }

  // One padding block keeps adjacent arrays from mapping to the same cache sets.
  alignas(sizeof(Block)) Block blocks[count_blocks(kCapacity) + 1];
};

}  // namespace simyard::battle
