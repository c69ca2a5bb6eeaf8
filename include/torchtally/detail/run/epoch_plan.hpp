#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <optional>

#include "torchtally/core/arguments.hpp"
#include "torchtally/detail/face/fail.hpp"

namespace torchtally::detail {

[[noreturn]] inline void fail_on_empty_training_data() {
  fail("Trainer", "the training data is empty: expected at least one batch, got 0");
}

/// How long training goes on, from the arguments and the batches in an epoch, where that is known.
class EpochPlan {
 public:
  EpochPlan(const TrainingArguments& args, std::optional<std::int64_t> batches)
      : epochs_(args.num_train_epochs), total_steps_(args.max_steps), by_epochs_(!args.max_steps) {
    if (batches == 0) fail_on_empty_training_data();
    if (!by_epochs_) return;
    std::optional<std::int64_t> steps = args.steps_per_epoch;
    if (batches) {
      const std::int64_t in_data = ((*batches - 1) / args.gradient_accumulation_steps) + 1;
      steps = std::min(in_data, steps.value_or(in_data));
    }
    if (steps) {
      // Less a rounding error: 1.1 epochs of 10 steps are 11, though 1.1 * 10 is a little more.
      constexpr double most = 1e18;
      total_steps_ =
          static_cast<std::int64_t>(std::min(most, std::ceil(epochs_ * static_cast<double>(*steps) * (1 - 1e-15))));
    } else if (ends_inside_an_epoch()) {
      fail("Trainer",
           "num_train_epochs must be whole where the length of the data is unknown, got {}; set steps_per_epoch or "
           "max_steps",
           epochs_);
    }
  }

  [[nodiscard]] std::optional<std::int64_t> total_steps() const { return total_steps_; }

  /// For a run whose earlier epochs had another length.
  void add_steps(std::int64_t steps) {
    if (by_epochs_ && total_steps_) *total_steps_ += steps;
  }

  /// max_steps is the Run's to watch.
  [[nodiscard]] bool is_done(std::int64_t epochs_done, std::int64_t steps_done) const {
    if (!by_epochs_) return false;
    return static_cast<double>(epochs_done) >= epochs_ || (ends_inside_an_epoch() && steps_done >= total_steps_);
  }

 private:
  [[nodiscard]] bool ends_inside_an_epoch() const { return epochs_ != std::floor(epochs_); }

  double epochs_;
  std::optional<std::int64_t> total_steps_;
  bool by_epochs_;
};

}  // namespace torchtally::detail
