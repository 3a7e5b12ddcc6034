// The type-erased interface to a batch of envs, and the registry that maps names to simulators.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/action_validator.hpp"
#include "core/random.hpp"
#include "core/render.hpp"
#include "core/settings.hpp"
#include "core/spec.hpp"

namespace simyard {

struct PoolOptions {
  std::size_t envs = 1;
  std::uint64_t seed = 0;
  // The global index of the first env, if several pools are shards of one batch.
  std::uint64_t first_slot = 0;
  std::size_t threads = 1;
  std::optional<std::int64_t> max_steps = {};  // Truncates episodes at this length.
};

struct RestoreOptions {
  std::optional<std::uint64_t> seed = {};  // Reseeds the restored envs.
  // Truncates the restored episodes after this many further steps.
  std::optional<std::int64_t> max_steps = {};
};

// The frame on which the episode in one slot ended.
struct FinalFrame {
  std::size_t slot;
  Drawing drawing;
};

// Output buffers that the caller owns: one C-ordered array per field of Layout::step or
// Layout::final_step.
using Arrays = std::span<std::byte* const>;
// Zero-based slot indices within this pool.
using Slots = std::span<const std::int64_t>;

// A pool is not thread-safe. A call that throws leaves the state of every env unchanged.
class Pool {
 public:
  virtual ~Pool() = default;

  virtual const Spec& get_spec() const = 0;
  virtual const Layout& get_layout() const = 0;

  // Starts the next episode in every slot or, if `seed` is given, the first episode for that seed.
  virtual void reset(std::optional<std::uint64_t> seed, Arrays out) = 0;
  // Steps the envs and returns the number of episodes that ended. `actions` holds one array [envs,
  // agents] per head. A paused env's outputs are those of `write_outputs`.
  virtual std::size_t step(std::span<const std::int64_t* const> actions, Paused paused,
                           Arrays out) = 0;
  // Copies the final steps of the episodes that ended in the last step, in slot order.
  virtual void copy_final_steps(Arrays out) const = 0;
  virtual void sample(std::span<std::int64_t* const> actions) = 0;
  // Snapshots exclude the state of `sample`, which a copy of the whole pool also needs.
  virtual SamplerState get_sampler_state() const = 0;
  virtual void set_sampler_state(SamplerState state) = 0;

  virtual std::string snapshot(Slots slots) const = 0;
  virtual void restore(std::string_view snapshot, Slots slots, RestoreOptions options,
                       Arrays out) = 0;

  virtual Drawing draw_background() const = 0;
  virtual Drawing draw_frame(std::int64_t slot) const = 0;
  // Selects the envs whose final frame later steps draw before the auto-reset. `flags` has one byte
  // per env, nonzero to select it, or is empty to select none.
  virtual void select_final_frames(std::span<const std::uint8_t> flags) = 0;
  // The frames of the selected slots whose episodes ended in the last step, in slot order.
  virtual std::vector<FinalFrame> get_final_frames() const = 0;

  // The remaining methods serve tree search, whose pool runs no episodes of its own. They validate
  // neither slot indices nor actions.

  // Loads the `count` states in `snapshot` as roots for `clone_root`.
  virtual void load_roots(std::string_view snapshot, std::size_t count) = 0;
  // Copies a root into `slot` and reseeds the copy with `random`.
  virtual void clone_root(std::size_t root_index, std::size_t slot, Random random) = 0;
  // Writes the outputs for the current states, with zero reward and zero elapsed time.
  virtual void write_outputs(Arrays out) = 0;
  // Steps one slot, writing to the arrays last passed to `write_outputs`. If the episode ends, the
  // env is not reset and its masks are not written.
  virtual void step_slot(std::size_t slot, std::span<const std::int64_t* const> actions) = 0;
};

using PoolFactory = std::unique_ptr<Pool> (*)(const std::string& name, const Settings&,
                                              const PoolOptions&);

// Returns the registry, which each Registration (batch.hpp) adds to during static initialization.
inline std::map<std::string, PoolFactory>& get_simulator_registry() {
  static std::map<std::string, PoolFactory> registry;
  return registry;
}

inline std::unique_ptr<Pool> make_pool(const std::string& name, const Settings& settings,
                                       const PoolOptions& options) {
  return get_simulator_registry().at(name)(name, settings, options);
}

}  // namespace simyard
