#pragma once

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "torchtally/core/tracker.hpp"
#include "torchtally/detail/media/media.hpp"
#include "torchtally/detail/support/clock.hpp"

namespace torchtally::detail {

/// The bounded queue between a run and one tracker's thread. While records keep coming, the consumer looks at
/// intervals, so that a push costs the producer no system call.
class RecordQueue {
 public:
  using Batch = std::vector<std::shared_ptr<const Record>>;
  enum class Push : std::uint8_t { queued, dropped_oldest, must_wait };

  explicit RecordQueue(const Delivery& delivery) : delivery_(delivery) {
    delivery_.queue_capacity = std::max<std::size_t>(delivery_.queue_capacity, 1);
  }

  /// After must_wait the record is not queued: call wait_for_room(), and push again.
  Push push(const std::shared_ptr<const Record>& record) {
    std::unique_lock lock{mutex_};
    const bool full = is_full();
    if (full && delivery_.local && !failing_) return Push::must_wait;
    while (is_full()) take_oldest();
    records_.push_back(record);
    media_bytes_ += media_bytes(record->logs);
    ++pushed_;
    const bool wake = idle_ || (!full && (records_.size() == hurry_size() || has_much_media()));
    idle_ = false;
    lock.unlock();
    if (wake) changed_.notify_all();
    return full ? Push::dropped_oldest : Push::queued;
  }

  void wait_for_room() {
    std::unique_lock lock{mutex_};
    changed_.wait(lock, [this] { return failing_ || !is_full(); });
  }

  /// Waits for the next batch. It is empty when it is time to keep a server awake, and absent once the queue is
  /// closed and drained.
  std::optional<Batch> pop() {
    std::unique_lock lock{mutex_};
    settled_ = taken_;  // The consumer is back, so it is done with the last batch.
    if (awaited_) changed_.notify_all();
    changed_.wait_until(lock, next_batch_, [this] {
      return closed_ || records_.size() >= hurry_size() || has_much_media() || awaited_ > settled_;
    });
    idle_ = records_.empty();
    const auto ready = [this] { return closed_ || !records_.empty(); };
    if (delivery_.keep_alive_interval) {
      changed_.wait_until(lock, seconds_from_now(*delivery_.keep_alive_interval), ready);
    } else {
      changed_.wait(lock, ready);
    }
    idle_ = false;
    if (closed_ && records_.empty()) return std::nullopt;

    Batch batch;
    for (std::size_t values = 0; !records_.empty();) {
      values += values_in(records_.front()->logs);
      if (values > delivery_.batch_values && !batch.empty()) break;
      batch.push_back(take_oldest());
    }
    taken_ = pushed_ - std::ssize(records_);
    next_batch_ = seconds_from_now(records_.empty() ? delivery_.batch_interval : 0);
    changed_.notify_all();
    return batch;
  }

  /// Waits until the consumer is done with the first `count` records. False if it is failing, or shows no progress for
  /// `patience` seconds; it is then not waited for again until it has moved.
  bool wait_until_settled(std::int64_t count, double patience) {
    std::unique_lock lock{mutex_};
    awaited_ = std::max(awaited_.value_or(0), count);
    changed_.notify_all();
    while (settled_ < count && !failing_ && stuck_at_ != settled_) {
      const std::int64_t before = settled_;
      const auto moved = [&] { return failing_ || settled_ != before; };
      if (!changed_.wait_until(lock, seconds_from_now(patience), moved)) stuck_at_ = before;
    }
    return settled_ >= count;
  }

  /// Nobody waits for a consumer that is failing, as on a full disk.
  void set_failing(bool failing) {
    const std::scoped_lock lock{mutex_};
    failing_ = failing;
    changed_.notify_all();
  }

  void close() {
    const std::scoped_lock lock{mutex_};
    closed_ = true;
    changed_.notify_all();
  }

  void clear() {
    const std::scoped_lock lock{mutex_};
    records_.clear();
    media_bytes_ = 0;
  }

 private:
  [[nodiscard]] std::size_t hurry_size() const { return std::max<std::size_t>(delivery_.queue_capacity / 16, 1); }
  [[nodiscard]] bool has_much_media() const { return media_bytes_ >= most_media_bytes / 16; }
  [[nodiscard]] bool is_full() const {
    return records_.size() >= delivery_.queue_capacity || media_bytes_ >= most_media_bytes;
  }

  std::shared_ptr<const Record> take_oldest() {
    std::shared_ptr<const Record> oldest = std::move(records_.front());
    records_.pop_front();
    media_bytes_ -= media_bytes(oldest->logs);
    return oldest;
  }

  Delivery delivery_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::shared_ptr<const Record>> records_;
  std::size_t media_bytes_ = 0;
  SteadyTime next_batch_;
  std::int64_t pushed_ = 0;
  std::int64_t taken_ = 0;
  std::int64_t settled_ = -1;  // Until the consumer has begun.
  std::optional<std::int64_t> awaited_;
  std::optional<std::int64_t> stuck_at_;
  bool idle_ = false;
  bool failing_ = false;
  bool closed_ = false;
};

}  // namespace torchtally::detail
