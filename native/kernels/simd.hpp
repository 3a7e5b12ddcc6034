// The widest float vector of the SIMD level that is being compiled, and buffers aligned for it.
#pragma once

#include <algorithm>
#include <cstring>
#include <new>

#ifdef __AVX2__
#include <immintrin.h>
#endif

#include "kernels/kernels.hpp"

namespace simyard::kernels::SIMD_LEVEL {

#if defined(__AVX512F__)
constexpr int kLaneCount = 16, kRegisterCount = 32;
#elif defined(__AVX2__)
constexpr int kLaneCount = 8, kRegisterCount = 16;
#elif defined(__aarch64__)
constexpr int kLaneCount = 4, kRegisterCount = 32;
#else
constexpr int kLaneCount = 4, kRegisterCount = 16;
#endif

using Vector [[gnu::vector_size(kLaneCount * sizeof(float))]] = float;
using Quad [[gnu::vector_size(4 * sizeof(float))]] = float;

constexpr Index divide_rounding_up(Index value, Index divisor) {
  return (value + divisor - 1) / divisor;
}

constexpr Index round_up(Index value, Index multiple) {
  return divide_rounding_up(value, multiple) * multiple;
}

inline Vector load_vector(const float* source) {
  Vector vector;
  std::memcpy(&vector, source, sizeof vector);
  return vector;
}

inline void store_vector(float* target, Vector vector) {
  std::memcpy(target, &vector, sizeof vector);
}

#if defined(__AVX2__) && !defined(__AVX512F__)
inline __m256i make_lane_mask(int count) {
  return _mm256_cmpgt_epi32(_mm256_set1_epi32(count), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}
#endif

// Loads the first `count` lanes, and zeroes the others.
inline Vector load_lanes(const float* source, int count) {
  if (count == kLaneCount) return load_vector(source);
#if defined(__AVX512F__)
  return _mm512_maskz_loadu_ps((1 << count) - 1, source);
#elif defined(__AVX2__)
  return _mm256_maskload_ps(source, make_lane_mask(count));
#else
  return Vector{source[0], count > 1 ? source[1] : 0, count > 2 ? source[2] : 0, 0};
#endif
}

// Stores the first `count` lanes.
inline void store_lanes(float* target, Vector vector, int count) {
  if (count == kLaneCount) return store_vector(target, vector);
#if defined(__AVX512F__)
  _mm512_mask_storeu_ps(target, (1 << count) - 1, vector);
#elif defined(__AVX2__)
  _mm256_maskstore_ps(target, make_lane_mask(count), vector);
#else
  target[0] = vector[0];
  if (count > 1) target[1] = vector[1];
  if (count > 2) target[2] = vector[2];
#endif
}

// An uninitialized matrix whose rows start at cache line boundaries.
class ScratchMatrix : public Matrix {
 public:
  ScratchMatrix(Index rows, Index columns)
      : Matrix{nullptr, rows, columns, round_up(columns, kCacheLineBytes / sizeof(float))} {
    data = static_cast<float*>(::operator new(rows * stride * sizeof(float), kAlignment));
  }
  ScratchMatrix(const ScratchMatrix&) = delete;
  ScratchMatrix& operator=(const ScratchMatrix&) = delete;
  ~ScratchMatrix() { ::operator delete(data, kAlignment); }

 private:
  static constexpr std::size_t kCacheLineBytes = 64;
  static constexpr std::align_val_t kAlignment{kCacheLineBytes};
};

inline void fill_zeros(Matrix matrix) {
  for (Index row = 0; row < matrix.row_count; ++row)
    std::fill_n(matrix[row], matrix.column_count, 0.0f);
}

}  // namespace simyard::kernels::SIMD_LEVEL
