#include "simyard/client/connection.hpp"

#include <grpcpp/grpcpp.h>

#include <fstream>
#include <string_view>

#include "tls_diagnosis.hpp"

namespace simyard::client {
namespace {

constexpr std::string_view kTlsScheme = "tls://";
constexpr int kPingIntervalMs = 5'000, kPingTimeoutMs = 10'000;
constexpr int kConnectTimeoutMs = 10'000, kMaxReconnectBackoffMs = 500;

bool has_tls_scheme(const Server& server) { return server.address.starts_with(kTlsScheme); }

std::string get_target(const Server& server) {
  return server.address.substr(has_tls_scheme(server) ? kTlsScheme.size() : 0);
}

std::shared_ptr<grpc::ChannelCredentials> create_credentials(const Server& server) {
  if (server.credentials) return server.credentials;
  if (!has_tls_scheme(server)) return grpc::InsecureChannelCredentials();
  grpc::SslCredentialsOptions options;
  if (!server.ca_path.empty()) {
    std::ifstream file(server.ca_path);
    std::getline(file, options.pem_root_certs, '\0');
    if (options.pem_root_certs.find("-----BEGIN CERTIFICATE-----") == std::string::npos) {
      throw std::runtime_error("cannot read a PEM certificate from " + server.ca_path);
    }
  }
  return grpc::SslCredentials(options);
}

// gRPC gives every connection failure the code UNAVAILABLE, so only its text distinguishes them.
std::string describe_connection_failure(const Server& server, const std::string& details) {
  const auto details_contain = [&](std::string_view text) {
    return details.find(text) != details.npos;
  };
  if (details_contain("is not in peer certificate") || details_contain("Hostname Verification")) {
    return "its TLS certificate is for another host name";
  }
  if (details_contain("keepalive") || details_contain("ping timeout")) {
    return "it stopped answering keepalive pings";
  }
  if (details_contain("before receiving SETTINGS") || details_contain("Handshake timed out")) {
    return "it accepted the connection, but did not answer the handshake";
  }
  if (details_contain("Deadline Exceeded")) return "it did not answer before the call's deadline";
  if (server.credentials) return details;  // their protocol and authorities are unknown here
  if (has_tls_scheme(server)) {
    const bool handshake_failed = details_contain("andshake");
    return (handshake_failed ? diagnose_tls_handshake(get_target(server), server.ca_path)
                             : std::nullopt)
        .value_or(details);
  }
  // A TLS server closes a plaintext connection without a reply.
  if (details_contain("failed to connect") &&
      (details_contain("Socket closed") || details_contain("reset by peer"))) {
    return "it closed the plaintext connection; if it uses TLS, start the address with tls://";
  }
  return details;
}

}  // namespace

std::string describe_service(const Server& server) { return "the env server at " + server.address; }

std::shared_ptr<grpc::Channel> create_channel(const Server& server) {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, kRetryInterval.count());
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, kMaxReconnectBackoffMs);
  // Despite its name, this is the timeout of one connection attempt.
  arguments.SetInt(GRPC_ARG_MIN_RECONNECT_BACKOFF_MS, kConnectTimeoutMs);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, kPingIntervalMs);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, kPingTimeoutMs);
  arguments.SetInt("grpc.http2.ping_timeout_ms", kPingTimeoutMs);  // read by newer gRPC versions
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  return grpc::CreateCustomChannel(get_target(server), create_credentials(server), arguments);
}

void throw_call_error(const Server& server, const grpc::Status& status,
                      const grpc::ClientContext& context) {
  const auto& metadata = context.GetServerTrailingMetadata();
  if (const auto entry = metadata.find("simyard-error"); entry != metadata.end()) {
    const std::string kind(entry->second.begin(), entry->second.end());
    if (kind == "UnreachableError") throw UnreachableError(status.error_message());
    throw Refusal(kind, status.error_message());
  }
  const std::string service = describe_service(server);
  switch (status.error_code()) {
    case grpc::OK: throw UnreachableError(service + " ended the stream");
    case grpc::UNAVAILABLE:
    case grpc::DEADLINE_EXCEEDED:
    case grpc::CANCELLED:
      throw UnreachableError("cannot reach " + service + ": " +
                             describe_connection_failure(server, status.error_message()));
    case grpc::UNIMPLEMENTED:
      if (const auto entry = metadata.find("simyard-service"); entry != metadata.end()) {
        throw std::runtime_error("cannot reach " + service + ": that is the address of the " +
                                 std::string(entry->second.begin(), entry->second.end()));
      }
      throw std::runtime_error("cannot reach " + service + ": another service answers there");
    default: throw std::runtime_error(service + " failed: " + status.error_message());
  }
}

}  // namespace simyard::client
