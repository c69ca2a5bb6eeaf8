#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <thread>
#include <utility>

#include "torchtally/detail/delivery/partly_refused.hpp"
#include "torchtally/detail/delivery/record_queue.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/folder/manifest.hpp"
#include "torchtally/detail/folder/metrics_reader.hpp"
#include "torchtally/detail/folder/names.hpp"
#include "torchtally/detail/support/clock.hpp"

namespace torchtally {

struct SyncOptions {
  /// The final status for a run that recorded none. Unset: such a run is left open, as it may still be going on.
  std::optional<RunStatus> status{};
  /// Which of the run's trackers of this name it stands for, counted from 1.
  unsigned long number = 1;
  /// Seconds to keep trying while the destination is unavailable.
  double patience = 30;
  /// Edits a record before the tracker gets it; false keeps it back.
  std::function<bool(Record&)> filter{};
  std::function<void(const std::string&)> warn = [](const std::string& message) {
    fmt::print(stderr, "{}\n", message);
  };
};

namespace detail {

/// Checks the whole of metrics.jsonl, and returns the folder's manifest. A folder that has none is given one.
inline RunManifest manifest_for_sync(const std::filesystem::path& folder, const SyncOptions& options) {
  const std::filesystem::path metrics = folder / metrics_file_name;
  if (std::error_code ignored; !std::filesystem::is_regular_file(metrics, ignored)) {
    fail("sync", "'{}' is not a run's output folder: it has no {}", printable(folder.string()), metrics_file_name);
  }
  std::optional<RunManifest> manifest = read_manifest(folder);
  double runtime = 0;
  bool has_summary = false;
  const bool is_torn = for_each_record("sync", metrics, [&](const Record& record, std::int64_t /*line*/) {
    runtime = std::max(runtime, record.time);
    has_summary = has_summary || record.kind == RecordKind::summary;
  });
  if (is_torn)
    options.warn(fmt::format("[sync] {}: the last line is cut off, and is left out", printable(metrics.string())));
  if (manifest) return *manifest;

  const std::chrono::duration<double> age =
      std::filesystem::file_time_type::clock::now() - std::filesystem::last_write_time(metrics);
  const auto now = static_cast<double>(unix_milliseconds(std::chrono::system_clock::now()));
  const auto start = static_cast<std::int64_t>(std::clamp(now - ((age.count() + runtime) * 1000), 0.0, now));
  manifest = {.id = random_id(),
              .creation_time = start,
              .status = has_summary ? std::optional{RunStatus::finished} : std::nullopt,
              .attempts = {{.start_time = start}}};
  write_manifest(folder, *manifest);
  return *manifest;
}

/// Feeds a tracker on the calling thread. Nothing is dropped: what cannot be delivered is thrown.
class Replay {
 public:
  Replay(Tracker& tracker, const SyncOptions& options)
      : tracker_(&tracker), options_(&options), report_{.name = tracker.name()} {}

  void begin(const RunInfo& run) {
    patiently([&] { tracker_->begin(run); });
  }

  void write(const Record& record) {
    const std::size_t size = std::max<std::size_t>(record.logs.size(), 1);
    if (values_ + size > tracker_->delivery().batch_values) flush();
    patiently([&] { tracker_->write(record); });
    values_ += size;
    ++report_.delivered;
  }

  void end(std::optional<RunStatus> status) {
    flush();
    if (status) patiently([&] { tracker_->end(*status); });
    report_.ended = status.has_value();
  }

  [[nodiscard]] const TrackerReport& report() const { return report_; }

 private:
  void flush() {
    if (std::exchange(values_, 0) == 0) return;
    try {
      patiently([this] { tracker_->flush(); });
    } catch (const PartlyRefused& refusal) {
      options_->warn(refusal.what());
      report_.delivered -= static_cast<std::int64_t>(refusal.records());
      report_.undelivered += static_cast<std::int64_t>(refusal.records());
    }
  }

  template <class Call>
  void patiently(const Call& call) const {
    constexpr double longest_pause = 2;
    std::optional<SteadyTime> deadline;
    for (double pause = 0.1;; pause = std::min(2 * pause, longest_pause)) {
      try {
        call();
        return;
      } catch (const TrackerUnavailable& error) {
        const SteadyTime next = seconds_from_now(std::max(pause, error.retry_after()));
        const bool is_first = !deadline;
        if (is_first) deadline = seconds_from_now(options_->patience);
        if (next > *deadline) throw;
        if (is_first) options_->warn(fmt::format("{}; trying again for {} s", error.what(), options_->patience));
        std::this_thread::sleep_until(next);
      }
    }
  }

  Tracker* tracker_;
  const SyncOptions* options_;
  TrackerReport report_;
  std::size_t values_ = 0;
};

}  // namespace detail

/// Sends the run in an output folder to a tracker, with the identity and the timestamps that the live run had, so the
/// library's trackers store nothing twice. A run that was resumed is sent as it happened: with a begin() and an end()
/// for each part. Throws if the folder is damaged, before anything is sent, and if the tracker fails.
inline TrackerReport sync_run(const std::filesystem::path& folder, Tracker& tracker, const SyncOptions& options = {}) {
  if (options.number == 0) detail::fail("sync", "number counts from 1, got 0");
  const detail::RunManifest manifest = detail::manifest_for_sync(folder, options);
  const std::optional<RunStatus> status = manifest.status ? manifest.status : options.status;
  RunInfo run{.args = {.output_dir = std::filesystem::absolute(folder)},
              .metadata = manifest.metadata,
              .warn = options.warn,
              .id = detail::id_for_tracker(manifest.id, options.number - 1),
              .creation_time = detail::from_unix_milliseconds(manifest.creation_time),
              .parameters = manifest.parameters,
              .replay = true};
  if (const auto name = manifest.parameters.value("run_name", nlohmann::json{}); name.is_string()) {
    run.args.run_name = name.get<std::string>();
  }

  detail::Replay replay{tracker, options};
  auto attempt = manifest.attempts.begin();
  run.start_time = detail::from_unix_milliseconds(attempt->start_time);
  replay.begin(run);
  detail::for_each_record("sync", folder / detail::metrics_file_name, [&](Record record, std::int64_t line) {
    for (; attempt + 1 != manifest.attempts.end() && attempt[1].first_line <= line; ++attempt) {
      replay.end(status);
      run.start_time = detail::from_unix_milliseconds(attempt[1].start_time);
      run.resumed_step = attempt[1].resumed_step;
      replay.begin(run);
    }
    if (!options.filter || options.filter(record)) replay.write(record);
  });
  replay.end(status);
  return replay.report();
}

}  // namespace torchtally
