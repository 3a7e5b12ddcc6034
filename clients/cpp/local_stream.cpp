#include "local_stream.hpp"

#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <system_error>
#include <utility>

#include "simyard/client/connection.hpp"

// Other systems have no ClientLocation, so they only need this file to compile.
#ifndef __linux__
#define SOCK_CLOEXEC 0
#define MSG_CMSG_CLOEXEC 0
#endif

namespace simyard::client {
namespace {

using FrameHeader = std::uint32_t;  // The length of the message that follows.

constexpr char kTicketAccepted = 1;
constexpr std::size_t kInitialBufferBytes = 1 << 16;
// The server sends a keepalive every 5 s while a command runs.
constexpr timeval kSilenceTimeout{.tv_sec = 15, .tv_usec = 0};

// Maps `size` bytes of `file`, and closes it. Returns an empty view if that fails.
std::string_view map_shared_memory(int file, std::size_t size) {
  struct stat status{};
  const bool has_size = fstat(file, &status) == 0 && std::cmp_greater_equal(status.st_size, size);
  void* address = has_size ? mmap(nullptr, size, PROT_READ, MAP_SHARED, file, 0) : MAP_FAILED;
  close(file);
  if (address == MAP_FAILED) return {};
  return {static_cast<const char*>(address), size};
}

}  // namespace

std::optional<v1::ClientLocation> get_client_location(const std::string& address) {
  const char* variable = std::getenv("SIMYARD_TRANSPORT");
  const std::string transport = variable && *variable ? variable : "auto";
  if (transport == "grpc") return {};
  if (transport != "auto") {
    throw std::invalid_argument("SIMYARD_TRANSPORT must be 'auto' or 'grpc', not '" + transport +
                                "'");
  }
  v1::ClientLocation location;
  std::getline(std::ifstream("/proc/sys/kernel/random/boot_id"), *location.mutable_boot_id());
  std::error_code error;
  location.set_network_namespace(
      std::filesystem::read_symlink("/proc/self/ns/net", error).string());
  std::uint16_t port = 0;
  std::from_chars(address.data() + (address.rfind(':') + 1), address.data() + address.size(), port);
  location.set_port(port);
  if (location.boot_id().empty() || error || port == 0) return {};
  return location;
}

LocalStream::LocalStream(std::string service_name)
    : service_name_(std::move(service_name)),
      socket_(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0)),
      receive_buffer_(kInitialBufferBytes, 0) {}

LocalStream::~LocalStream() {
  if (socket_ >= 0) close(socket_);
  if (!shared_memory_.empty()) {
    munmap(const_cast<char*>(shared_memory_.data()), shared_memory_.size());
  }
}

std::unique_ptr<LocalStream> LocalStream::connect(const v1::OpenLocalStreamResponse& offer,
                                                  std::string service_name) {
  sockaddr_un address{};
  address.sun_family = AF_UNIX;
  const std::string& name = offer.socket_name();
  if (name.size() >= sizeof address.sun_path) return nullptr;
  name.copy(address.sun_path + 1, name.size());  // The leading NUL selects the abstract namespace.
  const socklen_t address_size = offsetof(sockaddr_un, sun_path) + 1 + name.size();

  std::unique_ptr<LocalStream> stream(new LocalStream(std::move(service_name)));
  for (const int option : {SO_RCVTIMEO, SO_SNDTIMEO}) {
    if (setsockopt(stream->socket_, SOL_SOCKET, option, &kSilenceTimeout, sizeof kSilenceTimeout)) {
      return nullptr;
    }
  }
  if (::connect(stream->socket_, reinterpret_cast<sockaddr*>(&address), address_size)) {
    return nullptr;
  }
  try {
    stream->send_bytes(offer.ticket());
  } catch (const UnreachableError&) {
    return nullptr;
  }
  return stream->receive_acceptance(offer.shared_memory().size()) ? std::move(stream) : nullptr;
}

