#pragma once

// Reads the pace of a run's steps from its ledger.

#include <algorithm>
#include <cstdint>
#include <optional>

#include "torchtally/core/context.hpp"
#include "torchtally/detail/face/services.hpp"
#include "torchtally/detail/profile/fitted_step.hpp"

namespace torchtally::detail::profile {

/// What has been booked so far.
struct Booked {
  Pace total{};
  /// Named work, inside and between steps.
  double named = 0;

  static Booked now(const Context& ctx) {
    const TimeLedger ledger = ctx.ledger();
    SecondsByName parts = services_of(ctx).step_parts();
    const BookedSeconds step{.model = ledger.step - parts["optimizer"] - parts["communication"],
                             .optimizer = parts["optimizer"],
                             .communication = parts["communication"]};
    return {{.step = step, .data = ledger.data}, ledger.named_total()};
  }

  /// Named work counts as the model's, as it does for MFU when it is inside a step.
  [[nodiscard]] Pace since(const Booked& earlier) const {
    const auto grown = [](double later, double before) { return std::max(0.0, later - before); };
    const Pace& before = earlier.total;
    return {.step = {grown(total.step.model + named, before.step.model + earlier.named),
                     grown(total.step.optimizer, before.step.optimizer),
                     grown(total.step.communication, before.step.communication)},
            .data = grown(total.data, before.data)};
  }
};

/// The mean of the `steps` steps that MFU is taken over, which are those after the first. `booked` is what the ledger
/// got during those steps; on an accelerator it may begin a little earlier.
inline Pace steady_pace(const SteadyTimes& times, const Pace& booked, double named, std::int64_t steps) {
  const auto count = static_cast<double>(steps);
  const double between_steps = std::max(0.0, times.working - times.step);
  const double data = named > 0 ? std::min(booked.data, between_steps) : between_steps;
  const double other_work = between_steps - data > 1e-6 * times.working ? between_steps - data : 0;
  const double in_steps = booked.working() - booked.data - other_work;
  const double factor = in_steps > 0 ? times.step / in_steps : 0;
  const double optimizer = std::min(factor * booked.step.optimizer, times.step);
  const double communication = std::min(factor * booked.step.communication, times.step - optimizer);
  return {.step = {(times.step - optimizer - communication) / count, optimizer / count, communication / count},
          .data = data / count,
          .other_work = other_work / count};
}

/// Recording slows a step. In a short run that shows in the mean, and must not be taken for a fault of the model.
class RecordedTime {
 public:
  void add(const BookedSeconds& step) {
    model_ += step.model;
    optimizer_ += step.optimizer;
    ++steps_;
  }

  /// The pace of the other steps, from the mean of all `steps`.
  [[nodiscard]] Pace taken_out_of(Pace mean, std::int64_t steps) const {
    if (steps <= steps_) return mean;
    const auto of_the_others = [&](double each, double recorded) {
      const double others = (each * static_cast<double>(steps)) - recorded;
      return others > 0 ? std::min(each, others / static_cast<double>(steps - steps_)) : each;
    };
    mean.step.model = of_the_others(mean.step.model, model_);
    mean.step.optimizer = of_the_others(mean.step.optimizer, optimizer_);
    return mean;
  }

 private:
  double model_ = 0;
  double optimizer_ = 0;
  std::int64_t steps_ = 0;
};

}  // namespace torchtally::detail::profile
