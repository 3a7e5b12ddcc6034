// The fused layers over sets, and the row operations that they share. set_layers.hpp describes
// the arguments. Each kernel runs all of its stages on one chunk of rows, which stays in the cache.
#pragma once

#include "kernels/matmul.hpp"
#include "kernels/set_layers.hpp"

namespace simyard::kernels::SIMD_LEVEL {

void attend_sets(const SetAttentionForward& pass);
void backpropagate_set_attention(const SetAttentionBackward& pass);
void decode_sets(const SetDecoderForward& pass);
void backpropagate_set_decoder(const SetDecoderBackward& pass);

constexpr Index kSetChunkSize = 4 * kRowBlockSize;  // rows

using Quad [[gnu::vector_size(4 * sizeof(float))]] = float;

// Returns four partial sums of the lanes of `vector`.
inline Quad fold_to_quad(Vector vector) {
  Quad quads[kLaneCount / 4];
  std::memcpy(quads, &vector, sizeof vector);
  for (int i = 1; i < kLaneCount / 4; ++i) quads[0] += quads[i];
  return quads[0];
}

// Calls `function(column, lane_count)` for each vector of a row of `width` columns.
template <class Function>
[[gnu::always_inline]] inline void visit_vectors(Index width, const Function& function) {
  Index column = 0;
  for (; column + kLaneCount <= width; column += kLaneCount) function(column, kLaneCount);
  if (column < width) function(column, static_cast<int>(width - column));
}

inline void copy_row(const float* source, Index width, float* target) {
  visit_vectors(width, [&](Index column, int lanes) {
    store_lanes(target + column, load_lanes(source + column, lanes), lanes);
  });
}

inline void add_to_lanes(float* totals, Vector values, int lanes) {
  store_lanes(totals, load_lanes(totals, lanes) + values, lanes);
}

inline void add_row(const float* source, Index width, float* totals) {
  visit_vectors(width, [&](Index column, int lanes) {
    add_to_lanes(totals + column, load_lanes(source + column, lanes), lanes);
  });
}

// Converts the gradient of a leaky ReLU's `outputs` to that of its inputs.
inline Vector backpropagate_relu_lanes(Vector grads, Vector outputs, float negative_slope) {
  return outputs > 0 ? grads : grads * negative_slope;
}

}  // namespace simyard::kernels::SIMD_LEVEL