void LocalStream::send_command(v1::Command& command, v1::Reply& reply) {
  command.set_use_shared_memory(!shared_memory_.empty());
  send_buffer_.resize(sizeof(FrameHeader));
  if (!command.AppendToString(&send_buffer_)) throw std::length_error("a command exceeds 2 GiB");
  FrameHeader length = send_buffer_.size() - sizeof length;
  std::memcpy(send_buffer_.data(), &length, sizeof length);
  send_bytes(send_buffer_);
  do {  // An empty frame is a keepalive.
    std::memcpy(&length, receive_bytes(sizeof length).data(), sizeof length);
  } while (length == 0);
  if (!reply.ParseFromArray(receive_bytes(length).data(), length)) {
    throw UnreachableError("cannot reach " + service_name_ +
                           ": it sent a frame that is not a Reply");
  }
}

std::string_view LocalStream::get_batch_data(const v1::Batch& batch) const {
  if (batch.shared_bytes() == 0) return batch.data();
  const std::size_t size = shared_memory_.size();
  if (batch.shared_offset() > size || batch.shared_bytes() > size - batch.shared_offset()) {
    throw std::runtime_error("invalid batch: its range is outside the shared memory");
  }
  return shared_memory_.substr(batch.shared_offset(), batch.shared_bytes());
}

void LocalStream::send_bytes(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = send(socket_, bytes.data(), bytes.size(), MSG_NOSIGNAL);
    if (count < 0 && errno != EINTR) throw_socket_error(errno);
    if (count > 0) bytes.remove_prefix(count);
  }
}

// The shared memory's descriptor accompanies the accepting byte. Without it, batches are inline.
bool LocalStream::receive_acceptance(std::size_t shared_memory_size) {
  char response = 0;
  iovec data{.iov_base = &response, .iov_len = sizeof response};
  alignas(cmsghdr) char control[CMSG_SPACE(sizeof(int))]{};
  msghdr message{};
  message.msg_iov = &data;
  message.msg_iovlen = 1;
  message.msg_control = control;
  message.msg_controllen = sizeof control;
  ssize_t count;
  do {
    count = recvmsg(socket_, &message, MSG_CMSG_CLOEXEC);
  } while (count < 0 && errno == EINTR);
  if (count <= 0) return false;
  const cmsghdr* header = CMSG_FIRSTHDR(&message);
  if (header && header->cmsg_type == SCM_RIGHTS && header->cmsg_len >= CMSG_LEN(sizeof(int))) {
    int file;
    std::memcpy(&file, CMSG_DATA(header), sizeof file);
    shared_memory_ = map_shared_memory(file, shared_memory_size);
  }
  return response == kTicketAccepted;
}

std::string_view LocalStream::receive_bytes(std::size_t size) {
  if (end_ - start_ < size) {
    std::memmove(receive_buffer_.data(), receive_buffer_.data() + start_, end_ - start_);
    end_ -= std::exchange(start_, 0);
    if (receive_buffer_.size() < size) receive_buffer_.resize(size);
  }
  while (end_ - start_ < size) {
    const ssize_t count =
        recv(socket_, receive_buffer_.data() + end_, receive_buffer_.size() - end_, 0);
    if (count == 0) throw_socket_error(EPIPE);
    if (count < 0 && errno != EINTR) throw_socket_error(errno);
    if (count > 0) end_ += count;
  }
  start_ += size;
  return std::string_view(receive_buffer_).substr(start_ - size, size);
}

void LocalStream::throw_socket_error(int error_number) const {
  std::string cause = "its local socket failed: " + std::generic_category().message(error_number);
  if (error_number == EAGAIN) cause = "it stopped answering keepalive pings";
  if (error_number == EPIPE) cause = "it closed the local socket";
  throw UnreachableError("cannot reach " + service_name_ + ": " + cause);
}

}  // namespace simyard::client
