// Samples an action from the softmax of the legal actions' scores.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <limits>
#include <span>

#include "core/random.hpp"

namespace simyard::search {

// Approximates exp(-|x|) with a relative error below 1e-5, using only vectorizable operations. For
// |x| > 20 and for NaN it returns exp(-20), which is below the resolution of one sample.
inline float exp_negative_abs(float x) {
  constexpr std::uint32_t kMaxMagnitudeBits = std::bit_cast<std::uint32_t>(20.0f);
  const float magnitude = std::bit_cast<float>(
      std::min(std::bit_cast<std::uint32_t>(x) & 0x7fffffff, kMaxMagnitudeBits));
  const auto exponent = static_cast<std::int32_t>(magnitude * 1.44269504f + 0.5f);
  const float r = static_cast<float>(exponent) * 0.69314718f - magnitude;
  const float polynomial =
      1 + r * (1 + r * (0.5f + r * (1.0f / 6 + r * (1.0f / 24 + r * (1.0f / 120)))));
  return polynomial * std::bit_cast<float>((127 - exponent) << 23);
}

// Overwrites `scores`. The returned action is legal for any scores.
inline int sample_softmax(std::span<float> scores, const bool* legal, Random& random) {
  const auto* __restrict flags = reinterpret_cast<const std::uint8_t*>(legal);
  const std::size_t action_count = scores.size();
  float max_score = std::numeric_limits<float>::lowest(), total = 0;
  for (std::size_t choice = 0; choice < action_count; ++choice) {
    // Indexing by the mask avoids a branch.
    const float masked_scores[] = {std::numeric_limits<float>::lowest(), scores[choice]};
    max_score = std::max(max_score, masked_scores[flags[choice]]);
  }
  for (std::size_t choice = 0; choice < action_count; ++choice) {
    scores[choice] =
        exp_negative_abs(scores[choice] - max_score) * static_cast<float>(flags[choice]);
  }
  for (float& score : scores) score = total += score;
  // Strictly below `total`, even after rounding.
  const float threshold = random.uniform() * total;
  int sampled_index = 0;
  for (const float cumulative : scores) sampled_index += cumulative <= threshold;
  return sampled_index;
}

}  // namespace simyard::search
