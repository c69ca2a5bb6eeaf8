#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <exception>
#include <mutex>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>
#include <thread>
#include <torch/csrc/distributed/c10d/Store.hpp>
#include <utility>

namespace torchtally::detail {

/// Tells when a rank has died or failed, which neither NCCL nor a store does by itself.
///
/// Each rank has a thread that counts up in the store, and reads the count of the next rank. The first to find a loss
/// writes it down for all.
class RankPulse {
 public:
  RankPulse(c10::intrusive_ptr<c10d::Store> store, int rank, int size)
      : store_(std::move(store)), line_(store_->clone()), rank_(rank), next_rank_((rank + 1) % size) {
    line_->add(key_of(rank_), 1);
    thread_ = std::jthread{[this](const std::stop_token& stop) { run(stop); }};
  }

  /// Why the job cannot go on. A rank that has simply finished counts too, so this matters only to a rank that waits.
  [[nodiscard]] std::optional<std::string> loss() const {
    const std::scoped_lock lock{mutex_};
    return loss_;
  }

  /// Passes a loss on to all ranks, unless one is known already.
  void announce(const std::string& reason) noexcept {
    try {
      if (!loss()) note(line_->compareSet(loss_key, "", reason));
    } catch (const std::exception&) {
      note(reason);  // The store has gone, which the others find for themselves.
    }
  }

  /// Waits for a key's value. After a loss, a key that has no value yet gets this one, on every rank.
  static constexpr std::string_view given_up = "!";
  std::string await(c10d::Store& store, const std::string& key) {
    {
      const std::scoped_lock lock{mutex_};
      awaited_ = key;
    }
    if (loss()) store.compareSet(key, "", std::string{given_up});
    std::string value = store.get_to_str(key);
    if (value == given_up && !loss()) note(store.get_to_str(loss_key));
    return value;
  }

 private:
  static constexpr const char* loss_key = "loss";
  static constexpr std::chrono::milliseconds interval{250};
  static constexpr std::chrono::milliseconds usual_silence = std::chrono::seconds{30};

  static std::string key_of(int rank) { return fmt::format("beats/{}", rank); }

  void note(std::string reason) {
    const std::scoped_lock lock{mutex_};
    if (!loss_) loss_ = std::move(reason);
  }

  void run(const std::stop_token& stop) {
    try {
      while (!loss() && pause(stop)) beat();
      if (!stop.stop_requested()) end_the_wait();
    } catch (const std::exception& error) {
      note(fmt::format("the store has gone: {}", error.what()));
    }
  }

  bool pause(const std::stop_token& stop) {
    std::unique_lock lock{mutex_};
    return !wake_.wait_for(lock, stop, interval, [&] { return stop.stop_requested(); });
  }

  void beat() {
    line_->add(key_of(rank_), 1);
    const std::int64_t heard = line_->add(key_of(next_rank_), 0);
    const bool has_begun = heard > 0;
    silent_beats_ = has_begun && heard == last_heard_ ? silent_beats_ + 1 : 0;
    last_heard_ = heard;
    if (silent_beats_ * interval >= longest_silence_) {
      const double seconds = std::chrono::duration<double>{longest_silence_}.count();
      announce(fmt::format("rank {} has given no sign of life for {:g} s", next_rank_, seconds));
    } else if (line_->check({loss_key})) {
      note(line_->get_to_str(loss_key));
    }
  }

  void end_the_wait() {
    std::unique_lock lock{mutex_};
    const std::string key = awaited_;
    lock.unlock();
    if (!key.empty()) line_->compareSet(key, "", std::string{given_up});
  }

  c10::intrusive_ptr<c10d::Store> store_;  // It may be the server, which its clones do not keep alive.
  c10::intrusive_ptr<c10d::Store> line_;   // A connection is busy for as long as a call on it waits.
  int rank_;
  int next_rank_;
  /// It is counted in this rank's own beats, so a job that is suspended as a whole loses no rank.
  std::chrono::milliseconds longest_silence_ = std::clamp(store_->getTimeout() / 2, 4 * interval, usual_silence);
  std::int64_t last_heard_ = 0;
  int silent_beats_ = 0;
  mutable std::mutex mutex_;
  std::condition_variable_any wake_;
  std::optional<std::string> loss_;
  std::string awaited_;
  std::jthread thread_;  // Last, as it uses the others.
};

}  // namespace torchtally::detail
