#pragma once

#include <algorithm>
#include <cstddef>

#include "torchtally/core/train_output.hpp"
#include "torchtally/detail/face/any_number.hpp"
#include "torchtally/detail/face/inline.hpp"
#include "torchtally/detail/figures/runtime_prediction.hpp"
#include "torchtally/detail/figures/summary_text.hpp"
#include "torchtally/detail/support/json.hpp"
#include "torchtally/detail/time/phases.hpp"

namespace torchtally {

TORCHTALLY_INLINE std::optional<PredictedRuntime> TrainOutput::predict_runtime(const TrainingArguments& job) const {
  validate(job);
  if (!(metrics.number("steady_steps_per_second") > 0 && metrics.number("steady_steps") > 0)) return std::nullopt;
  return detail::RuntimePrediction{*this, job}.result();
}

TORCHTALLY_INLINE void to_json(nlohmann::json& json, const TimeLedger& ledger) {
  json = nlohmann::json::object();
  for (std::size_t phase = 0; phase < phase_names.size(); ++phase) {
    json[std::string{phase_names.at(phase)}] = ledger.*detail::phase_members.at(phase);
  }
  for (const auto& [work, seconds] : ledger.named) json[work] = seconds;
}

namespace detail {

TORCHTALLY_INLINE nlohmann::json to_json_without_history(const TrainOutput& output) {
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
  if (output.profile) json["profile"] = *output.profile;
  if (output.best_checkpoint) json["best_checkpoint"] = output.best_checkpoint->string();
  if (output.last_checkpoint) json["last_checkpoint"] = output.last_checkpoint->string();
  return json;
}

TORCHTALLY_INLINE std::string to_display(const Value& value) {
  if (const auto text = value.text()) return printable(*text);
  if (const auto whole = value.integer()) return std::to_string(*whole);
  const auto number = value.number();
  return number ? fmt::format("{:.6g}", AnyNumber{*number}) : "absent";
}

/// One aligned line a figure.
TORCHTALLY_INLINE std::string to_display(const Logs& logs) {
  std::size_t width = 0;
  for (const auto& entry : logs) width = std::max(width, entry.key.size());
  std::string text;
  for (const auto& [key, value] : logs) {
    text += fmt::format("{}{:<{}}  {}", text.empty() ? "" : "\n", printable(key), width, to_display(value));
  }
  return text;
}

TORCHTALLY_INLINE std::string to_display(const TrainOutput& output) { return summary_text(output); }

}  // namespace detail

TORCHTALLY_INLINE void to_json(nlohmann::json& json, const TrainOutput& output) {
  json = detail::to_json_without_history(output);
  json["log_history"] = output.log_history;
}

}  // namespace torchtally
