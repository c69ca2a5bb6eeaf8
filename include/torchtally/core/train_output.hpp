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

/// The train_runtime that a long run is expected to have. If the machine's load changes, the run can miss the range.
struct PredictedRuntime {
  double seconds = 0;  ///< The seconds at the pace of the whole trial.
  double low = 0;      ///< The seconds at the pace of the trial's quicker spells.
  double high = 0;     ///< The seconds at the pace of the trial's slower spells.
};

/// What a run did. A figure that could not be measured is absent. Times are in seconds. After a resume, the figures
/// cover the whole run, and with several ranks they cover the whole job.
struct TrainOutput {
  std::int64_t global_step = 0;                         ///< The steps done.
  double train_runtime = 0;                             ///< Wall time from begin() to end().
  double train_steps_per_second = 0;                    ///< The steps, divided by train_runtime.
  std::optional<double> training_loss{};                ///< The mean of the steps' losses.
  std::optional<double> train_samples_per_second{};     ///< The samples, divided by train_runtime.
  std::optional<double> input_tokens_per_second{};      ///< The tokens, divided by train_runtime.
  std::optional<std::int64_t> num_input_tokens_seen{};  ///< The tokens of all steps, without padding.
  std::optional<double> model_load_time{};              ///< The seconds that a ModelLoadTimer measured.
  /// "completed", "max_steps", "exception: ...", or the reason that a callback gave. Empty while the run goes on.
  std::string stop_reason{};
  /// Where the time went. It sums to train_runtime.
  TimeLedger time{};
  /// Every key of the summary, with those that callbacks added, such as "mfu". docs/metrics.md lists them.
  Logs metrics{};
  /// The records, in the order in which they were made. Of each kind, the newest are kept: at most 100,000 records and
  /// at most 384 MiB. The history is empty, with a warning, if there was no memory for it.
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
  /// The folder of the checkpoint that metric_for_best_model chose, as an absolute path. Absent while the run goes on,
  /// and if that checkpoint is gone or incomplete.
  std::optional<std::filesystem::path> best_checkpoint{};
  /// The folder of the newest checkpoint that the run saved or resumed from, as an absolute path. Absent while the run
  /// goes on, and if that checkpoint is gone or incomplete.
  std::optional<std::filesystem::path> last_checkpoint{};

  /// Takes this run as a trial, and predicts the time of the same program with the arguments `job`. Of `job`, only the
  /// length and the times of evaluations and saves are read. Absent if the trial has too few steps for a steady rate.
  /// Throws an InputError if `job` evaluates or saves and the trial did not, or if it counts epochs of unknown length.
  [[nodiscard]] std::optional<PredictedRuntime> predict_runtime(const TrainingArguments& job) const;
};

/// Makes a JSON object of seconds, by phase and by named work.
void to_json(nlohmann::json& json, const TimeLedger& ledger);
/// Makes the content of train_output.json. Absent figures are left out.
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

/// Lets fmt print a Value. A number gets six digits.
template <>
struct fmt::formatter<torchtally::Value> : torchtally::detail::DisplayFormatter<torchtally::Value> {};
/// Lets fmt print Logs, with one aligned line for each key.
template <>
struct fmt::formatter<torchtally::Logs> : torchtally::detail::DisplayFormatter<torchtally::Logs> {};
/// Lets fmt print a TrainOutput in 80 columns: the main figures, the ledger, the gist of the profile, and the findings.
template <>
struct fmt::formatter<torchtally::TrainOutput> : torchtally::detail::DisplayFormatter<torchtally::TrainOutput> {};

#ifndef TORCHTALLY_COMPILED
#include "torchtally/core/train_output.ipp"
#endif
