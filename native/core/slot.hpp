// One simulator with its episode counters: the complete state that a snapshot record stores.
#pragma once

#include <cstdint>
#include <limits>

#include "core/simulator.hpp"

namespace simyard {

// Larger than any real step count, and small enough that adding to it cannot overflow.
constexpr std::int64_t kUnlimitedSteps = std::int64_t{1} << 60;

template <Simulator Sim>
struct Slot {
  explicit Slot(const typename Sim::Config& config) : sim(config) {}

  void seed(std::uint64_t seed, std::uint64_t slot_index) {
    stream = Random(seed).derive_stream(slot_index);
    episode_count = 0;
    if constexpr (requires { sim.set_slot_index(slot_index); }) sim.set_slot_index(slot_index);
  }

  // Each episode has its own random stream, so its actions do not affect later episodes.
  void begin_episode(std::int64_t max_steps) {
    sim.reset(stream.derive_stream(episode_count++));
    length = 0;
    max_length = max_steps;
    reward_sum = 0;
  }

  void save(Writer& writer) const {
    writer.write(stream);
    writer.write(episode_count);
    writer.write(length);
    writer.write(max_length);
    writer.write(reward_sum);
    sim.save(writer);
  }

  void load(Reader& reader) {
    constexpr double kMaxFinite = std::numeric_limits<double>::max();
    stream = reader.read<Random>();
    episode_count = reader.read<std::uint64_t>();
    length = reader.read_in_range<std::int64_t>(0, kUnlimitedSteps, "the episode's length");
    max_length = reader.read_in_range<std::int64_t>(length + 1, 2 * kUnlimitedSteps, "its limit");
    reward_sum = reader.read_in_range(-kMaxFinite, kMaxFinite, "the return");
    sim.load(reader);
    Reader::require(reader.is_at_end(), "its size");
  }

  Sim sim;
  Random stream;
  std::uint64_t episode_count = 0;  // Episodes started since seeding.
  std::int64_t length = 0;
  std::int64_t max_length = kUnlimitedSteps;
  double reward_sum = 0;  // Summed over this episode's steps and all agents.
};

}  // namespace simyard
