// The logistic function, in two stages that have no calls or branches, so loops over them
// vectorize. A loop for each stage is faster than one for both, whose long dependency chain would
// keep the processor from overlapping iterations.
#pragma once

#include <bit>
#include <cstdint>

namespace simyard::kernels::SIMD_LEVEL {

// Returns `exponent` such that sigmoid(x) = 1 / (1 + 2^exponent). It propagates NaN.
inline float compute_sigmoid_exponent(float x) {
  constexpr float kLog2E = 1.44269504f, kMaxExponent = 60;
  float exponent = -kLog2E * x;
  exponent = kMaxExponent < exponent ? kMaxExponent : exponent;
  return -kMaxExponent > exponent ? -kMaxExponent : exponent;
}

// Returns 1 / (1 + 2^exponent), accurate to 1e-7.
inline float compute_sigmoid_from_exponent(float exponent) {
  constexpr float kLn2 = 0.69314718f;
  // Adding this leaves the nearest integer, with a float's exponent bias, in the low mantissa bits.
  constexpr float kRoundingBias = 0x1.8p23f + 127;
  const float rounded = exponent + kRoundingBias;
  const float scale = std::bit_cast<float>(std::bit_cast<std::uint32_t>(rounded) << 23);
  const float remainder = exponent - (rounded - kRoundingBias), square = remainder * remainder;
  // The Pade approximant of 2^remainder is (even + odd) / (even - odd).
  const float even = 1 + square * (kLn2 * kLn2 / 10);
  const float odd = remainder * (kLn2 / 2 + square * (kLn2 * kLn2 * kLn2 / 120));
  return (even - odd) / ((even - odd) + scale * (even + odd));
}

}  // namespace simyard::kernels::SIMD_LEVEL
