// A random number generator whose output, unlike that of <random>'s distributions, is identical on
// every compiler and processor.
#pragma once

#include <cstdint>

namespace simyard {

// SplitMix64. The state is a single integer, so a simulator that contains one is cheap to copy.
class Random {
 public:
  explicit Random(std::uint64_t state = 0) : state_(state) {}

  // Returns an independent generator for each `index`, without advancing this one.
  Random derive_stream(std::uint64_t index) const {
    return Random(mix_bits(mix_bits(state_ + kGoldenGamma) + (index + 1) * kGoldenGamma));
  }

  std::uint64_t next() { return mix_bits(state_ += kGoldenGamma); }

  // Returns a uniform integer in [0, count), with a bias below count / 2^64.
  std::uint32_t uniform_int(std::uint32_t count) {
    return static_cast<std::uint32_t>((static_cast<__uint128_t>(next()) * count) >> 64);
  }

  // Returns a uniform float in [0, 1).
  float uniform() { return static_cast<float>(next() >> 40) * 0x1p-24f; }

 private:
  static constexpr std::uint64_t kGoldenGamma = 0x9e3779b97f4a7c15;

  static std::uint64_t mix_bits(std::uint64_t bits) {
    bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
    return bits ^ (bits >> 31);
  }

  std::uint64_t state_;
};

}  // namespace simyard
