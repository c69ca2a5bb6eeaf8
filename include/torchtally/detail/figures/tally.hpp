#pragma once

#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "torchtally/core/counts.hpp"
#include "torchtally/core/logs.hpp"
#include "torchtally/detail/face/aggregate.hpp"
#include "torchtally/detail/face/deferred_number.hpp"
#include "torchtally/detail/face/non_finite.hpp"
#include "torchtally/detail/figures/counts.hpp"

namespace torchtally::detail {

/// The sums over some steps.
struct Tally {
  std::int64_t steps = 0;
  Counts counts{};
  /// Of the micro-batches that gave both tokens and tokens_with_padding.
  std::int64_t padding = 0;
  std::int64_t positions = 0;
  std::int64_t empty_steps = 0;
  /// Of the steps whose loss has been read.
  std::int64_t steps_with_loss = 0;
  std::int64_t nonfinite_steps = 0;
  double loss_sum = 0;
  std::optional<std::int64_t> first_nonfinite_step{};

  void add(const Tally& step) {
    add_counts(counts, step.counts);
    steps += step.steps;
    padding += step.padding;
    positions += step.positions;
    empty_steps += step.empty_steps;
  }

  void add_loss(double loss, std::int64_t step) {
    ++steps_with_loss;
    if (!is_finite(loss)) ++nonfinite_steps;
    if (!is_finite(loss) && !first_nonfinite_step) first_nonfinite_step = step;
    loss_sum += loss;
  }

  [[nodiscard]] std::optional<double> mean_loss() const {
    return steps_with_loss > 0 ? std::optional{loss_sum / static_cast<double>(steps_with_loss)} : std::nullopt;
  }

  void write_throughput(Logs& logs, double seconds, int devices) const {
    logs["samples_per_second"] = per_second(counts.samples, seconds);
    logs["tokens_per_second"] = per_second(counts.tokens, seconds);
    logs["tokens_per_second_per_device"] = per_second(counts.tokens, seconds * devices);
    logs["tokens_with_padding_per_second"] = per_second(counts.tokens_with_padding, seconds);
    logs["loss_tokens_per_second"] = per_second(counts.loss_tokens, seconds);
    if (positions > 0) logs["padding_fraction"] = static_cast<double>(padding) / static_cast<double>(positions);
  }
};

/// Sums micro-batches into steps, and steps into the open window and the whole run.
class StepTallies {
 public:
  void begin_step() {
    step_ = {.steps = 1};
    run_with_step_ = run.counts;
    step_loss_ = Aggregate{};
    step_weight_.reset();
  }

  /// Throws, and changes nothing, for counts that are impossible or that the run's totals have no room for.
  void add_micro_batch(std::optional<Scalar> loss, const Counts& counts) {
    check_counts(counts);
    add_counts(run_with_step_, counts);
    add_counts(step_.counts, counts);
    if (counts.tokens && counts.tokens_with_padding && *counts.tokens <= *counts.tokens_with_padding) {
      step_.padding += *counts.tokens_with_padding - *counts.tokens;
      step_.positions += *counts.tokens_with_padding;
    }
    if (loss || counts.loss_tokens || counts.samples) step_weight_ = step_weight_.value_or(0) + loss_weight(counts);
    if (loss) step_loss_.add(std::move(*loss), loss_weight(counts));
  }

  /// Counts a step whose loss, and whether it was empty, depend on other ranks.
  void end_shared_step() { add_to_step(step_); }

  void add_to_step(const Tally& part) {
    window.add(part);
    run.add(part);
  }

  void end_step() {
    step_.empty_steps = step_weight_ == 0.0 ? 1 : 0;
    add_to_step(step_);
    if (step_loss_.on_host() && unread_.empty()) {
      add_loss(step_loss_, run.steps);
      return;
    }
    unread_.push_back({step_loss_, run.steps});
    if (unread_.size() % poll_interval != 0) return;
    // In order, so that the sums do not depend on how far the device has got.
    bool in_order = true;
    std::erase_if(unread_, [&](Unread& unread) {
      in_order = unread.loss.poll() && in_order;
      if (in_order) add_loss(unread.loss, unread.step);
      return in_order;
    });
  }

  /// Waits for the losses that are still on the device.
  void read_losses() {
    for (const Unread& unread : std::exchange(unread_, {})) add_loss(unread.loss, unread.step);
  }

  /// The step under way, or else the last one.
  [[nodiscard]] const Tally& step() const { return step_; }
  [[nodiscard]] const Aggregate& step_loss() const { return step_loss_; }
  /// Absent where the step gave nothing to weigh.
  [[nodiscard]] std::optional<double> step_weight() const { return step_weight_; }

  Tally window;
  Tally run;

 private:
  struct Unread {
    Aggregate loss;
    std::int64_t step;
  };

  void add_loss(const Aggregate& step_loss, std::int64_t step) {
    if (const auto loss = step_loss.result()) {
      window.add_loss(*loss, step);
      run.add_loss(*loss, step);
    }
  }

  Tally step_;
  Counts run_with_step_;
  Aggregate step_loss_;
  std::optional<double> step_weight_;
  std::vector<Unread> unread_;
};

}  // namespace torchtally::detail
