#pragma once

// Steady rates for a run whose summary has none: one of torchtally 0.1.0, or one that was resumed just before its end.

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string_view>

#include "torchtally/detail/figures/steady_figures.hpp"
#include "torchtally/detail/folder/metrics_reader.hpp"
#include "torchtally/detail/folder/names.hpp"
#include "torchtally/detail/time/phases.hpp"
#include "torchtally/report/detail/stored_run.hpp"

namespace torchtally::detail {

/// Absent where the run did not count samples.
inline std::optional<double> samples_a_step(const TrainOutput& output) {
  if (!output.train_samples_per_second || !(output.train_steps_per_second > 0)) return std::nullopt;
  return *output.train_samples_per_second / output.train_steps_per_second;
}

/// Turns the steps between each two train records into a stretch.
class RecordedStretches {
 public:
  explicit RecordedStretches(const StoredRun& run) : run_(&run) {}

  void add(const Record& record) {
    if (record.kind == RecordKind::eval) evaluating_ += record.logs.number("eval_runtime").value_or(0);
    if (record.kind != RecordKind::train || record.step <= last_step_) return;
    const Stretch stretch = stretch_up_to(record);
    if (last_step_ == 0) {
      add_first(stretch);
    } else if (stretch.seconds > 0 && !follows_a_restart(record.step)) {
      figures_.add(stretch);
    }
    last_step_ = record.step;
    last_time_ = record.time;
    last_tokens_ += stretch.tokens;
    evaluating_ = 0;
  }

  [[nodiscard]] const SteadyFigures& figures() const { return figures_; }

 private:
  [[nodiscard]] Stretch stretch_up_to(const Record& record) const {
    const auto steps = static_cast<double>(record.step - last_step_);
    Stretch stretch{.steps = steps,
                    .wall = record.time - last_time_,
                    .tokens = record.logs.number("num_input_tokens_seen").value_or(last_tokens_) - last_tokens_,
                    .samples = steps * samples_a_step(run_->output).value_or(0)};
    // A record does not hold its working time, but its rates are over that time.
    if (const auto rate = record.logs.number("tokens_per_second"); rate > 0 && stretch.tokens > 0) {
      stretch.seconds = stretch.tokens / *rate;
    } else if (const auto other = record.logs.number("samples_per_second"); other > 0 && stretch.samples > 0) {
      stretch.seconds = stretch.samples / *other;
    } else {
      const double measuring = last_step_ == 0 ? seconds_measuring_the_peak(run_->output.callback_times) : 0;
      stretch.seconds = stretch.wall - evaluating_ - saving_before(record.step) - measuring;
    }
    if (const auto rate = record.logs.number("samples_per_second")) stretch.samples = *rate * stretch.seconds;
    return stretch;
  }

  /// The first step is set apart, or else a run with one record would be all warm-up.
  void add_first(const Stretch& window) {
    const auto first_step = run_->output.metrics.number("first_step_time");
    const bool was_resumed = run_->manifest && run_->manifest->attempts.size() > 1;
    if (window.steps == 1 || !first_step || *first_step >= window.seconds || was_resumed) {
      figures_.add(window);
      return;
    }
    const double rest = (window.steps - 1) / window.steps;
    const double seconds = window.seconds - *first_step;
    figures_.add({.steps = 1, .seconds = *first_step});
    figures_.add({.steps = window.steps - 1,
                  .seconds = seconds,
                  .wall = seconds,
                  .tokens = window.tokens * rest,
                  .samples = window.samples * rest});
  }

  /// A step's save comes after its record.
  [[nodiscard]] double saving_before(std::int64_t step) const {
    if (run_->output.checkpoints <= 0) return 0;
    const auto& saves = run_->progress.saves;
    const auto count = std::ranges::lower_bound(saves, step) - std::ranges::lower_bound(saves, last_step_);
    return static_cast<double>(count) * run_->output.time.checkpoint / static_cast<double>(run_->output.checkpoints);
  }

  [[nodiscard]] bool follows_a_restart(std::int64_t step) const {
    return run_->manifest && std::ranges::any_of(run_->manifest->attempts, [&](const RunManifest::Attempt& attempt) {
             return attempt.resumed_step >= last_step_ && attempt.resumed_step < step;
           });
  }

  const StoredRun* run_;
  SteadyFigures figures_;
  std::int64_t last_step_ = 0;
  double last_time_ = 0;
  double last_tokens_ = 0;
  double evaluating_ = 0;
};

/// As read_stored_run(), without the history. Its metrics also have the figures of the last evaluation, and steady
/// rates wherever the records allow.
inline StoredRun read_run_to_compare(const std::filesystem::path& path) {
  StoredRun run = read_stored_run(path);
  run.output.log_history = {};
  for (const Curve& curve : run.curves.all()) {
    if (curve.kind == RecordKind::eval && !run.output.metrics.contains(curve.key))
      run.output.metrics[curve.key] = curve.last;
  }
  if (run.output.metrics.contains("steady_steps_per_second")) return run;
  RecordedStretches stretches{run};
  try {
    for_each_metrics_line("torchtally", run_folder_at(path) / metrics_file_name,
                          [&](std::string_view line, std::int64_t /*number*/) {
                            if (const auto found = record_in(line)) stretches.add(*found);
                          });
  } catch (const InputError&) {  // NOLINT(bugprone-empty-catch): the run's notes tell of any damage.
  }
  stretches.figures().write_rates(run.output.metrics);
  return run;
}

}  // namespace torchtally::detail
