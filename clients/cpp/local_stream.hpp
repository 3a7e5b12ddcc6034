// The local transport: a Unix socket and shared memory that replace Play on the server's machine.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "simyard/v1/env.pb.h"

namespace simyard::client {

// Returns the location to send to the server at `address`, or nothing if the client must use gRPC.
// Throws std::invalid_argument unless SIMYARD_TRANSPORT is unset, "auto" or "grpc".
std::optional<v1::ClientLocation> get_client_location(const std::string& address);

// One pool's Unix socket. Once a method has thrown UnreachableError, open another.
class LocalStream {
 public:
  // Connects to the socket in `offer`. Returns null if that fails.
  static std::unique_ptr<LocalStream> connect(const v1::OpenLocalStreamResponse& offer,
                                              std::string service_name);

  LocalStream(const LocalStream&) = delete;
  LocalStream& operator=(const LocalStream&) = delete;
  ~LocalStream();

  // Sends `command`, and waits for its reply.
  void send_command(v1::Command& command, v1::Reply& reply);
  // Returns the data of `batch`, in shared memory or inline. It is valid until the next command.
  std::string_view get_batch_data(const v1::Batch& batch) const;

 private:
  explicit LocalStream(std::string service_name);

  void send_bytes(std::string_view bytes);
  bool receive_acceptance(std::size_t shared_memory_size);
  // Returns the next `size` received bytes, which are valid until the next call.
  std::string_view receive_bytes(std::size_t size);
  [[noreturn]] void throw_socket_error(int error_number) const;

  const std::string service_name_;
  const int socket_;
  std::string_view shared_memory_;
  std::string send_buffer_, receive_buffer_;
  std::size_t start_ = 0, end_ = 0;  // The unread range of `receive_buffer_`.
};

}  // namespace simyard::client
