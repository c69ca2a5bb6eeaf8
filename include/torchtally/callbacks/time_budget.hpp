#pragma once

#include <algorithm>
#include <chrono>
#include <cmath>
#include <limits>
#include <optional>
#include <string>
#include <utility>

#include "torchtally/callbacks/detail/interruption.hpp"
#include "torchtally/core/callback.hpp"
#include "torchtally/detail/face/fail.hpp"

namespace torchtally {

/// Give `seconds`, `deadline` or both; the earlier counts.
struct TimeBudgetOptions {
  /// From begin(). A resumed run has all of them again.
  std::optional<double> seconds{};
  /// In Unix seconds, as in SLURM_JOB_END_TIME.
  std::optional<double> deadline{};
  /// Seconds to leave over, for what comes after training and for a first save, whose length is not yet known.
  double margin = 0;
};

/// Saves and ends the run as killed once another step, an evaluation and a save, each as long as the longest seen,
/// would no longer fit.
class TimeBudget : public Callback {
 public:
  explicit TimeBudget(TimeBudgetOptions options) : options_(options) {
    if (!options.seconds && !options.deadline) detail::fail("TimeBudget", "it needs seconds or a deadline");
    if (options.seconds && !(*options.seconds > 0)) {
      detail::fail("TimeBudget", "seconds must be above 0, got {}", *options.seconds);
    }
    if (options.deadline && !(*options.deadline >= 1e9 && *options.deadline < 1e11)) {
      detail::fail("TimeBudget", "deadline must be a moment in Unix seconds, got {}; for a duration, use seconds",
                   *options.deadline);
    }
    if (!std::isfinite(options.margin) || options.margin < 0) {
      detail::fail("TimeBudget", "margin must be a finite number of seconds, at least 0, got {}", options.margin);
    }
  }

  void on_train_begin(Context& ctx) override {
    constexpr double never = std::numeric_limits<double>::infinity();
    const std::chrono::duration<double> unix_time = std::chrono::system_clock::now().time_since_epoch();
    last_ = ctx.now();
    end_ = last_ + std::min(options_.seconds.value_or(never), options_.deadline.value_or(never) - unix_time.count());
    if (!ctx.state.resumed) longest_evaluation_ = longest_save_ = 0;
    longest_step_ = 0;
    has_timed_a_save_ = false;
  }

  void on_step_end(Context& ctx) override { lap(ctx, longest_step_); }
  void on_evaluate(Context& ctx) override { lap(ctx, longest_evaluation_); }

  /// The last save has to be waited for, so the first is too, to learn how long a whole one takes.
  void on_save(Context& ctx) override {
    if (!std::exchange(has_timed_a_save_, true)) static_cast<void>(ctx.checkpoint());
    lap(ctx, longest_save_);
  }

  [[nodiscard]] std::string name() const override { return "TimeBudget"; }

  [[nodiscard]] nlohmann::json save_state() const override {
    return {{"longest_evaluation", longest_evaluation_}, {"longest_save", longest_save_}};
  }
  void load_state(const nlohmann::json& state) override {
    state.at("longest_evaluation").get_to(longest_evaluation_);
    state.at("longest_save").get_to(longest_save_);
  }

 private:
  void lap(Context& ctx, double& longest) {
    const double now = ctx.now();
    longest = std::max(longest, now - std::exchange(last_, now));
    const bool is_done = ctx.state.max_steps && ctx.state.global_step >= *ctx.state.max_steps;
    if (!is_done && now + longest_step_ + longest_evaluation_ + longest_save_ + options_.margin > end_) {
      detail::interrupt(ctx, "time budget");
    }
  }

  TimeBudgetOptions options_;
  double end_ = 0;
  double last_ = 0;
  double longest_step_ = 0;
  double longest_evaluation_ = 0;
  double longest_save_ = 0;
  bool has_timed_a_save_ = false;
};

}  // namespace torchtally
