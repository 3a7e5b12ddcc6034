// The interface that every simulator implements. Batch (batch.hpp) provides the vectorization.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <span>

#include "core/random.hpp"
#include "core/render.hpp"
#include "core/settings.hpp"
#include "core/snapshot.hpp"
#include "core/spec.hpp"

namespace simyard {

// One output array of a batch, with one row per env.
struct Column {
  std::byte* data;
  std::size_t row_bytes;
};

// One env's row in several output arrays. The memory is not cleared, so write every value.
class Row {
 public:
  Row(const Column* columns, std::size_t index) : columns_(columns), index_(index) {}

  // Returns a field's data. Fields are indexed in the order that the Spec lists them.
  template <class T>
  T* get_field(std::size_t field_index) const {
    return reinterpret_cast<T*>(columns_[field_index].data +
                                index_ * columns_[field_index].row_bytes);
  }

 private:
  const Column* columns_;
  std::size_t index_;
};

// The outputs of `write_action_masks`. In each head, every agent needs at least one legal action,
// even if it is dead.
struct MaskBuffers {
  Row masks;     // Per head: bool [agents, choices].
  bool* alive;   // [agents]: whether the agent is alive.
  bool* active;  // [agents]: whether the agent acts in the next step.
};

// The agents' actions in one env, already validated against the masks.
class Actions {
 public:
  // `heads` holds one array [envs, agents] per head. `offset` is the flat index of this env's first
  // agent.
  Actions(const std::int64_t* const* heads, std::size_t offset) : heads_(heads), offset_(offset) {}

  int get(int agent, int head = 0) const { return static_cast<int>(heads_[head][offset_ + agent]); }

 private:
  const std::int64_t* const* heads_;
  std::size_t offset_;
};

enum class EpisodeStatus : std::uint8_t {
  kNone,
  kTerminated,  // The env reached a terminal state.
  kTruncated,   // A time limit was reached in a nonterminal state.
};

struct StepResult {
  EpisodeStatus status = EpisodeStatus::kNone;
  float elapsed = 1;  // The step's duration in game time, for discounting.
};

// A simulator is the state of one env as a copyable value, with no dependency on threads, Python or
// protobuf. Immutable data belongs in its nested Config, which is parsed from the untyped Settings,
// is shared by all envs of a batch, and outlives them.
//
// Trajectories must be identical on every machine: use only Random for randomness, sum in a fixed
// order, and call no libm function except sqrt. The callees of `step` and `write_observation` are
// inlined and compiled once per SIMD level, so their definitions must be visible where the
// simulator is registered.
//
// Two methods are optional. `set_slot_index(std::uint64_t slot)` is called whenever the slot is
// seeded, so that a simulator with a fixed list of instances can start adjacent slots on different
// ones. `prefetch() const` is called a few envs before `step`, which helps if a step is shorter
// than a cache miss.
template <class Sim>
concept Simulator =
    std::copyable<Sim> && std::constructible_from<typename Sim::Config, const Settings&> &&
    std::constructible_from<Sim, const typename Sim::Config&> &&
    requires(const typename Sim::Config config, Sim sim, const Sim const_sim, Random random,
             Actions actions, std::span<float> reward, Row row, MaskBuffers buffers, Writer writer,
             Reader reader, Drawing drawing) {
      { config.get_spec() } -> std::same_as<Spec>;
      config.draw(drawing);  // Draws the static background.

      // Starts an episode that depends only on the config and `random`.
      sim.reset(random);
      sim.reseed(random);  // Replaces the RNG and keeps the state.
      { sim.step(actions, reward) } -> std::same_as<StepResult>;  // reward: [agents]

      const_sim.write_observation(row);       // Writes Spec::obs.
      const_sim.write_action_masks(buffers);  // Also called after an episode's last step.
      const_sim.write_episode_metrics(row);   // Writes Spec::episode_metrics.
      const_sim.draw(drawing);

      const_sim.save(writer);
      // Called on a new instance. Throws SnapshotError if the state is invalid.
      sim.load(reader);
    };

}  // namespace simyard
