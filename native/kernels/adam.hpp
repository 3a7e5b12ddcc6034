// Adam's update of one parameter, and the squared norm that gradient clipping needs.
#pragma once

#include "kernels/kernels.hpp"

namespace simyard::kernels {

// Every array has `size` values. The step size and the denominator include the bias corrections.
struct AdamUpdate {
  Index size;
  const float* gradient;
  float *weights, *first_moments, *second_moments;
  float gradient_scale, beta1, beta2, step_size, denominator_scale, epsilon;
};

#ifdef SIMD_LEVEL
namespace SIMD_LEVEL {
void apply_adam(const AdamUpdate& update);
double sum_squares(const float* values, Index size);
}  // namespace SIMD_LEVEL
#endif

}  // namespace simyard::kernels
