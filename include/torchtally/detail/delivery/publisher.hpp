#pragma once

#include <atomic>
#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <new>
#include <string>
#include <string_view>
#include <thread>
#include <utility>
#include <vector>

#include "torchtally/core/record.hpp"
#include "torchtally/detail/delivery/destination.hpp"
#include "torchtally/detail/delivery/history.hpp"
#include "torchtally/detail/delivery/tracker_channel.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/media/media.hpp"
#include "torchtally/detail/support/one_at_a_time.hpp"
#include "torchtally/detail/support/os/variables.hpp"
#include "torchtally/detail/support/warnings.hpp"

namespace torchtally::detail {

/// Takes finished records to the history and to their destinations. Any thread may publish and read the history; the
/// other calls are the training thread's.
class Publisher {
 public:
  explicit Publisher(std::shared_ptr<Warnings> warnings) : warnings_(std::move(warnings)) {}

  /// Records that were published earlier are delivered too.
  void open(const std::vector<Destination>& destinations) {
    const bool is_muted = muted_ || muted_by_environment();
    auto opened = std::make_shared<Channels>();
    for (const Destination& destination : destinations) {
      if (is_muted && !destination.gets_everything) continue;
      auto channel = std::make_shared<TrackerChannel>(destination.tracker, destination.name, destination.run);
      (destination.gets_everything ? opened->unfiltered : opened->filtered).push_back(std::move(channel));
    }
    deliveries_.post([this, opened] {
      channels_ = opened;
      for (const auto& record : std::exchange(early_, {})) deliver(record);
    });
    deliveries_.finish();
  }

  /// A record of an earlier attempt, which the destinations have already.
  void restore(const Record& record) {
    auto shared = std::make_shared<const Record>(record);
    const std::scoped_lock lock{mutex_};
    history_.add(std::move(shared));
  }

  /// What is kept is a copy, which has no room to spare.
  void publish(const Record& record) {
    const auto shared = std::make_shared<const Record>(record);
    {
      const std::scoped_lock lock{mutex_};
      if (closed_) return;
      history_.add(without_media(shared));
      deliveries_.post([this, shared, publisher = std::this_thread::get_id()] { deliver_for(publisher, shared); });
    }
    deliveries_.work(longest_backlog);
    deliveries_.wait_for_backlog(longest_backlog);  // A full queue that holds another thread up slows this one too.
  }

  /// The destinations share one deadline, `timeout` seconds from now.
  std::vector<TrackerReport> close(RunStatus status, double timeout) {
    {
      const std::scoped_lock lock{mutex_};
      closed_ = true;
    }
    deliveries_.finish();
    filters_.clear();
    const auto channels = std::exchange(channels_, nullptr);
    return channels ? TrackerChannel::close(channels->all(), status, timeout) : std::vector<TrackerReport>{};
  }

  /// A function for any thread, which waits until the local destinations have the records published so far.
  [[nodiscard]] std::function<void()> barrier() {
    const auto waits = std::make_shared<std::vector<std::function<void()>>>();
    deliveries_.post([this, waits] {
      if (!channels_) return;
      for (const auto& channel : channels_->all()) waits->push_back(channel->barrier());
    });
    deliveries_.finish();
    return [waits] {
      for (const auto& wait : *waits) wait();
    };
  }

  void add_filter(RecordFilter filter) {
    deliveries_.post([this, added = std::make_shared<RecordFilter>(std::move(filter))] { filters_.push_back(added); });
    deliveries_.work(longest_backlog);
  }

  /// Whether this thread is handing out a record, and so may be inside a filter.
  [[nodiscard]] bool is_delivering() const { return deliveries_.is_inside_a_job(); }

  /// Takes effect in open().
  void mute() { muted_ = true; }

  [[nodiscard]] bool closed() const { return closed_; }

  /// After close(). The memory that this frees is enough for one history().
  void pack_history() {
    const std::scoped_lock lock{mutex_};
    try {
      history_.pack();
    } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the rest stays as it is.
    }
  }

  [[nodiscard]] std::vector<Record> history() const {
    std::unique_lock lock{mutex_};
    const std::vector<std::shared_ptr<const Record>> shared = history_.all();
    std::vector<Record> records;
    records.reserve(history_.packed().size() + shared.size());
    history_.packed().append_to(records);
    lock.unlock();
    for (const auto& record : shared) records.push_back(*record);
    return records;
  }

  [[nodiscard]] std::int64_t history_bytes() const {
    const std::scoped_lock lock{mutex_};
    return history_.bytes();
  }

 private:
  static constexpr std::uint64_t longest_backlog = 32;

  struct Channels {
    using List = std::vector<std::shared_ptr<TrackerChannel>>;
    List unfiltered;
    List filtered;

    [[nodiscard]] List all() const {
      List both = unfiltered;
      both.insert(both.end(), filtered.begin(), filtered.end());
      return both;
    }
  };

  static bool muted_by_environment() {
    const std::string value = environment_variable("TORCHTALLY_MUTE_TRACKERS");
    for (const std::string_view off : {"", "0", "false", "False", "FALSE", "no", "No", "NO", "off", "Off", "OFF"}) {
      if (value == off) return false;
    }
    return true;
  }

  /// A filter's exception goes to the thread that published the record. On any other thread it is a warning.
  void deliver_for(std::thread::id publisher, const std::shared_ptr<const Record>& record) {
    try {
      deliver(record);
    } catch (...) {
      if (publisher == std::this_thread::get_id() && !closed_) throw;
      warnings_->add("[Run] a record filter failed: " + message_of(std::current_exception()));
    }
  }

  /// It works on copies of the lists, because a filter or a warning sink may end the run.
  void deliver(std::shared_ptr<const Record> record) {
    const std::shared_ptr<const Channels> channels = channels_;
    if (!channels) {
      early_.push_back(std::move(record));
      return;
    }
    for (const auto& channel : channels->unfiltered) channel->send(record);
    if (channels->filtered.empty()) return;
    if (const auto filters = filters_; !filters.empty()) {
      auto copy = std::make_shared<Record>(*record);
      for (const auto& filter : filters) {
        if (!(*filter)(*copy)) return;
      }
      record = std::move(copy);
    }
    for (const auto& channel : channels->filtered) channel->send(record);
  }

  std::shared_ptr<Warnings> warnings_;
  bool muted_ = false;

  mutable std::mutex mutex_;
  History history_;
  std::atomic<bool> closed_ = false;

  // Until close(), only the jobs of deliveries_ touch the rest.
  OneAtATime deliveries_;
  std::shared_ptr<const Channels> channels_;
  std::vector<std::shared_ptr<RecordFilter>> filters_;
  std::vector<std::shared_ptr<const Record>> early_;
};

}  // namespace torchtally::detail
