// The sequential part of a GRU, forward and backward. kernels.hpp describes the arguments.
// Absent steps and zero states cost no matrix product.
#pragma once

#include "kernels/kernels.hpp"

namespace simyard::kernels::SIMD_LEVEL {

void scan_gru(const GruForward& gru);
void backpropagate_gru(const GruBackward& gru);

}  // namespace simyard::kernels::SIMD_LEVEL
