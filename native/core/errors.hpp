// The exception types. The bindings translate each to the Python exception of the same name.
#pragma once

#include <sstream>
#include <stdexcept>
#include <string>

namespace simyard {

struct OptionError : std::runtime_error {
  using runtime_error::runtime_error;
};

struct ActionError : std::runtime_error {
  using runtime_error::runtime_error;
};

struct SnapshotError : std::runtime_error {
  using runtime_error::runtime_error;
};

struct UsageError : std::runtime_error {
  using runtime_error::runtime_error;
};

struct ServiceError : std::runtime_error {
  using runtime_error::runtime_error;
};

// Throws an Error whose message is the concatenation of `parts`. It is not inlined, which keeps the
// formatting code out of hot loops.
template <class Error, class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void throw_error(const Parts&... parts) {
  std::ostringstream message;
  (message << ... << parts);
  throw Error(message.str());
}

}  // namespace simyard
