// Blocking I/O on a stream socket that polls before it sleeps. Waking a sleeping thread, and
// refilling its core's caches, takes as long as a small step's whole round trip.
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <optional>
#include <string_view>
#include <thread>

#include "bindings/arrays.hpp"
#include "bindings/bindings.hpp"

namespace simyard {
namespace {

class PollingSocket {
 public:
  PollingSocket(int descriptor, double spin_seconds, std::optional<double> timeout_seconds)
      : descriptor_(descriptor), spin_duration_(spin_seconds), timeout_seconds_(timeout_seconds) {}

  void send_all(std::string_view data) {
    while (!data.empty()) {
      const auto try_send = [&] {
        const ssize_t size =
            send(descriptor_, data.data(), data.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
        return size < 0 ? -errno : size;
      };
      const ssize_t size = data.size() > kMaxBytesWithGil ? call_without_gil(try_send) : try_send();
      if (size >= 0) {
        data.remove_prefix(size);
      } else {
        wait_or_throw(static_cast<int>(-size), POLLOUT);
      }
    }
  }

  py::bytes receive(std::size_t max_bytes) {
    for (bool is_first_attempt = true;; is_first_attempt = false) {
      int error = 0;
      py::bytes data = make_filled_bytes(max_bytes, [&](std::byte* buffer) {
        const auto try_receive = [&] {
          const ssize_t size = recv(descriptor_, buffer, max_bytes, MSG_DONTWAIT);
          error = size < 0 ? errno : 0;
          return std::max<ssize_t>(size, 0);
        };
        const ssize_t size = try_receive();
        if (error != EAGAIN || !is_first_attempt) return size;
        const bool is_readable = spin_until_readable() || poll_once(POLLIN, kSignalCheckMs) > 0;
        return is_readable ? try_receive() : size;
      });
      if (error == 0) return data;
      wait_or_throw(error, POLLIN);
    }
  }

 private:
  using Clock = std::chrono::steady_clock;

  // A signal that another thread receives does not interrupt the wait, so Python must check.
  static constexpr int kSignalCheckMs = 200;
  // One iteration that takes longer than this shows that another thread needs the core.
  static constexpr std::chrono::microseconds kMaxIterationDuration{25};
  static constexpr int kMaxBackoff = 1024;
  // Sending this much takes less time than passing the GIL to another thread and back.
  static constexpr std::size_t kMaxBytesWithGil = 16 << 10;

  int poll_once(short events, int timeout_ms) const {
    pollfd request{descriptor_, events, 0};
    return poll(&request, 1, timeout_ms);
  }

  // Returns false if it is better to sleep. Each failure doubles the number of later waits that do
  // not spin, so a busy machine or a slow peer costs almost no CPU time.
  bool spin_until_readable() {
    if (waits_to_skip_ > 0) {
      --waits_to_skip_;
      return false;
    }
    const Clock::time_point start = Clock::now();
    for (Clock::time_point previous = start;;) {
      std::this_thread::yield();
      const bool is_readable = poll_once(POLLIN, 0) > 0;
      const Clock::time_point now = Clock::now();
      if (now - previous > kMaxIterationDuration || now - start > spin_duration_) {
        waits_to_skip_ = backoff_;
        backoff_ = std::min(2 * backoff_ + 1, kMaxBackoff);
        return is_readable;
      }
      if (is_readable) {
        backoff_ /= 2;
        return true;
      }
      previous = now;
    }
  }

  // Handles the `error` of a nonblocking call: waits for `events` if it would have blocked. The
  // intervals are counted, not timed, so that suspending this process does not cause a timeout.
  void wait_or_throw(int error, short events) const {
    if (error != EAGAIN) throw_os_error(error);
    for (int waited_ms = 0;;) {
      if (PyErr_CheckSignals() != 0) throw py::error_already_set();
      if (timeout_seconds_ && waited_ms >= 1000 * *timeout_seconds_) throw_os_error(ETIMEDOUT);
      const int result = call_without_gil([&] {
        const int count = poll_once(events, timeout_seconds_ ? kSignalCheckMs : -1);
        return count < 0 ? -errno : count;
      });
      if (result > 0) return;
      if (result == 0) waited_ms += kSignalCheckMs;
      if (result < 0 && result != -EINTR) throw_os_error(-result);
    }
  }

  [[noreturn]] static void throw_os_error(int error) {
    errno = error;
    PyErr_SetFromErrno(PyExc_OSError);
    throw py::error_already_set();
  }

  const int descriptor_;
  const std::chrono::duration<double> spin_duration_;
  const std::optional<double> timeout_seconds_;
  int backoff_ = 0, waits_to_skip_ = 0;
};

}  // namespace

void bind_polling_socket(py::module_& module) {
  py::class_<PollingSocket>(module, "PollingSocket")
      .def(py::init<int, double, std::optional<double>>())
      .def("send_all", &PollingSocket::send_all)
      .def("receive", &PollingSocket::receive);
}

}  // namespace simyard
