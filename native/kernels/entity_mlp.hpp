// A ReLU MLP over the present rows of an entity table, with max pooling over each set.
#pragma once

#include <span>

#include "kernels/kernels.hpp"

namespace simyard::kernels {

struct EntityMlp {
  // [sets x max_size, columns]: symbols, then numbers. A first symbol of 0 marks an absent row.
  MatrixView<const std::uint8_t> table;
  Index max_size;
  std::span<const Index> vocabulary_sizes;  // of each symbol
  ConstMatrix statistics;                   // [2, numbers]: the mean, and 1 / standard deviation
  float max_z_score;
  // Each layer's transposed weight, followed by its bias. The first layer's inputs are the
  // standardized numbers, then each symbol's one-hot encoding.
  ConstMatrix parameters;
  Index layer_count;
};

struct EntityMlpForward {
  EntityMlp mlp;
  // [n x max_size, width], added before the last ReLU. Each run of sets / n sets shares max_size
  // rows. If n is 0, nothing is added.
  ConstMatrix addends;
  Matrix pooled;   // [sets, width]; zeros for an empty set
  Matrix members;  // [sets x max_size, any]: each row's leading outputs, or zeros if it is absent
  // Optional [layers x sets x max_size, width]. Each layer's part begins with its present rows.
  Matrix activations;
};

// Every row that ties for a maximum gets that maximum's whole gradient.
struct EntityMlpBackward {
  EntityMlp mlp;
  ConstMatrix pooled, activations, pooled_grads, member_grads;
  Matrix parameter_grads, addend_grads;
};

#ifdef SIMD_LEVEL
namespace SIMD_LEVEL {
void encode_entities(const EntityMlpForward& pass);
void backpropagate_entities(const EntityMlpBackward& pass);
}  // namespace SIMD_LEVEL
#endif

}  // namespace simyard::kernels
