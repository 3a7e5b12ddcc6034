// Stores the current action masks, validates actions against them and samples legal actions. Batch
// and remote clients both use it, so they reject and sample identically.
#pragma once

#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "core/random.hpp"
#include "core/spec.hpp"
#include "core/thread_pool.hpp"

namespace simyard {

// One byte per env, nonzero if the env is paused for this step. Empty if no env is paused.
using Paused = std::span<const std::uint8_t>;

// The seed of the action sampler, and the number of draws since it was seeded.
using SamplerState = std::pair<std::uint64_t, std::uint64_t>;

class ActionValidator {
 public:
  ActionValidator(std::vector<Head> heads, int agents, std::size_t envs, std::uint64_t first_slot);

  // Seeds the action sampler and resets its draw count.
  void seed(std::uint64_t seed);
  SamplerState get_sampler_state() const { return {seed_, draw_count_}; }
  void set_sampler_state(SamplerState state);

  // Stores the rows in `range` of one head's mask, which is bool [envs, agents, choices].
  void store_masks(std::size_t head, const std::byte* mask, IndexRange range);

  // Throws ActionError for the first invalid action of an env that is not paused. `actions` holds
  // one array [envs, agents] per head.
  void check(std::span<const std::int64_t* const> actions, Paused paused, IndexRange range) const;

  // Must be called once before each batch of `sample` calls.
  void advance_draw_count() { ++draw_count_; }
  // Samples uniformly from the legal actions. A slot's sequence of draws depends only on the seed
  // and the slot index.
  void sample(std::span<std::int64_t* const> actions, IndexRange range) const;

  std::size_t get_env_count() const { return streams_.size(); }

 private:
  [[noreturn]] void throw_invalid_action(std::size_t head, std::size_t row,
                                         std::int64_t action) const;

  std::vector<Head> heads_;
  std::size_t agents_;
  std::uint64_t first_slot_;
  // One array [envs, agents, words] per head, with one bit per action.
  std::vector<std::vector<std::uint64_t>> mask_bits_;
  std::vector<std::uint64_t> streams_;  // [envs]
  std::uint64_t seed_ = 0, draw_count_ = 0;
};

}  // namespace simyard
