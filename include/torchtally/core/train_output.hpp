#pragma once

#include <fmt/format.h>

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "torchtally/core/arguments.hpp"
#include "torchtally/core/finding.hpp"
#include "torchtally/core/json.hpp"
#include "torchtally/core/ledger.hpp"
#include "torchtally/core/step_profile.hpp"
#include "torchtally/core/tracker.hpp"

namespace torchtally {

/// The train_runtime that a job is expected to have, in seconds.
struct PredictedRuntime {
  /// At the pace of the trial.
  double seconds = 0;
  /// At the pace of the trial's quicker and slower spells. A machine whose load changes later can still miss the range.
  double low = 0;
  double high = 0;
};

/// What a run did. A figure that could not be measured is absent. Times are in seconds. After a resume, the figures
/// cover the whole run, and with several ranks they cover the whole job.
struct TrainOutput {
  /// The optimizer updates done.
  std::int64_t global_step = 0;
  /// Wall time from begin() to end().
  double train_runtime = 0;
  /// Steps over train_runtime.
  double train_steps_per_second = 0;
  /// The mean of the steps' losses.
  std::optional<double> training_loss{};
  /// Samples over train_runtime.
  std::optional<double> train_samples_per_second{};
  /// Real tokens over train_runtime.
  std::optional<double> input_tokens_per_second{};
  /// Real tokens, without padding.
  std::optional<std::int64_t> num_input_tokens_seen{};
  /// What a ModelLoadTimer measured.
  std::optional<double> model_load_time{};
  /// "completed", "max_steps", "exception: ...", or the reason that a callback gave. Empty while the run goes on.
  std::string stop_reason{};
  /// Where the time went. It sums to train_runtime.
  TimeLedger time{};
  /// Every key of the summary, with those that callbacks added, such as "mfu". docs/metrics.md lists them.
  Logs metrics{};
  /// The newest records, in the order in which they were made: of each kind, at most 100,000 and at most 384 MiB. It is
  /// empty, with a warning, if there was no memory for it.
  std::vector<Record> log_history{};
  /// The parts of time.step that the loop booked.
  SecondsByName step_parts{};
  /// What metrics.jsonl and each tracker got. Empty while the run goes on.
  std::vector<TrackerReport> trackers{};
  /// Each distinct warning, in order.
  std::vector<std::string> warnings{};
  /// How the run ended. Absent while it goes on.
  std::optional<RunStatus> status{};
  /// The parts of time.callbacks, by the name of each callback that you added.
  SecondsByName callback_times{};
  /// What the run's numbers show to be wrong with it, the largest gain first. Empty for a healthy run.
  std::vector<Finding> findings{};
  /// The checkpoints that were saved.
  std::int64_t checkpoints = 0;
  /// What tt::Profile saw inside the steps. Absent without that callback, and while the run goes on.
  std::optional<StepProfile> profile{};
  /// The folders of the checkpoint that metric_for_best_model chose, and of the newest that the run saved or resumed
  /// from, as absolute paths. Each is absent unless it is there and complete, and while the run goes on.
  /// @{
  std::optional<std::filesystem::path> best_checkpoint{};
  std::optional<std::filesystem::path> last_checkpoint{};
  /// @}

  /// Takes this run as a trial, and predicts the time of the same program with the arguments `job`. Only the job's
  /// length and its schedule of evaluations and saves are read. Absent if the trial has too few steps for a steady
  /// rate. Throws an InputError if the job evaluates or saves and the trial did not, or counts epochs of unknown
  /// length.
  [[nodiscard]] std::optional<PredictedRuntime> predict_runtime(const TrainingArguments& job) const;
};

/// An object of seconds, by phase and by named work.
void to_json(nlohmann::json& json, const TimeLedger& ledger);
/// The content of train_output.json. Absent figures are left out.
void to_json(nlohmann::json& json, const TrainOutput& output);

namespace detail {

nlohmann::json to_json_without_history(const TrainOutput& output);
std::string to_display(const Value& value);
std::string to_display(const Logs& logs);
std::string to_display(const TrainOutput& output);

template <class T>
struct DisplayFormatter : fmt::formatter<std::string_view> {
  template <class FormatContext>
  auto format(const T& value, FormatContext& context) const {
    return fmt::formatter<std::string_view>::format(to_display(value), context);
  }
};

}  // namespace detail
}  // namespace torchtally

/// fmt prints a Value with six digits, and Logs with one aligned line a key.
template <>
struct fmt::formatter<torchtally::Value> : torchtally::detail::DisplayFormatter<torchtally::Value> {};
template <>
struct fmt::formatter<torchtally::Logs> : torchtally::detail::DisplayFormatter<torchtally::Logs> {};
/// fmt prints a TrainOutput in 80 columns: the main figures, the ledger, the gist of the profile, and the findings.
/// `metrics` has every key.
template <>
struct fmt::formatter<torchtally::TrainOutput> : torchtally::detail::DisplayFormatter<torchtally::TrainOutput> {};

#ifndef TORCHTALLY_COMPILED
#include "torchtally/core/train_output.ipp"
#endif
