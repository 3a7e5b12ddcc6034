// Connections to a simyard service, and the errors that its calls throw.
#pragma once

#include <chrono>
#include <memory>
#include <stdexcept>
#include <string>
#include <utility>

namespace grpc {
class Channel;
class ChannelCredentials;
class ClientContext;
class Status;
}  // namespace grpc

namespace simyard::client {

// The server rejected a request, which changed nothing.
struct Refusal : std::runtime_error {
  Refusal(std::string error_kind, const std::string& message)
      : runtime_error(message), kind(std::move(error_kind)) {}

  std::string kind;  // The error's class, such as "ActionError".
};

// The connection failed, or the server stopped answering. The message names the cause.
struct UnreachableError : std::runtime_error {
  using runtime_error::runtime_error;
};

struct Server {
  std::string address;  // HOST:PORT, or tls://HOST:PORT
  std::string token = {};
  std::shared_ptr<grpc::ChannelCredentials> credentials = {};  // override tls:// and ca_path
  std::string ca_path = {};  // a PEM file of trusted authorities; empty for the system's
  std::chrono::milliseconds reconnect_timeout{10'000};  // after a command's connection is lost
};

constexpr std::chrono::milliseconds kRetryInterval{100};

// Returns the service's name and address, for error messages.
std::string describe_service(const Server& server);

// Creates a channel whose keepalive pings detect a frozen server within 15 s.
std::shared_ptr<grpc::Channel> create_channel(const Server& server);

// Throws the Refusal, UnreachableError or std::runtime_error for a call that ended with `status`.
[[noreturn]] void throw_call_error(const Server& server, const grpc::Status& status,
                                   const grpc::ClientContext& context);

}  // namespace simyard::client
