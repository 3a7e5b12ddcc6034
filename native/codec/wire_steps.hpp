// Steps a pool from encoded actions to an encoded batch, without creating or validating NumPy
// arrays.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "codec/encoding.hpp"
#include "core/pool.hpp"

namespace simyard {

class WireSteps {
 public:
  // `pool` must outlive this object. Throws UsageError unless `codec` matches the pool's layout.
  WireSteps(Pool& pool, std::size_t envs, BatchCodec codec);

  // Steps with `actions` in the format of Step.actions in env.proto, and returns the number of
  // episodes that ended.
  std::size_t step(std::string_view actions, Paused paused);
  // Steps like `step`, but the simulator writes plain fields directly to their positions in `wire`.
  // `encode(wire.data())` must follow. Throws UsageError unless `wire` can hold any batch.
  std::size_t step_into(std::string_view actions, Paused paused, std::span<std::byte> wire);
  // Returns the buffer size needed to encode the last step. `encode` returns the number of bytes
  // actually written.
  std::size_t get_max_bytes() const { return codec_.get_max_bytes(ended_count_); }
  std::size_t encode(std::byte* wire) const;

 private:
  struct Storage {
    void resize(const std::vector<Field>& fields, std::size_t rows);

    std::vector<std::vector<std::byte>> arrays;
    std::vector<std::byte*> memory;
  };

  std::size_t step_pool(std::string_view actions, Paused paused);

  Pool& pool_;
  const BatchCodec codec_;
  std::vector<std::int64_t> actions_;  // [heads, envs, agents]
  std::vector<const std::int64_t*> heads_;
  Storage step_, final_step_;
  std::size_t ended_count_ = 0;
};

}  // namespace simyard
