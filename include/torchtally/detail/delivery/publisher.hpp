#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <cstdlib>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "torchtally/core/train_output.hpp"
#include "torchtally/detail/delivery/history.hpp"
#include "torchtally/detail/delivery/tracker_channel.hpp"
#include "torchtally/detail/figures/logs_access.hpp"
#include "torchtally/detail/folder/machine.hpp"
#include "torchtally/detail/folder/metrics_file.hpp"
#include "torchtally/detail/folder/secrets.hpp"
#include "torchtally/detail/folder/train_output_file.hpp"
#include "torchtally/detail/support/clock.hpp"
#include "torchtally/detail/support/warnings.hpp"

namespace torchtally {

/// Edits a copy of a record before trackers get it; false keeps it from them.
using RecordFilter = std::function<bool(Record&)>;

namespace detail {

/// Takes finished records, from any thread, to the history, metrics.jsonl and the trackers.
class Publisher {
 public:
  /// Records published before this are delivered too. The metrics file may be null; it gets every record whole.
  void open(RunInfo run, const std::shared_ptr<MetricsFile>& metrics_file,
            const std::vector<std::shared_ptr<Tracker>>& trackers, double lost_time) {
    const std::scoped_lock lock{mutex_};
    if (std::exchange(opened_, true)) return;
    const auto early = std::exchange(early_, {});
    if (!metrics_file && trackers.empty()) return;
    close_timeout_ = run.args.tracker_close_timeout;
    RunManifest manifest = identify(run);
    manifest.lost_time = lost_time;
    manifest.monitors = monitors_;
    run_id_ = manifest.id;

    std::set<const Tracker*> seen;
    std::map<std::string, unsigned long> count_by_name;
    for (const auto& tracker : trackers) {
      if (!seen.insert(tracker.get()).second) continue;
      const unsigned long earlier = count_by_name[tracker->name()]++;
      const std::string name = name_for_tracker(tracker->name(), earlier);
      manifest.trackers[name] = tracker->sync_options();
      run.id = id_for_tracker(manifest.id, earlier);
      if (!muted_ && !muted_by_environment()) channels_.push_back(std::make_unique<TrackerChannel>(tracker, name, run));
    }
    if (metrics_file) {
      metrics_file->set_manifest(std::move(manifest));
      progress_keeper_ = metrics_file;
      metrics_file_ = std::make_unique<TrackerChannel>(metrics_file, metrics_file->name(), run);
      sync_metrics_file_ = [folder = run.args.output_dir, warn = run.warn] { MetricsFile::sync(folder, warn); };
    }
    for (const auto& record : early) deliver(record);
  }

  /// A record of an earlier attempt, which the files and the trackers have already.
  void restore(Record record) {
    LogsAccess::shrink(record.logs);
    const std::scoped_lock lock{mutex_};
    history_.add(std::make_shared<const Record>(std::move(record)));
  }

  /// Empty before open(), and where nothing is written or tracked.
  [[nodiscard]] std::string run_id() const {
    const std::scoped_lock lock{mutex_};
    return run_id_;
  }

  void publish(Record record) {
    LogsAccess::shrink(record.logs);
    const auto shared = std::make_shared<const Record>(std::move(record));
    const std::scoped_lock lock{mutex_};
    if (closed_) return;
    history_.add(shared);
    if (!opened_) early_.push_back(shared);
    deliver(shared);
  }

  /// These three are for the training thread, and keep run_progress.json up to date.
  void note_save(std::int64_t step) const {
    if (progress_keeper_) progress_keeper_->note_save(step);
  }
  [[nodiscard]] bool wants_figures(double runtime) const { return progress_keeper_ && runtime >= figures_due_; }
  void note_figures(const TrainOutput& figures, std::optional<std::int64_t> max_steps) {
    constexpr double longest_interval = 5;
    figures_due_ = figures.train_runtime + std::min(figures.train_runtime / 10, longest_interval);
    progress_keeper_->note_figures(to_json_without_history(figures), max_steps);
  }

