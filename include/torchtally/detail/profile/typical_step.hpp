#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "torchtally/core/step_profile.hpp"
#include "torchtally/detail/figures/statistics.hpp"
#include "torchtally/detail/profile/step_sums.hpp"

namespace torchtally::detail::profile {

/// The median of the latest readings. Of two in the middle it takes the lower, as disturbances only add.
class RecentMedian {
 public:
  void add(double reading) {
    readings_.at(count_ % kept) = reading;
    ++count_;
  }

  [[nodiscard]] std::optional<double> value() const {
    if (count_ == 0) return std::nullopt;
    const auto latest = std::span{readings_}.first(std::min(count_, kept));
    return quantile_of({latest.begin(), latest.end()}, 0.5);
  }

 private:
  static constexpr std::size_t kept = 15;
  // Hundreds of growing vectors would leave holes in the heap, which slow malloc in every later step.
  std::array<double, kept> readings_{};
  std::size_t count_ = 0;
};

/// The seconds of one step, by what the loop booked them to. `model` is all that it did not book to the other two.
struct BookedSeconds {
  double model = 0;
  double optimizer = 0;
  double communication = 0;
};

/// The time outside kernels in the model's or the optimizer's part of a step.
struct OverheadRange {
  /// As it was recorded.
  double most = 0;
  /// How much of the recorded time LibTorch itself may have taken to tell of each operator.
  double doubt = 0;
};

/// Makes one step out of the recorded ones, in bounded memory. The amount of work at each site is the mean of the
/// steps, since batches differ. Its pace is their median, since one step is at the mercy of the scheduler.
class TypicalStep {
 public:
  /// `events` must be labelled. `booked` is absent on an accelerator, whose times are booked late.
  void add(const StepEvents& events, const ModelTree& model, const std::optional<BookedSeconds>& booked) {
    ++steps_;
    const WorkBySite sums = StepSums{events, model, !booked}.by_site();
    for (const auto& [site, work] : sums) {
      if (sites_.size() >= most_sites && !sites_.contains(site)) continue;
      Series& series = sites_[site];
      series.total += work;
      series.seconds.add(work.seconds / amount(work));
      series.page_faults.add(work.page_faults / amount(work));
    }
    if (booked) add_overhead(events, *booked, placed_overhead(sums));
    add_waits(events, model, booked && booked->optimizer > 0);
    note_shapes(events);
    model_ = model;
  }

  /// Recording changes what malloc keeps, so the number of page faults comes from steps that were not recorded.
  void add_unrecorded_step(double page_faults) { page_faults_.add(page_faults); }

  /// The added steps stand for this share of the run's steps. The other steps did nothing.
  void set_share_of_steps(double share) { share_ = share; }

  [[nodiscard]] std::int64_t steps() const { return steps_; }
  [[nodiscard]] const ModelTree& model() const { return model_; }
  [[nodiscard]] std::optional<double> page_faults() const {
    const std::optional<double> faults = page_faults_.value();
    return faults ? std::optional{*faults * share_} : std::nullopt;
  }
  [[nodiscard]] std::optional<OverheadRange> optimizer_overhead() const { return optimizer_overhead_.value(share_); }

  /// On a busy machine each step has pauses, but at other sites. The sites' medians leave them out, and so must their
  /// total, or the pauses would pass for the program's own code.
  [[nodiscard]] std::optional<OverheadRange> model_overhead() const {
    std::optional<OverheadRange> range = model_overhead_.value(share_);
    if (!range) return std::nullopt;
    const double sum_of_parts = placed_overhead(work()) + (unplaced_overhead_.value().value_or(0) * share_);
    range->most = std::clamp(sum_of_parts, 0.0, range->most);
    return range;
  }

  [[nodiscard]] WorkBySite work() const {
    WorkBySite typical;
    const double steps = static_cast<double>(steps_) / share_;
    for (const auto& [site, series] : sites_) {
      const Work& total = series.total;
      const double mean_amount = amount(total) / steps;
      typical[site] = {total.calls / steps, series.seconds.value().value_or(0) * mean_amount, total.flops / steps,
                       total.bytes / steps, series.page_faults.value().value_or(0) * mean_amount};
    }
    return typical;
  }

  [[nodiscard]] std::vector<StepProfile::Wait> waits() const {
    std::vector<StepProfile::Wait> rows;
    rows.reserve(waits_.size());
    for (const auto& [key, calls] : waits_) {
      const auto& [name, module, line] = key;
      rows.push_back({name, module, calls * share_ / static_cast<double>(steps_), line});
    }
    std::ranges::stable_sort(rows, std::ranges::greater{}, &StepProfile::Wait::calls);
    return rows;
  }

