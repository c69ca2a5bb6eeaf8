#pragma once

#include <chrono>
#include <condition_variable>
#include <cstddef>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>
#include <utility>

namespace torchtally::detail {

/// Runs jobs in order and never two at once, but under no lock, so a job may call a user's function. It has no thread:
/// whoever finds nobody at work does all the jobs, and any other caller leaves its job and goes on.
class OneAtATime {
 public:
  void post(std::function<void()> job) {
    const std::scoped_lock lock{mutex_};
    jobs_.push_back(std::move(job));
  }

  /// Does the posted jobs, unless a thread is doing so. A job's exception goes to this caller, and later jobs stay.
  void work() {
    std::unique_lock lock{mutex_};
    if (worker_ == nobody()) do_jobs(lock);
  }

  /// Returns once every job is done. From inside a job it returns at once.
  void finish() {
    std::unique_lock lock{mutex_};
    if (worker_ == std::this_thread::get_id()) return;
    changed_.wait(lock, [this] { return worker_ == nobody(); });
    do_jobs(lock);
  }

  /// Waits while another thread is at work and at least `jobs` others are waiting, for at most `patience`.
  void wait_for_backlog(std::size_t jobs, std::chrono::seconds patience) {
    std::unique_lock lock{mutex_};
    if (worker_ == std::this_thread::get_id()) return;
    changed_.wait_for(lock, patience, [&] { return worker_ == nobody() || jobs_.size() < jobs; });
  }

 private:
  static std::thread::id nobody() { return {}; }

  void do_jobs(std::unique_lock<std::mutex>& lock) {
    worker_ = std::this_thread::get_id();
    try {
      while (!jobs_.empty()) do_first_job(lock);
    } catch (...) {
      lock.lock();
      stop_working();
      throw;
    }
    stop_working();
  }

  void do_first_job(std::unique_lock<std::mutex>& lock) {
    {
      const std::function<void()> job = std::move(jobs_.front());
      jobs_.pop_front();
      changed_.notify_all();
      lock.unlock();
      job();
    }
    lock.lock();
  }

  void stop_working() {
    worker_ = nobody();
    changed_.notify_all();
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::function<void()>> jobs_;
  std::thread::id worker_;
};

}  // namespace torchtally::detail
