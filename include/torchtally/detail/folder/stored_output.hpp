#pragma once

// The fields of a train_output.json, read back.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <limits>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include "torchtally/core/ledger.hpp"
#include "torchtally/core/logs.hpp"
#include "torchtally/core/step_profile.hpp"
#include "torchtally/core/tracker.hpp"
#include "torchtally/core/train_output.hpp"
#include "torchtally/detail/folder/metrics_line.hpp"
#include "torchtally/detail/folder/metrics_reader.hpp"
#include "torchtally/detail/folder/profile_json.hpp"
#include "torchtally/detail/support/json.hpp"
#include "torchtally/detail/support/stored_json.hpp"
#include "torchtally/detail/time/phases.hpp"

namespace torchtally::detail {

/// Ordered, so that the metrics keep the order of the file.
using StoredOutput = Stored<nlohmann::ordered_json>;

/// A number, or the text that stands for a number that is not finite.
inline std::optional<double> figure_at(const StoredOutput& field) {
  if (field.is_present() && field.json().is_string()) {
    if (const auto number = non_finite_named(field.as<std::string>())) return number;
  }
  return field.as<std::optional<double>>();
}

inline Value logged_value(const nlohmann::ordered_json& json) {
  if (json.is_number_float()) return Value{json.get<double>()};
  if (json.is_number_unsigned()) return Value{json.get<std::uint64_t>()};
  if (json.is_number()) return Value{json.get<std::int64_t>()};
  if (json.is_boolean()) return Value{json.get<bool>() ? 1 : 0};
  const std::string text = json.is_string() ? json.get<std::string>() : json.dump();
  const auto number = non_finite_named(text);
  return number ? Value{*number} : Value{text};
}

inline Logs logs_at(const StoredOutput& field) {
  Logs logs;
  for (const auto& [key, value] : field.members()) {
    if (is_logged_key(key) && value.is_present()) logs[key] = logged_value(value.json());
  }
  return logs;
}

inline SecondsByName seconds_at(const StoredOutput& field) {
  SecondsByName seconds;
  for (const auto& [name, time] : field.members()) seconds[name] = time.as<double>();
  return seconds;
}

inline std::optional<RunStatus> status_at(const StoredOutput& field) {
  const auto name = field.value_or<std::string>("");
  if (name.empty()) return std::nullopt;
  const auto* known = std::ranges::find(run_status_names, name);
  field.require(known != run_status_names.end(), "finished, failed or killed");
  return static_cast<RunStatus>(known - run_status_names.begin());
}

inline TimeLedger ledger_from(SecondsByName seconds) {
  TimeLedger ledger;
  for (std::size_t phase = 0; phase < phase_names.size(); ++phase) {
    if (const auto found = seconds.find(phase_names.at(phase)); found != seconds.end()) {
      ledger.*phase_members.at(phase) = found->second;
      seconds.erase(found);
    }
  }
  ledger.named = std::move(seconds);
  return ledger;
}

/// Reads each field of a profile that for_each_field() names. A field that is absent keeps its default.
struct ProfileReader {
  StoredOutput stored;

  void operator()(const char* key, std::string& text) const { text = stored[key].value_or<std::string>(""); }
  void operator()(const char* key, double& figure) const { figure = figure_at(stored[key]).value_or(0); }
  void operator()(const char* key, std::optional<double>& figure) const { figure = figure_at(stored[key]); }

  void operator()(const char* key, int& count) const {
    const auto whole = stored[key].value_or<std::int64_t>(0);
    stored[key].require(whole <= std::numeric_limits<int>::max(), "a whole number below 2^31");
    count = static_cast<int>(whole);
  }

  void operator()(const char* key, std::vector<std::string>& texts) const {
    for (const StoredOutput& text : stored[key].items()) texts.push_back(text.as<std::string>());
  }

