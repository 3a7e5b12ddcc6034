// Finds the cause of a failed TLS handshake, which gRPC 1.51 reports as "Ssl handshake failed".
#pragma once

#include <optional>
#include <string>

namespace simyard::client {

// Repeats the handshake with `target` (HOST:PORT), sends no data, and returns the cause of its
// failure if there is one. An empty `ca_path` selects the system's authorities.
std::optional<std::string> diagnose_tls_handshake(const std::string& target,
                                                  const std::string& ca_path);

}  // namespace simyard::client
