#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <nlohmann/json.hpp>
#include <optional>

#include "torchtally/core/arguments.hpp"
#include "torchtally/core/counts.hpp"
#include "torchtally/core/state.hpp"
#include "torchtally/detail/support/arguments.hpp"

namespace torchtally::detail {

/// How fast a run has lately gone, and so how long it has left.
struct Pace {
  /// Sums that fade over about a minute, or ten occurrences if that is longer.
  struct Recent {
    double seconds = 0;
    double count = 0;
    double tokens = 0;

    void add(double more_seconds, double more_tokens = 0) {
      const double kept = std::max(0.9, 1 - more_seconds / 60);
      *this = {seconds * kept + more_seconds, count * kept + 1, tokens * kept + more_tokens};
    }
    [[nodiscard]] double mean() const { return count > 0 ? seconds / count : 0; }

    NLOHMANN_DEFINE_TYPE_INTRUSIVE(Recent, seconds, count, tokens)
  };

  Recent steps{};
  Recent evaluations{};
  Recent saves{};

  /// Evaluations and saves count once one of them has been timed.
  [[nodiscard]] std::optional<double> seconds_left(const TrainingArguments& args, const State& state,
                                                   const Control& asked) const {
    if (!state.max_steps || steps.count == 0) return std::nullopt;
    const std::int64_t last = std::max(*state.max_steps, state.global_step);
    const auto still_to_come = [&](IntervalStrategy strategy, std::int64_t interval, bool is_asked_for) {
      const double now = is_asked_for ? 1 : 0;
      if (strategy == IntervalStrategy::steps) {
        const std::int64_t later = last / interval - state.global_step / interval;
        return now + static_cast<double>(later);
      }
      if (strategy == IntervalStrategy::no || state.epoch <= 0) return now;
      const double epochs = args.max_steps
                                ? state.epoch * static_cast<double>(last) / static_cast<double>(state.global_step)
                                : args.num_train_epochs;
      return now + std::max(0.0, std::ceil(epochs - 1e-9) - std::floor(state.epoch));
    };
    const double seconds =
        static_cast<double>(last - state.global_step) * steps.mean() +
        still_to_come(evaluation_strategy(args), args.eval_steps.value_or(args.logging_steps), asked.should_evaluate) *
            evaluations.mean();
    const double by_the_clock = args.save_seconds ? std::floor(seconds / *args.save_seconds) : 0;
    return seconds + std::max(by_the_clock, still_to_come(save_strategy(args), save_steps(args), asked.should_save)) *
                         saves.mean();
  }

  NLOHMANN_DEFINE_TYPE_INTRUSIVE(Pace, steps, evaluations, saves)
};

}  // namespace torchtally::detail
