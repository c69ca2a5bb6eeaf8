#pragma once

#include <fmt/format.h>

#include <cstdio>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>

#include "torchtally/core/environment.hpp"
#include "torchtally/core/json.hpp"
#include "torchtally/core/output_folder.hpp"
#include "torchtally/core/record.hpp"
#include "torchtally/core/tracker.hpp"

namespace torchtally {

namespace detail {
void print_line(const std::string& message);
}  // namespace detail

/// The options of sync_run().
struct SyncOptions {
  /// The final status for a run that recorded none. If unset, such a run is left open, as it may still be going on.
  std::optional<RunStatus> status{};
  /// Which of the run's trackers to stand in for, if the run had several of the same name. It counts from 1.
  unsigned long number = 1;
  /// The seconds to keep trying each call while the tracker throws TrackerUnavailable.
  double patience = 30;
  /// May edit each record before the tracker gets it. A record for which it returns false is not sent.
  std::function<bool(Record&)> filter{};
  /// Gets each warning. By default, warnings are printed to stderr.
  std::function<void(const std::string&)> warn = detail::print_line;
};

/// Sends the run in an output folder to a tracker, on the calling thread, and returns what the tracker got.
///
///     tt::CsvTracker table;
///     tt::sync_run("out", table);
///
/// The tracker sees the identity and the timestamps that the live run had, so the library's trackers store nothing
/// twice. A run that was resumed is sent as it happened, with a begin() and an end() for each attempt. A last line of
/// metrics.jsonl that was cut off is left out, with a warning. A folder that has no run_manifest.json is given one.
///
/// Throws an InputError, before anything is sent, if the folder has no metrics.jsonl or is damaged. An exception from
/// the tracker is passed on. A TrackerUnavailable is passed on only once `options.patience` has run out.
TrackerReport sync_run(const std::filesystem::path& folder, Tracker& tracker, const SyncOptions& options = {});

}  // namespace torchtally

#ifndef TORCHTALLY_COMPILED
#include "torchtally/trackers/sync.ipp"
#endif
