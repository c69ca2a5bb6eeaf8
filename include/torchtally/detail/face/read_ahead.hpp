#pragma once

#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <exception>
#include <functional>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>

#include "torchtally/detail/face/thread_notes.hpp"

namespace torchtally::detail {

/// Calls `produce` on a thread of its own until it gives nothing, keeping up to `depth` items ready.
template <class Item>
class ReadAhead {
 public:
  ReadAhead(std::size_t depth, std::function<std::optional<Item>()> produce)
      : depth_(depth), produce_(std::move(produce)), thread_([this] { work(); }) {}
  ReadAhead(const ReadAhead&) = delete;
  ReadAhead& operator=(const ReadAhead&) = delete;

  /// Waits for the item that is being made.
  ~ReadAhead() {
    {
      const std::scoped_lock lock{mutex_};
      stopping_ = true;
    }
    changed_.notify_all();
    thread_.join();
  }

  /// Empty at the end. What `produce` threw is thrown here, after the items that came before it.
  std::optional<Item> next() {
    ThreadNotes::of_this_thread().data.read_ahead = static_cast<std::int64_t>(depth_);
    std::unique_lock lock{mutex_};
    changed_.wait(lock, [this] { return !ready_.empty() || ended_; });
    if (ready_.empty()) {
      if (error_) std::rethrow_exception(error_);
      return std::nullopt;
    }
    std::optional<Item> item{std::move(ready_.front())};
    ready_.pop_front();
    lock.unlock();
    changed_.notify_all();
    return item;
  }

 private:
  void work() {
    ThreadNotes::of_this_thread().reads_ahead = true;
    std::exception_ptr error;
    try {
      while (wait_for_room() && add(produce_())) changed_.notify_all();
    } catch (...) {
      error = std::current_exception();
    }
    {
      const std::scoped_lock lock{mutex_};
      error_ = std::move(error);
      ended_ = true;
    }
    changed_.notify_all();
  }

  bool wait_for_room() {
    std::unique_lock lock{mutex_};
    changed_.wait(lock, [this] { return ready_.size() < depth_ || stopping_; });
    return !stopping_;
  }

  bool add(std::optional<Item> item) {
    if (!item) return false;
    const std::scoped_lock lock{mutex_};
    ready_.push_back(std::move(*item));
    return true;
  }

  std::size_t depth_;
  std::function<std::optional<Item>()> produce_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Item> ready_;
  std::exception_ptr error_;
  bool ended_ = false;
  bool stopping_ = false;
  std::thread thread_;  // Last, as it uses the others.
};

}  // namespace torchtally::detail
