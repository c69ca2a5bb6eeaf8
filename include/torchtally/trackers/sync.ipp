#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <system_error>

#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/face/inline.hpp"
#include "torchtally/detail/folder/manifest.hpp"
#include "torchtally/detail/folder/media_file.hpp"
#include "torchtally/detail/folder/metrics_reader.hpp"
#include "torchtally/detail/folder/names.hpp"
#include "torchtally/detail/support/clock.hpp"
#include "torchtally/detail/support/stderr_queue.hpp"
#include "torchtally/trackers/detail/replay.hpp"
#include "torchtally/trackers/sync.hpp"

namespace torchtally {
namespace detail {

TORCHTALLY_INLINE void print_line(const std::string& message) {
  StderrQueue::of_process().print(message + '\n');
  StderrQueue::of_process().finish();  // No run follows, whose end would wait for a slow reader.
}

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
  if (is_torn) {
    options.warn(fmt::format("[sync] {}: the last line is cut off, and is left out", printable(metrics.string())));
  }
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

}  // namespace detail

TORCHTALLY_INLINE TrackerReport sync_run(const std::filesystem::path& folder, Tracker& tracker,
                                         const SyncOptions& options) {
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

  std::optional<detail::MediaOfRecords> media;
  if (tracker.delivery().local) media.emplace(folder);
  detail::Replay replay{tracker, options.patience, options.warn};
  auto attempt = manifest.attempts.begin();
  run.start_time = detail::from_unix_milliseconds(attempt->start_time);
  replay.begin(run);
  detail::for_each_record("sync", folder / detail::metrics_file_name, [&](Record& record, std::int64_t line) {
    for (; attempt + 1 != manifest.attempts.end() && attempt[1].first_line <= line; ++attempt) {
      replay.end(status);
      run.start_time = detail::from_unix_milliseconds(attempt[1].start_time);
      run.resumed_step = attempt[1].resumed_step;
      replay.begin(run);
    }
    if (media) media->add_to(record);
    if (!options.filter || options.filter(record)) replay.write(record);
  });
  replay.end(status);
  if (media && !media->damage().empty()) options.warn("[sync] " + media->damage());
  return replay.report();
}

}  // namespace torchtally
