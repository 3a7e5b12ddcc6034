// A thread pool that runs one short parallel loop at a time, with a dispatch latency of about a
// microsecond.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <thread>
#include <vector>

namespace simyard {

// The items [begin, end) assigned to thread `index`. The assignment is the same in every call,
// which keeps each env in one core's cache.
struct IndexRange {
  std::size_t index, begin, end;
};

// A forked child inherits no threads, so its first job starts new ones.
class ThreadPool {
 public:
  // `thread_count` includes the calling thread, so a value of 1 starts no threads.
  explicit ThreadPool(std::size_t thread_count);
  ~ThreadPool();

  std::size_t size() const { return exceptions_.size(); }

  // Runs `job` on one range per thread and waits for all of them. If any throw, rethrows the
  // exception of the first such range.
  void parallel_for(std::size_t item_count, const std::function<void(IndexRange)>& job);

 private:
  void start_threads();
  void abandon_inherited_threads();
  void run_worker_loop(std::size_t index);
  void run_range(std::size_t index) noexcept;
  void stop_threads();

  const std::function<void(IndexRange)>* job_ = nullptr;  // Null stops the threads.
  std::size_t item_count_ = 0;
  std::vector<std::exception_ptr> exceptions_;
  std::vector<std::thread> threads_;
  std::uint32_t fork_depth_ = 0;  // Of the process that started `threads_`.
  alignas(64) std::atomic<std::uint32_t> generation_ = 0;
  alignas(64) std::atomic<std::uint32_t> pending_workers_ = 0;
};

}  // namespace simyard
