#pragma once

// The TrainOutput of a run that has not written one, from what it did write.

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "torchtally/core/train_output.hpp"
#include "torchtally/detail/folder/stored_output.hpp"
#include "torchtally/report/detail/stored_records.hpp"

namespace torchtally::detail {

inline SecondsByName figures_under(std::string_view prefix, const Logs& logs) {
  SecondsByName found;
  for (const auto& [key, value] : logs) {
    if (key.starts_with(prefix) && value.number()) found[key.substr(prefix.size())] = *value.number();
  }
  return found;
}

inline void read_fields_from_metrics(TrainOutput& output) {
  const Logs& logs = output.metrics;
  output.train_steps_per_second = logs.number("train_steps_per_second").value_or(0);
  output.training_loss = logs.number("training_loss");
  output.train_samples_per_second = logs.number("train_samples_per_second");
  output.input_tokens_per_second = logs.number("input_tokens_per_second");
  output.model_load_time = logs.number("model_load_time");
  if (const Value* tokens = logs.find("num_input_tokens_seen")) output.num_input_tokens_seen = tokens->integer();
}

inline TrainOutput output_from_summary(const Record& summary) {
  TrainOutput output{.global_step = summary.step,
                     .train_runtime = summary.time,
                     .time = ledger_from(figures_under("time.", summary.logs)),
                     .metrics = summary.logs,
                     .step_parts = figures_under("step_time.", summary.logs)};
  read_fields_from_metrics(output);
  return output;
}

/// Moves the totals on to the last record. The ledger stays as it was, as records do not hold it.
inline void catch_up(TrainOutput& output, const StoredRecords& records) {
  if (records.newest.empty()) return;
  Logs& logs = output.metrics;
  const Record* last_train = nullptr;
  for (const Record& record : records.newest) {
    output.global_step = std::max(output.global_step, record.step);
    output.train_runtime = std::max(output.train_runtime, record.time);
    if (record.kind == RecordKind::train) last_train = &record;
  }
  logs["train_runtime"] = output.train_runtime;
  if (last_train != nullptr) {
    logs["training_loss"] = records.training_loss;
    logs["epoch"] = last_train->logs.number("epoch");
    for (const char* key : {"num_input_tokens_seen", "nonfinite_steps", "empty_steps"}) {
      const auto count = last_train->logs.number(key);
      if (count >= 0 && count <= 0x1p61) logs[key] = static_cast<std::int64_t>(*count);
    }
    if (last_train->time > 0) {
      logs["train_steps_per_second"] = static_cast<double>(last_train->step) / last_train->time;
      const auto tokens = last_train->logs.number("num_input_tokens_seen");
      if (tokens) logs["input_tokens_per_second"] = *tokens / last_train->time;
    }
  }
  read_fields_from_metrics(output);
}

/// What callbacks would have added to the summary, where the run did not get as far as their hooks.
inline void add_callback_figures(Logs& logs, const Curves& curves) {
  const auto add = [&](const std::string& key, double value) {
    if (!logs.contains(key)) logs[key] = value;
  };
  for (const char* key : {"train_mfu", "train_step_mfu"}) {
    if (const Curve* curve = curves.find(RecordKind::train, key)) add(key, curve->last);
  }
  for (const Curve& curve : curves.all()) {
    const CurvePoint whole = curve.whole();
    if (whole.finite == 0) continue;
    if (curve.key == "cpu_memory_peak_gib" || curve.key == "gpu_memory_peak_gib") add(curve.key, whole.max);
    if (curve.kind == RecordKind::system && !curve.key.ends_with("_energy_joules")) {
      add(curve.key + "_mean", whole.mean);
      add(curve.key + "_peak", whole.max);
    }
  }
}

}  // namespace torchtally::detail