  std::vector<TrackerReport> close(RunStatus status) {
    std::unique_lock lock{mutex_};
    closed_ = true;
    filters_.clear();
    auto channels = std::exchange(channels_, {});
    if (metrics_file_) channels.insert(channels.begin(), std::move(metrics_file_));
    lock.unlock();
    return TrackerChannel::close(channels, status, close_timeout_);
  }

  /// See Run::records_barrier().
  [[nodiscard]] std::function<void()> barrier() const {
    const std::scoped_lock lock{mutex_};
    std::vector<std::function<void()>> waits;
    if (metrics_file_) waits.insert(waits.end(), {metrics_file_->barrier(), sync_metrics_file_});
    for (const auto& channel : channels_) waits.push_back(channel->barrier());
    return [waits = std::move(waits)] {
      for (const auto& wait : waits) wait();
    };
  }

  void add_filter(RecordFilter filter, const nlohmann::json& monitor) {
    const std::scoped_lock lock{mutex_};
    if (!monitor.is_null()) monitors_.push_back(monitor);
    filters_.push_back(std::move(filter));
  }

  /// Takes effect in open().
  void mute() {
    const std::scoped_lock lock{mutex_};
    muted_ = true;
  }

  [[nodiscard]] bool closed() const { return closed_; }

  [[nodiscard]] std::vector<Record> history() const {
    const std::scoped_lock lock{mutex_};
    std::vector<Record> records;
    for (const auto& record : history_.all()) records.push_back(*record);
    return records;
  }

  [[nodiscard]] std::int64_t history_bytes() const {
    const std::scoped_lock lock{mutex_};
    return history_.bytes();
  }

 private:
  /// Completes the run's description. A resumed run keeps the identity that its folder holds, or else run.id.
  static RunManifest identify(RunInfo& run) {
    run.start_time = from_unix_milliseconds(unix_milliseconds(run.start_time));
    run.parameters = run.args;
    secrets::make_shareable(run.metadata);
    RunManifest manifest{.id = run.id.empty() ? random_id() : run.id,
                         .creation_time = unix_milliseconds(run.start_time)};
    if (!run.args.output_dir.empty()) {
      run.args.output_dir = std::filesystem::absolute(run.args.output_dir);  // The program may change folder.
      try {
        if (run.resumed_step) manifest = read_manifest(run.args.output_dir).value_or(manifest);
      } catch (const std::exception& error) {
        run.warn(fmt::format("{}; trackers take this for a new run", error.what()));
      }
    }
    manifest.status.reset();
    manifest.parameters = run.parameters;
    manifest.metadata = run.metadata;
    run.creation_time = from_unix_milliseconds(manifest.creation_time);
    return manifest;
  }

  static bool muted_by_environment() {
    const char* set = std::getenv("TORCHTALLY_MUTE_TRACKERS");
    const std::string_view value = set != nullptr ? set : "";
    for (const std::string_view off : {"", "0", "false", "False", "FALSE", "no", "No", "NO", "off", "Off", "OFF"}) {
      if (value == off) return false;
    }
    return true;
  }

  void deliver(std::shared_ptr<const Record> record) {
    if (metrics_file_) metrics_file_->send(record);
    if (channels_.empty()) return;
    if (!filters_.empty()) {
      auto copy = std::make_shared<Record>(*record);
      for (const RecordFilter& filter : filters_) {
        if (!filter(*copy)) return;
      }
      record = std::move(copy);
    }
    for (const auto& channel : channels_) channel->send(record);
  }

  mutable std::mutex mutex_;
  History history_;
  std::vector<std::shared_ptr<const Record>> early_;
  std::string run_id_;
  std::unique_ptr<TrackerChannel> metrics_file_;
  std::function<void()> sync_metrics_file_;
  std::shared_ptr<MetricsFile> progress_keeper_;
  double figures_due_ = 0;
  std::vector<std::unique_ptr<TrackerChannel>> channels_;
  std::vector<RecordFilter> filters_;
  std::vector<nlohmann::json> monitors_;
  double close_timeout_ = 0;
  bool opened_ = false;
  bool muted_ = false;
  std::atomic<bool> closed_ = false;
};

}  // namespace detail
}  // namespace torchtally
