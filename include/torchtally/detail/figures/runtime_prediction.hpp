#pragma once

// The time of a whole job: what its trial took, and what the job has still to do at the trial's pace.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <optional>

#include "torchtally/core/arguments.hpp"
#include "torchtally/core/train_output.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/figures/steady_figures.hpp"
#include "torchtally/detail/support/arguments.hpp"
#include "torchtally/detail/time/phases.hpp"

namespace torchtally::detail {

class RuntimePrediction {
 public:
  /// The trial must have steady figures.
  RuntimePrediction(const TrainOutput& trial, const TrainingArguments& job) : trial_(&trial), job_(&job) {}

  [[nodiscard]] PredictedRuntime result() const {
    const double steps_left = steps_of_job() - static_cast<double>(trial_->global_step);
    const double computing = (steps_left * seconds_a_step()) + evaluating_left();
    const double saving = saving_left(trial_->train_runtime + computing);
    const double seconds = trial_->train_runtime + computing + saving;
    // A disk's speed varies far more than a trial's few saves can show.
    return {.seconds = seconds,
            .low = seconds - (std::abs(computing) * (1 - (1 / swing()))) - (std::abs(saving) / 2),
            .high = seconds + (std::abs(computing) * (swing() - 1)) + std::abs(saving)};
  }

 private:
  [[nodiscard]] double figure(const char* key) const { return trial_->metrics.number(key).value_or(0); }

  [[nodiscard]] double steps_an_epoch() const {
    if (job_->steps_per_epoch) return static_cast<double>(*job_->steps_per_epoch);
    if (!(figure("epoch") > 0)) {
      fail("TrainOutput", "the job counts epochs, and the trial does not show how long one is; set steps_per_epoch");
    }
    return std::max(1.0, std::round(static_cast<double>(trial_->global_step) / figure("epoch")));
  }

  [[nodiscard]] double steps_of_job() const {
    if (job_->max_steps) return static_cast<double>(*job_->max_steps);
    return std::ceil((job_->num_train_epochs * steps_an_epoch()) - 1e-9);
  }

  /// The last step is evaluated and saved too.
  [[nodiscard]] double times_due(IntervalStrategy strategy, std::int64_t interval) const {
    if (strategy == IntervalStrategy::no) return 0;
    return std::ceil(steps_of_job() /
                     (strategy == IntervalStrategy::epoch ? steps_an_epoch() : static_cast<double>(interval)));
  }

  [[nodiscard]] double seconds_a_step() const {
    const double working = 1 / figure("steady_steps_per_second");
    const double hooks = trial_->time.callbacks - seconds_measuring_the_peak(trial_->callback_times);
    // Each is too much for the hooks of a step: the first holds their setting up, and the second evaluations and saves.
    const double with_setting_up = hooks / static_cast<double>(trial_->global_step);
    const double with_pauses = (figure("steady_runtime") / figure("steady_steps")) - working;
    return working + std::max(0.0, std::min(with_setting_up, with_pauses));
  }

  [[nodiscard]] double evaluating_left() const {
    const double planned = times_due(evaluation_strategy(*job_), job_->eval_steps.value_or(job_->logging_steps)) +
                           (job_->eval_on_start ? 1 : 0);
    const auto done = std::ranges::count(trial_->log_history, RecordKind::eval, &Record::kind);
    if (planned > 0 && done == 0) {
      fail("TrainOutput",
           "the job evaluates, and the trial's log_history has no evaluation; give the trial eval_steps");
    }
    return seconds_left(planned, done, trial_->time.evaluate);
  }

  [[nodiscard]] double saving_left(double runtime) const {
    double planned = times_due(save_strategy(*job_), save_steps(*job_));
    if (job_->save_seconds) planned = std::max(planned, std::ceil(runtime / *job_->save_seconds));
    if (planned > 0 && trial_->checkpoints == 0) {
      fail("TrainOutput", "the job saves checkpoints, and the trial saved none; give the trial save_steps");
    }
    return seconds_left(planned, trial_->checkpoints, trial_->time.checkpoint);
  }

  static double seconds_left(double planned, std::int64_t done, double seconds_so_far) {
    return done > 0 ? seconds_so_far * ((planned / static_cast<double>(done)) - 1) : 0;
  }

  /// The factor by which the job's pace may differ. A spell of the trial may last, and other work may come or go.
  [[nodiscard]] double swing() const {
    const double steps = figure("steady_steps");
    const double of_a_part = figure("steady_rate_margin") * std::sqrt(std::min<double>(steps, parts_for_noise));
    // Where batches are uneven, the trial's may have been larger or smaller than the job's.
    const double spread = (figure("step_time_p95") - figure("step_time_p50")) * figure("steady_steps_per_second");
    const double others = 2 * (figure("cpu_contention") + figure("cpu_slowdown"));
    return 1 + std::hypot(of_a_part, spread / std::sqrt(steps), others);
  }

  const TrainOutput* trial_;
  const TrainingArguments* job_;
};

}  // namespace torchtally::detail
