// The client of one pool of envs on a simyard env server.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "simyard/client/batch.hpp"
#include "simyard/client/connection.hpp"

namespace simyard::client {

class Session;

// A pool of envs. A retried command is applied once. It throws Refusal if the server rejects it,
// and UnreachableError if the server stays unreachable or frozen for Server::reconnect_timeout.
class Pool {
 public:
  // Opens the pool. On the server's machine, it uses a Unix socket and shared memory.
  Pool(const Server& server, const v1::OpenRequest& request);
  // Frees the pool on the server.
  ~Pool();

  const v1::Spec& get_spec() const { return open_response_.spec(); }
  std::size_t get_env_count() const { return env_count_; }
  // Returns whether commands use the server's Unix socket, rather than gRPC.
  bool is_local() const;

  // Starts a new episode in every env.
  Arrays reset(std::optional<std::uint64_t> seed = {});
  // Steps every env. `actions` has int32 [envs, agents] for each head, then each control's values.
  Arrays step(std::string actions);
  // The same, but overwrites `out`, which avoids allocations and is faster for large batches.
  void step(std::string actions, Arrays& out);

 private:
  void apply_command(v1::Command& command, Arrays& out);

  std::unique_ptr<Session> session_;
  v1::OpenResponse open_response_;
  std::size_t env_count_;
  std::uint64_t last_sequence_ = 0;
};

}  // namespace simyard::client
