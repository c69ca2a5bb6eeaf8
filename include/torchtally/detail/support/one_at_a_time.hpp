#pragma once

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <exception>
#include <functional>
#include <mutex>
#include <thread>
#include <utility>

namespace torchtally::detail {

/// Runs jobs in order and never two at once, but under no lock, so a job may call a user's function. It has no thread:
/// whoever finds nobody at work does the jobs, and any other caller leaves its job and goes on.
class OneAtATime {
 public:
  void post(std::function<void()> job) {
    const std::scoped_lock lock{mutex_};
    jobs_.push_back(std::move(job));
    ++posted_;
  }

  /// Unless a thread is at work, does the posted jobs and up to `more` that arrive meanwhile. The limit keeps a busy
  /// poster from holding this caller for good. A job's exception goes to this caller, and later jobs stay.
  void work(std::uint64_t more) {
    std::unique_lock lock{mutex_};
    if (worker_ == nobody()) do_jobs(lock, posted_ + more);
  }

  /// Returns once the jobs posted so far are done. From inside a job it returns at once.
  void finish() {
    std::unique_lock lock{mutex_};
    if (worker_ == std::this_thread::get_id()) return;
    const std::uint64_t last = posted_;
    changed_.wait(lock, [&] { return done_ >= last || worker_ == nobody(); });
    if (done_ < last) do_jobs(lock, last);
  }

  /// Waits, for a second at most, while another thread is at work and more than `jobs` are not yet done.
  void wait_for_backlog(std::uint64_t jobs) {
    std::unique_lock lock{mutex_};
    if (worker_ == std::this_thread::get_id()) return;
    changed_.wait_for(lock, std::chrono::seconds{1}, [&] { return worker_ == nobody() || posted_ - done_ <= jobs; });
  }

  [[nodiscard]] bool is_inside_a_job() const {
    const std::scoped_lock lock{mutex_};
    return worker_ == std::this_thread::get_id();
  }

 private:
  static std::thread::id nobody() { return {}; }

  void do_jobs(std::unique_lock<std::mutex>& lock, std::uint64_t last) {
    worker_ = std::this_thread::get_id();
    std::exception_ptr error;
    while (!error && !jobs_.empty() && done_ < last) {
      std::function<void()> job = std::move(jobs_.front());
      jobs_.pop_front();
      lock.unlock();
      try {
        job();
      } catch (...) {
        error = std::current_exception();
      }
      job = nullptr;
      lock.lock();
      ++done_;
      changed_.notify_all();
    }
    worker_ = nobody();
    if (error) std::rethrow_exception(error);
  }

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::function<void()>> jobs_;
  std::uint64_t posted_ = 0;
  std::uint64_t done_ = 0;
  std::thread::id worker_;
};

}  // namespace torchtally::detail
