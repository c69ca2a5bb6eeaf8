#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "torchtally/core/finding.hpp"
#include "torchtally/core/json.hpp"
#include "torchtally/core/ledger.hpp"
#include "torchtally/core/record.hpp"
#include "torchtally/core/tracker.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/support/file.hpp"
#include "torchtally/detail/support/json.hpp"
#include "torchtally/detail/time/phases.hpp"

namespace torchtally {

/// What a run did. A figure that could not be measured is absent. Times are in seconds.
struct TrainOutput {
  std::int64_t global_step = 0;
  /// Wall time from begin() to end().
  double train_runtime = 0;
  double train_steps_per_second = 0;
  /// The mean over the run's steps.
  std::optional<double> training_loss{};
  std::optional<double> train_samples_per_second{};
  /// Real tokens over train_runtime.
  std::optional<double> input_tokens_per_second{};
  std::optional<std::int64_t> num_input_tokens_seen{};
  std::optional<double> model_load_time{};
  /// "completed", "max_steps", "exception: ...", or what asked to stop. Empty while the run goes on.
  std::string stop_reason{};
  /// Sums to train_runtime.
  TimeLedger time{};
  /// The summary record's logs.
  Logs metrics{};
  /// In order: the newest 100,000 records of each kind.
  std::vector<Record> log_history{};
  /// The parts of time.step, where the loop books them.
  SecondsByName step_parts{};
  std::vector<TrackerReport> trackers{};
  std::vector<std::string> warnings{};
  /// Absent while the run goes on. A killed run stopped early, to be resumed.
  std::optional<RunStatus> status{};
  /// The parts of time.callbacks, by each callback's name.
  SecondsByName callback_times{};
  /// What the run's numbers show to be wrong with it, the largest gain first. Empty for a healthy run.
  std::vector<Finding> findings{};
  /// How many were saved.
  std::int64_t checkpoints = 0;
};

inline void to_json(nlohmann::json& json, const TimeLedger& ledger) {
  json = nlohmann::json::object();
  for (std::size_t phase = 0; phase < phase_names.size(); ++phase) {
    json[std::string{phase_names.at(phase)}] = ledger.*detail::phase_members.at(phase);
  }
  for (const auto& [work, seconds] : ledger.named) json[work] = seconds;
}

namespace detail {

inline nlohmann::json to_json_without_history(const TrainOutput& output) {
  nlohmann::json json{{"global_step", output.global_step},
                      {"train_runtime", output.train_runtime},
                      {"train_steps_per_second", output.train_steps_per_second},
                      {"stop_reason", output.stop_reason},
                      {"time", output.time},
                      {"metrics", output.metrics},
                      {"step_parts", output.step_parts},
                      {"callback_times", output.callback_times},
                      {"findings", output.findings},
                      {"checkpoints", output.checkpoints},
                      {"trackers", output.trackers},
                      {"warnings", output.warnings}};
  const auto add = [&](const char* name, const std::optional<double>& figure) {
    if (figure) json[name] = number_to_json(*figure);
  };
  add("training_loss", output.training_loss);
  add("train_samples_per_second", output.train_samples_per_second);
  add("input_tokens_per_second", output.input_tokens_per_second);
  add("model_load_time", output.model_load_time);
  if (output.status) json["status"] = to_string(*output.status);
  if (output.num_input_tokens_seen) json["num_input_tokens_seen"] = *output.num_input_tokens_seen;
  return json;
}

inline std::string to_display(const Value& value) {
  if (const auto text = value.text()) return printable(*text);
  if (const auto whole = value.integer()) return std::to_string(*whole);
  const auto number = value.number();
  return number ? fmt::format("{:.6g}", *number) : "absent";
}

/// One aligned line a figure.
inline std::string to_display(const Logs& logs) {
  std::size_t width = 0;
  for (const auto& entry : logs) width = std::max(width, entry.key.size());
  std::string text;
  for (const auto& [key, value] : logs) {
    text += fmt::format("{}{:<{}}  {}", text.empty() ? "" : "\n", printable(key), width, to_display(value));
  }
  return text;
}

template <class T>
struct DisplayFormatter : fmt::formatter<std::string_view> {
  template <class FormatContext>
  auto format(const T& value, FormatContext& context) const {
    return fmt::formatter<std::string_view>::format(to_display(value), context);
  }
};

}  // namespace detail

/// Absent figures are left out; non-finite ones are the strings "NaN", "Infinity" and "-Infinity".
inline void to_json(nlohmann::json& json, const TrainOutput& output) {
  json = detail::to_json_without_history(output);
  json["log_history"] = output.log_history;
}

}  // namespace torchtally

template <>
struct fmt::formatter<torchtally::Value> : torchtally::detail::DisplayFormatter<torchtally::Value> {};
template <>
struct fmt::formatter<torchtally::Logs> : torchtally::detail::DisplayFormatter<torchtally::Logs> {};
