#include "core/thread_pool.hpp"

#include <pthread.h>

#include <algorithm>
#include <chrono>
#include <utility>

namespace simyard {
namespace {

// Waking a blocked thread takes about this long, so shorter waits spin instead.
constexpr std::chrono::microseconds kSpinDuration{100};

// The number of forks between the process that loaded this library and the current process.
std::uint32_t process_fork_depth = 0;
[[maybe_unused]] const int kForkHandlerStatus =
    pthread_atfork(nullptr, nullptr, [] { ++process_fork_depth; });

template <class Predicate>
void wait_until(const std::atomic<std::uint32_t>& value, Predicate is_ready) {
  const auto spin_deadline = std::chrono::steady_clock::now() + kSpinDuration;
  for (std::uint32_t current; !is_ready(current = value.load(std::memory_order_acquire));) {
    if (std::chrono::steady_clock::now() > spin_deadline) {
      value.wait(current, std::memory_order_acquire);
    } else {
      std::this_thread::yield();  // The awaited thread may need this core.
    }
  }
}

}  // namespace

ThreadPool::ThreadPool(std::size_t thread_count) : exceptions_(thread_count) { start_threads(); }

ThreadPool::~ThreadPool() {
  abandon_inherited_threads();
  stop_threads();
}

void ThreadPool::parallel_for(std::size_t item_count, const std::function<void(IndexRange)>& job) {
  if (size() == 1) return job({0, 0, item_count});
  abandon_inherited_threads();
  if (threads_.empty()) start_threads();
  job_ = &job;
  item_count_ = item_count;
  pending_workers_ = static_cast<std::uint32_t>(threads_.size());
  ++generation_;
  generation_.notify_all();
  run_range(0);
  wait_until(pending_workers_, [](std::uint32_t remaining) { return remaining == 0; });
  for (const std::exception_ptr& exception : exceptions_) {
    if (exception) std::rethrow_exception(exception);
  }
}

void ThreadPool::start_threads() {
  fork_depth_ = process_fork_depth;
  generation_ = 0;
  try {
    for (std::size_t index = 1; index < size(); ++index) {
      threads_.emplace_back(&ThreadPool::run_worker_loop, this, index);
    }
  } catch (...) {
    stop_threads();
    throw;
  }
}

// The handles name threads of the parent process. Joining, detaching or destroying one is
// undefined or fatal in the child, so they are leaked.
void ThreadPool::abandon_inherited_threads() {
  if (fork_depth_ == process_fork_depth || threads_.empty()) return;
  new std::vector<std::thread>(std::exchange(threads_, {}));
}

void ThreadPool::run_worker_loop(std::size_t index) {
  for (std::uint32_t completed_jobs = 0;; ++completed_jobs) {
    wait_until(generation_,
               [completed_jobs](std::uint32_t generation) { return generation != completed_jobs; });
    if (job_ == nullptr) return;
    run_range(index);
    if (--pending_workers_ == 0) pending_workers_.notify_one();
  }
}

void ThreadPool::run_range(std::size_t index) noexcept {
  try {
    if (exceptions_[index]) exceptions_[index] = nullptr;
    (*job_)({index, item_count_ * index / size(), item_count_ * (index + 1) / size()});
  } catch (...) {
    exceptions_[index] = std::current_exception();
  }
}

void ThreadPool::stop_threads() {
  job_ = nullptr;
  ++generation_;
  generation_.notify_all();
  std::ranges::for_each(threads_, &std::thread::join);
  threads_.clear();
}

}  // namespace simyard
