#include "kernels/adam.hpp"

#include <cmath>

#include "kernels/simd.hpp"

namespace simyard::kernels::SIMD_LEVEL {
namespace {

// A moment without gradients decays to a subnormal number, which many processors handle slowly.
constexpr float kMinMoment = 1e-30f;

}  // namespace

void apply_adam(const AdamUpdate& update) {
  const auto [size, gradients, weight_data, first_data, second_data, gradient_scale, beta1, beta2,
              step_size, denominator_scale, epsilon] = update;
  float* __restrict weights = weight_data;
  float* __restrict first_moments = first_data;
  float* __restrict second_moments = second_data;
  for (Index i = 0; i < size; ++i) {
    const float gradient = gradient_scale * gradients[i];
    const float first = beta1 * first_moments[i] + (1 - beta1) * gradient;
    const float second = beta2 * second_moments[i] + (1 - beta2) * gradient * gradient;
    weights[i] -= step_size * first / (std::sqrt(second) * denominator_scale + epsilon);
    first_moments[i] = std::abs(first) < kMinMoment ? 0 : first;
    second_moments[i] = second < kMinMoment ? 0 : second;
  }
}

double sum_squares(const float* values, Index size) {
  constexpr Index kBlockSize = 64 * kLaneCount;  // is summed in single precision
  double total = 0;
  for (Index start = 0; start < size; start += kBlockSize) {
    const Index end = std::min(start + kBlockSize, size);
    Vector sums{};
    for (Index i = start; i < end; i += kLaneCount) {
      const Vector vector = load_lanes(values + i, std::min<Index>(kLaneCount, end - i));
      sums += vector * vector;
    }
    for (int lane = 0; lane < kLaneCount; ++lane) total += sums[lane];
  }
  return total;
}

}  // namespace simyard::kernels::SIMD_LEVEL
