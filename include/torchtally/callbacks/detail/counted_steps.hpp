#pragma once

#include <optional>

#include "torchtally/callbacks/detail/padding_cost.hpp"
#include "torchtally/callbacks/detail/replay_watch.hpp"
#include "torchtally/core/context.hpp"
#include "torchtally/detail/face/step_survey.hpp"

namespace torchtally::detail {

/// What Mfu learns from the steps that it counts: whether the count can be trusted, and what padding costs.
class CountedSteps {
 public:
  /// Before the first step.
  static void begin(OperatorCounter& counter) { survey_of(counter); }

  /// All that the counter has seen. Ask between steps, after any add().
  static double recomputed_flops(OperatorCounter& counter) { return survey_of(counter).recomputed_flops; }

  /// After each step. `flops` is what was counted in it.
  void add(const Context& ctx, OperatorCounter& counter, double flops) {
    const StepSurvey survey = survey_of(counter);
    const Counts& counts = ctx.state.counts;
    const double seconds = seconds_of_last_step(ctx);
    const bool had_no_batch = ctx.group.size() > 1 && !counts.samples && !counts.tokens && flops == 0;
    if (had_no_batch || counts.samples == 0) return;
    if (counts.flops) {
      // The user's figure needs no check, but it does not make up for earlier steps.
      doubt_.level = doubt_.level >= Doubt::Level::likely ? Doubt::Level::certain : Doubt::Level::none;
      return;
    }
    replays_.add({counts, flops, survey.products, seconds, ctx.device.threads().has_value()});
    padding_.add(counts, flops);
    doubt_ = stronger(survey.doubt, replays_.doubt());
  }

  [[nodiscard]] const Doubt& doubt() const { return doubt_; }
  [[nodiscard]] std::optional<double> padding_fraction() const { return padding_.fraction(); }

 private:
  static StepSurvey survey_of(OperatorCounter& counter) {
    StepSurvey survey;
    counter.survey_step(survey);
    return survey;
  }

  double seconds_of_last_step(const Context& ctx) {
    const double before = seconds_in_steps_;
    const SteadyTimes times = ctx.steady_times().value_or(SteadyTimes{});
    seconds_in_steps_ = times.first_step - times.first_data + times.step;
    return seconds_in_steps_ - before;
  }

  ReplayWatch replays_;
  PaddingCost padding_;
  Doubt doubt_;
  double seconds_in_steps_ = 0;
};

}  // namespace torchtally::detail
