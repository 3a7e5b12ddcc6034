// A pool's connection to its server: the lease, the choice of transport, and retries.
#pragma once

#include <grpcpp/grpcpp.h>

#include <chrono>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <thread>

#include "local_stream.hpp"
#include "simyard/client/connection.hpp"
#include "simyard/v1/env.grpc.pb.h"

namespace simyard::client {

class Session {
 public:
  explicit Session(const Server& server);
  // Closes the pool.
  ~Session();

  // Opens the pool, and starts to renew its lease.
  v1::OpenResponse open_pool(v1::OpenRequest request);
  bool is_local() const { return is_local_; }
  // Sends `command`, again after each lost connection. The reply is valid until the next command.
  const v1::Reply& send_with_retry(v1::Command& command);
  // Returns the latest reply's Batch.data, which may be in shared memory.
  std::string_view get_batch_data() const;

 private:
  std::unique_ptr<grpc::ClientContext> create_context(
      std::optional<std::chrono::milliseconds> timeout = {}) const;
  void renew_lease(std::stop_token stop, std::chrono::duration<double> interval);
  // Clears `is_local_` if the server is reachable, but its Unix socket is not.
  void open_local_stream();
  void send_over_grpc(const v1::Command& command);

  const Server server_;
  std::string pool_id_;
  bool is_local_ = false;
  v1::Reply reply_;
  std::unique_ptr<v1::EnvService::Stub> stub_;
  std::unique_ptr<LocalStream> local_stream_;
  std::unique_ptr<grpc::ClientContext> stream_context_;
  std::unique_ptr<grpc::ClientReaderWriter<v1::Command, v1::Reply>> grpc_stream_;
  std::jthread renewal_thread_;
};

}  // namespace simyard::client