  template <class Row>
  void operator()(const char* key, std::vector<Row>& rows) const {
    for (const StoredOutput& row : stored[key].items()) for_each_field(rows.emplace_back(), ProfileReader{row});
  }
};

/// With the `folder` that the file is in, the path follows a move of that folder, and is absent if nothing is there.
inline std::optional<std::filesystem::path> checkpoint_at(const StoredOutput& stored, const char* key,
                                                          const std::filesystem::path& folder) {
  std::filesystem::path then = stored[key].value_or<std::string>("");
  if (then.empty()) return std::nullopt;
  if (folder.empty()) return then;
  const std::filesystem::path inside = then.lexically_relative(stored["output_dir"].value_or<std::string>(""));
  const bool was_inside = !inside.empty() && *inside.begin() != "..";
  std::filesystem::path now = was_inside ? folder / inside : then;
  if (std::error_code ignored; !std::filesystem::exists(now, ignored)) return std::nullopt;
  return now;
}

/// A fault in a field is a DamagedField. A fault in a record of the history is an InputError that names `source`.
inline TrainOutput train_output_from(const StoredOutput& stored, const std::string& source,
                                     const std::filesystem::path& folder) {
  const auto text_at = [](const StoredOutput& field) { return field.value_or<std::string>(""); };
  const auto count_at = [](const StoredOutput& field) { return field.value_or<std::int64_t>(0); };
  stored.require(stored["global_step"].is_present() && stored["train_runtime"].is_present(),
                 "a TrainOutput, with global_step and train_runtime");
  TrainOutput output{.global_step = count_at(stored["global_step"]),
                     .train_runtime = figure_at(stored["train_runtime"]).value_or(0),
                     .train_steps_per_second = figure_at(stored["train_steps_per_second"]).value_or(0),
                     .training_loss = figure_at(stored["training_loss"]),
                     .train_samples_per_second = figure_at(stored["train_samples_per_second"]),
                     .input_tokens_per_second = figure_at(stored["input_tokens_per_second"]),
                     .num_input_tokens_seen = stored["num_input_tokens_seen"].as_total(),
                     .model_load_time = figure_at(stored["model_load_time"]),
                     .stop_reason = text_at(stored["stop_reason"]),
                     .time = ledger_from(seconds_at(stored["time"])),
                     .metrics = logs_at(stored["metrics"]),
                     .step_parts = seconds_at(stored["step_parts"]),
                     .callback_times = seconds_at(stored["callback_times"]),
                     .checkpoints = count_at(stored["checkpoints"]),
                     .best_checkpoint = checkpoint_at(stored, "best_checkpoint", folder),
                     .last_checkpoint = checkpoint_at(stored, "last_checkpoint", folder)};
  output.status = status_at(stored["status"]);
  for (const StoredOutput& warning : stored["warnings"].items()) output.warnings.push_back(warning.as<std::string>());
  for (const StoredOutput& tracker : stored["trackers"].items()) {
    output.trackers.push_back({text_at(tracker["name"]), count_at(tracker["delivered"]),
                               count_at(tracker["undelivered"]), tracker["ended"].value_or(false)});
  }
  for (const StoredOutput& finding : stored["findings"].items()) {
    output.findings.push_back({text_at(finding["kind"]), text_at(finding["title"]), text_at(finding["evidence"]),
                               figure_at(finding["gain_seconds"]), text_at(finding["advice"])});
  }
  if (stored["profile"].is_present()) for_each_field(output.profile.emplace(), ProfileReader{stored["profile"]});
  const std::string history = source + ": log_history";
  for (const StoredOutput& record : stored["log_history"].items()) {
    const std::int64_t number = std::ssize(output.log_history) + 1;
    output.log_history.push_back(parse_record("TrainOutput", history, record.json().dump(), number));
  }
  return output;
}

/// Cuts the history off a text that has one record a line, as write_train_output() leaves it, and gives those lines.
/// A tree of them all would be ten times the text's size. Any other text is left whole.
inline std::vector<std::string_view> cut_off_history(std::string_view& text) {
  constexpr std::string_view opening = ",\n  \"log_history\": [\n";
  const std::size_t start = text.find(opening);
  if (start == std::string_view::npos) return {};
  std::vector<std::string_view> lines;
  std::string_view rest = text.substr(start + opening.size());
  while (rest.starts_with("    {\"kind\":")) {
    std::string_view line = rest.substr(0, rest.find('\n'));
    rest.remove_prefix(std::min(line.size() + 1, rest.size()));
    if (line.ends_with(',')) line.remove_suffix(1);
    if (!line.ends_with('}')) return {};
    lines.push_back(line);
  }
  if (lines.empty() || rest != "  ]\n}\n") return {};
  text = text.substr(0, start);
  return lines;
}

}  // namespace torchtally::detail
