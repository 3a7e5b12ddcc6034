// A linear layer's forward and backward passes. kernels.hpp describes the arguments.
#pragma once

#include "kernels/kernels.hpp"

namespace simyard::kernels::SIMD_LEVEL {

void compute_product(const Product& product);
void backpropagate_linear(const LinearBackward& layer);

}  // namespace simyard::kernels::SIMD_LEVEL
