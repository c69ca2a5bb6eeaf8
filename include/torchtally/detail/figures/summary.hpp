#pragma once

#include <cstddef>
#include <optional>
#include <string>

#include "torchtally/core/train_output.hpp"
#include "torchtally/detail/figures/counts.hpp"
#include "torchtally/detail/figures/tally.hpp"
#include "torchtally/detail/media/media.hpp"
#include "torchtally/detail/time/phases.hpp"

namespace torchtally::detail {

/// Adds each of `figures` whose key `logs` lacks: what a user wrote wins.
inline void add_missing(Logs& logs, const Logs& figures) {
  for (const auto& [key, value] : figures) {
    if (!logs.contains(key)) logs[key] = value;
  }
  copy_media(figures, logs, [&](const std::string& key) { return !has_media(logs, key); });
}

inline void add_all(Logs& logs, const Logs& more) {
  for (const auto& [key, value] : more) logs[key] = value;
  copy_media(more, logs);
}

inline void write_step_faults(Logs& logs, const Tally& run) {
  logs["nonfinite_steps"] = run.nonfinite_steps;
  logs["empty_steps"] = run.empty_steps;
}

/// A train record's logs before its hooks: the loss, what was written during the window, then the library's figures.
inline Logs window_logs(const StepTallies& tallies, const Logs& written, std::optional<double> epoch, double seconds,
                        int devices) {
  Logs logs;
  logs["loss"] = tallies.window.mean_loss();
  add_all(logs, written);
  Logs figures;
  figures["epoch"] = epoch;
  figures["num_input_tokens_seen"] = tallies.run.counts.tokens;
  tallies.window.write_throughput(figures, seconds, devices);
  write_step_faults(figures, tallies.run);
  add_missing(logs, figures);
  return logs;
}

/// The figures that follow from a run's totals and times, as fields and as the summary's logs.
inline TrainOutput summarize(const Tally& run, const TimeLedger& time, const SecondsByName& step_parts,
                             std::optional<double> epoch, std::optional<double> lost_time, int devices) {
  const double runtime = time.total();
  const auto steps_per_second = per_second(std::optional{run.steps}, runtime);
  TrainOutput output{.global_step = run.steps,
                     .train_runtime = runtime,
                     .train_steps_per_second = steps_per_second.value_or(0),
                     .training_loss = run.mean_loss(),
                     .train_samples_per_second = per_second(run.counts.samples, runtime),
                     .input_tokens_per_second = per_second(run.counts.tokens, runtime),
                     .num_input_tokens_seen = run.counts.tokens,
                     .time = time,
                     .step_parts = step_parts};
  Logs& logs = output.metrics;
  logs["training_loss"] = output.training_loss;
  logs["epoch"] = epoch;
  logs["train_runtime"] = runtime;
  logs["train_steps_per_second"] = steps_per_second;
  logs["train_samples_per_second"] = output.train_samples_per_second;
  logs["input_tokens_per_second"] = output.input_tokens_per_second;
  logs["num_input_tokens_seen"] = run.counts.tokens;
  logs["tokens_with_padding"] = run.counts.tokens_with_padding;
  logs["loss_tokens"] = run.counts.loss_tokens;
  run.write_throughput(logs, time.working(), devices);
  write_step_faults(logs, run);
  logs["first_nonfinite_step"] = run.first_nonfinite_step;
  for (std::size_t phase = 0; phase < phase_names.size(); ++phase) {
    logs["time." + std::string{phase_names.at(phase)}] = time.*phase_members.at(phase);
  }
  for (const auto& [work, seconds] : time.named) logs["time." + work] = seconds;
  for (const auto& [part, seconds] : step_parts) logs["step_time." + part] = seconds;
  logs["lost_time"] = lost_time;
  // The time of a step that never ended did no good.
  const auto useful = run.steps > 0 ? std::optional{time.step + time.named_total()} : std::nullopt;
  logs["goodput"] = per_second(useful, runtime + lost_time.value_or(0));
  return output;
}

}  // namespace torchtally::detail
