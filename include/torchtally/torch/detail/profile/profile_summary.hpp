#pragma once

// Turns the recorded steps into the run's StepProfile, with what the device can do.

#include <fmt/format.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <optional>
#include <vector>

#include "torchtally/core/context.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/profile/pattern_rows.hpp"
#include "torchtally/detail/profile/profile_rows.hpp"
#include "torchtally/detail/profile/run_pace.hpp"
#include "torchtally/system/peaks.hpp"
#include "torchtally/torch/detail/profile/memory_speed.hpp"

namespace torchtally::detail::profile {

/// The seconds that the model's products would take at the peak of their precisions. Absent if one has no peak.
inline std::optional<double> seconds_at_the_peak(const FlopsByPrecision& flops, Device& device) {
  double seconds = 0;
  for (std::size_t index = 0; index < flops.size(); ++index) {
    if (flops.at(index) <= 0) continue;
    const auto precision = static_cast<Precision>(index);
    std::optional<double> peak = listed_peak_flops(device.name(), precision);
    if (!peak) peak = device.measure_peak_flops(precision);
    if (!peak) return std::nullopt;
    seconds += flops.at(index) / *peak;
  }
  return seconds;
}

/// Writes the summary's keys too.
class ProfileSummary {
 public:
  ProfileSummary(Context& ctx, const TypicalStep& typical, const Pace& pace)
      : ctx_(&ctx), typical_(&typical), pace_(pace), mfu_(ctx.logs.number("mfu")) {
    roofline_.flops_per_second = ctx.logs.number("peak_flops");
  }

  /// What cannot be measured stays unknown.
  void measure(c10::Device place) {
    try {
      const Roofline memory = memory_speed(ctx_->device, place);
      roofline_.bytes_per_second = memory.bytes_per_second;
      roofline_.page_fault = memory.page_fault;
      ctx_->logs["memory_bandwidth"] = memory.bytes_per_second;
      if (!roofline_.flops_per_second) find_the_peak();
    } catch (const std::exception&) {
      ctx_->warn("[Profile] the device's speed cannot be measured: " + message_of(std::current_exception()));
    }
  }

  /// `own_steps` are those of this process.
  [[nodiscard]] StepProfile profile(std::int64_t own_steps, const RecordedTime& recorded) const {
    const FittedStep step = StepFitter{*typical_, pace_, roofline_}.step();
    const auto steps = static_cast<double>(ctx_->state.global_step);
    return {.waterfall = waterfall_of(step, pace_, roofline_, mfu_, ctx_->ledger().working()),
            .operators = operators_of(step, *typical_, roofline_, steps),
            .modules = modules_of(step, typical_->model(), steps),
            .device_waits = typical_->waits(),
            .patterns = patterns(own_steps, recorded)};
  }

 private:
  /// The first steps warm up, and the heap still grows in a few more. After a resume this attempt may be the slower
  /// one.
  [[nodiscard]] std::vector<StepProfile::Pattern> patterns(std::int64_t own_steps, const RecordedTime& recorded) const {
    if (own_steps < 3) return {};
    const auto steps =
        std::min(static_cast<double>(ctx_->state.global_step), ctx_->ledger().working() / pace_.working());
    const Pace usual = recorded.taken_out_of(pace_, own_steps - 1);
    const FittedStep step = StepFitter{*typical_, usual, roofline_}.step();
    std::vector<StepProfile::Pattern> rows = PatternRows{step, usual, roofline_}.rows(steps);
    if (own_steps < 5) std::erase_if(rows, [](const StepProfile::Pattern& row) { return row.name == "page_faults"; });
    return rows;
  }

  void find_the_peak() {
    FlopsByPrecision flops{};
    double all = 0;
    for (const auto& [site, work] : typical_->work()) {
      if (site.is_recomputed || (site.stage != Stage::forward && site.stage != Stage::backward)) continue;
      flops.at(static_cast<std::size_t>(site.precision)) += work.flops;
      all += work.flops;
    }
    const std::optional<double> seconds = seconds_at_the_peak(flops, ctx_->device);
    if (!seconds || all <= 0) return;
    roofline_.flops_per_second = all / *seconds;
    ctx_->logs["peak_flops"] = roofline_.flops_per_second;
    // An Mfu that has written no figure knows that products are missing from the count.
    if (!ctx_->logs.contains("device_count")) mfu_ = *seconds / pace_.working();
  }

  Context* ctx_;
  const TypicalStep* typical_;
  Pace pace_;
  std::optional<double> mfu_;
  Roofline roofline_;
};

}  // namespace torchtally::detail::profile
