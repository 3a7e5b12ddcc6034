// Fuzzes the decoders of untrusted input. Each input must either cause the expected exception type
// or be processed safely. Each function returns the number of rejected rounds.
#pragma once

#include "core/pool.hpp"

namespace simyard {

// Fuzzes specs of random shape, type and encoding, with valid and corrupted batches.
int fuzz_batches(int rounds);
// These fuzz the snapshot framing and the encoded actions. `pool` must have been reset.
int fuzz_snapshots(Pool& pool, std::size_t envs, int rounds);
int fuzz_actions(Pool& pool, std::size_t envs, int rounds);

}  // namespace simyard