  /// Of the last step that had the operator.
  [[nodiscard]] std::vector<std::string> shapes_of(const std::string& name) const {
    const auto found = shapes_.find(name);
    return found != shapes_.end() ? found->second : std::vector<std::string>{};
  }

 private:
  static constexpr std::size_t most_sites = 100'000;

  struct Series {
    Work total{};
    RecentMedian seconds{};  // For each unit of amount(), as are the faults.
    RecentMedian page_faults{};
  };

  struct OverheadSeries {
    RecentMedian seconds{};
    RecentMedian observed{};

    [[nodiscard]] std::optional<OverheadRange> value(double share) const {
      constexpr double most_seconds_to_tell = 3e-6;
      const std::optional<double> most = seconds.value();
      if (!most) return std::nullopt;
      return OverheadRange{*most * share, observed.value().value_or(0) * most_seconds_to_tell * share};
    }
  };

  /// Roughly in proportion to the time. It only has to compare a site with itself.
  static double amount(const Work& work) { return (16384 * work.calls) + work.bytes + (work.flops / 4); }

  /// The seconds around the calls of the forward and backward passes.
  static double placed_overhead(const WorkBySite& sites) {
    double seconds = 0;
    for (const auto& [site, work] : sites) {
      const bool is_in_model = site.stage == Stage::forward || site.stage == Stage::backward;
      if (site.is_overhead && is_in_model) seconds += work.seconds;
    }
    return seconds;
  }

  void add_overhead(const StepEvents& events, const BookedSeconds& booked, double placed) {
    double in_model = booked.model - events.recorder_seconds_in_model;
    double in_optimizer = booked.optimizer - (events.recorder_seconds - events.recorder_seconds_in_model);
    for (const Kernel& kernel : events.kernels) {
      const Stage stage = events.call(kernel.call).stage;
      if (stage == Stage::communication && booked.communication > 0) continue;
      (stage == Stage::optimizer && booked.optimizer > 0 ? in_optimizer : in_model) -= kernel.seconds;
    }
    const auto observed = static_cast<double>(events.observed);
    const double share = events.recorder_seconds > 0 ? events.recorder_seconds_in_model / events.recorder_seconds : 1;
    model_overhead_.seconds.add(std::max(in_model, 0.0));
    model_overhead_.observed.add(observed * share);
    unplaced_overhead_.add(std::max(in_model - placed, 0.0));
    optimizer_overhead_.seconds.add(std::max(in_optimizer, 0.0));
    optimizer_overhead_.observed.add(observed * (1 - share));
  }

  /// On a CPU the Trainer's update reads values that it leaves on an accelerator, so those do not count.
  void add_waits(const StepEvents& events, const ModelTree& model, bool leaves_out_the_update) {
    for (const DeviceWait& wait : events.waits) {
      const Stage stage = events.call(wait.call).stage;
      if (leaves_out_the_update && stage != Stage::forward && stage != Stage::backward) continue;
      if (waits_.size() < most_sites)
        waits_[{events.name(wait.name), module_name(events, model, wait.call), line_of(events, wait.call)}] +=
            wait.count;
    }
  }

  void note_shapes(const StepEvents& events) {
    constexpr std::size_t most_shapes = 3;
    std::map<int, std::map<std::vector<std::int64_t>, double>> seconds;
    for (const Kernel& kernel : events.kernels) {
      if (!kernel.shapes.empty()) seconds[kernel.name][kernel.shapes] += kernel.seconds;
    }
    for (const auto& [name, by_shapes] : seconds) {
      std::vector<std::pair<std::vector<std::int64_t>, double>> slowest(std::min(most_shapes, by_shapes.size()));
      const auto time_of = [](const auto& each) { return each.second; };
      std::ranges::partial_sort_copy(by_shapes, slowest, std::ranges::greater{}, time_of, time_of);
      std::vector<std::string>& texts = shapes_[events.name(name)];
      texts.clear();
      for (const auto& each : slowest) texts.push_back(shapes_text(each.first));
    }
  }

  std::int64_t steps_ = 0;
  double share_ = 1;
  std::map<Site, Series> sites_;
  OverheadSeries model_overhead_;
  RecentMedian unplaced_overhead_;  // The part of the model's that lies at no site.
  OverheadSeries optimizer_overhead_;
  RecentMedian page_faults_;
  std::map<std::array<std::string, 3>, double> waits_;  // By operator, module and line.
  std::map<std::string, std::vector<std::string>> shapes_;
  ModelTree model_;
};

}  // namespace torchtally::detail::profile
