#pragma once

// Which parts of a step account for a difference in speed. docs/comparing.md has the method in words.

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "torchtally/detail/face/non_finite.hpp"
#include "torchtally/detail/figures/statistics.hpp"
#include "torchtally/detail/figures/waterfall_words.hpp"
#include "torchtally/report/detail/paired_profiles.hpp"
#include "torchtally/report/detail/repeated_layers.hpp"
#include "torchtally/report/detail/run_group.hpp"
#include "torchtally/report/detail/speed_difference.hpp"

namespace torchtally::detail {

/// The steady working time that each side takes for the work of one of the baseline's steps.
struct StepTimes {
  double baseline = 0;
  double candidate = 0;
  /// That work, in steps of the candidate. It is 1 unless the batches differ.
  double candidate_steps = 1;

  [[nodiscard]] double change() const { return candidate - baseline; }
};

/// The geometric mean, as for the verdict's rates.
inline std::optional<double> steady_step_seconds(const RunGroup& group) {
  std::vector<double> logarithms;
  for (const double rate : values_of(group.summaries(), "steady_steps_per_second")) {
    if (!is_within(rate, 1e-30, 1e30)) return std::nullopt;
    logarithms.push_back(-std::log(rate));
  }
  return logarithms.empty() ? std::nullopt : std::optional{std::exp(mean_of(logarithms))};
}

/// Absent unless the speeds differ by more than their noise. The allowance for a busy machine is not asked for, as
/// the profiles themselves show whether everything was slower.
inline std::optional<StepTimes> differing_step_times(const RunGroup& baseline, const RunGroup& candidate) {
  if (!baseline.can_be_judged() || !candidate.can_be_judged()) return std::nullopt;
  const SpeedComparison speeds{baseline.summaries(), candidate.summaries()};
  const auto before = steady_step_seconds(baseline);
  const auto after = steady_step_seconds(candidate);
  if (speeds.key() == nullptr || !before || !after) return std::nullopt;
  const SpeedDifference difference = speeds.in_working_time();
  constexpr double least_worth_explaining = 0.02;
  if (std::abs(difference.estimate) <= std::max(difference.margin.value_or(0), least_worth_explaining)) {
    return std::nullopt;
  }
  const double for_the_same_work = *before * std::exp(-difference.estimate);
  return StepTimes{.baseline = *before, .candidate = for_the_same_work, .candidate_steps = for_the_same_work / *after};
}

class SpeedCauses {
 public:
  SpeedCauses(const RunGroup& baseline, const RunGroup& candidate, const StepTimes& step)
      : step_(step), profiles_(baseline, candidate, step.candidate_steps), common_factor_(find_common_factor()) {}

  /// Rows of the waterfall, then operators, then modules, each under a name for people. Among them are parts that
  /// changed against the difference. Empty if no part stands out that went with it.
  [[nodiscard]] std::vector<PairedPart> parts() const {
    std::vector<PairedPart> all;
    const auto add = [&](PairedPart part, std::string name) {
      part.name = std::move(name);
      all.push_back(std::move(part));
    };
    for (const PairedPart& row : largest(changed(profiles_.overheads()))) {
      add(row, std::string{words_for_row(row.name).label});
    }
    for (const PairedPart& row : largest(changed(profiles_.operators()))) add(row, row.name + place_of(row));
    for (const PairedPart& row : largest(join_repeated_layers(changed(profiles_.modules())))) {
      add(row, "module " + row.name);
    }
    const bool explains = std::ranges::any_of(all, [&](const PairedPart& part) { return share_of(part) > 0; });
    return explains ? all : std::vector<PairedPart>{};
  }

  /// Of the difference. Negative for a part that changed against it.
  [[nodiscard]] double share_of(const PairedPart& part) const { return part.change() / step_.change(); }

 private:
  /// How much slower nearly everything is, as on a busy machine: the factor that three parts in four reach.
  [[nodiscard]] double find_common_factor() const {
    constexpr double least_share_to_time_well = 0.005;
    std::vector<double> factors;
    for (const auto& parts : {profiles_.operators(), profiles_.overheads()}) {
      for (const PairedPart& part : parts) {
        const double share = std::min(part.baseline.mean() / step_.baseline, part.candidate.mean() / step_.candidate);
        if (share >= least_share_to_time_well) factors.push_back(part.candidate.mean() / part.baseline.mean());
      }
    }
    return factors.empty() ? 1 : std::clamp(1.0, quantile_of(factors, 0.25), quantile_of(factors, 0.75));
  }

  /// A busy machine spares some parts, and hits others twice as hard as most. Hence the square.
  [[nodiscard]] bool has_changed(const PairedPart& part) const {
    constexpr double noise = 1.1;
    const double hardest_hit = common_factor_ * common_factor_;
    const double before = part.baseline.mean();
    const double after = part.candidate.mean();
    const bool is_slower = after > before * std::max(1.0, hardest_hit) * noise;
    const bool is_quicker = after < before * std::min(1.0, hardest_hit) / noise;
    const double scatter = margin_between(part.baseline.seconds, part.candidate.seconds).value_or(0);
    return (is_slower || is_quicker) && std::abs(part.change()) > scatter;
  }

  [[nodiscard]] std::vector<PairedPart> changed(std::vector<PairedPart> parts) const {
    std::erase_if(parts, [&](const PairedPart& part) { return !has_changed(part); });
    return parts;
  }

  /// The few that matter, from the largest share of the difference down.
  [[nodiscard]] std::vector<PairedPart> largest(std::vector<PairedPart> parts) const {
    constexpr std::size_t most = 5;
    const double least = std::max(0.1 * std::abs(step_.change()), 0.01 * step_.baseline);
    const auto size_of = [](const PairedPart& part) { return std::abs(part.change()); };
    std::erase_if(parts, [&](const PairedPart& part) { return size_of(part) < least; });
    std::ranges::stable_sort(parts, std::ranges::greater{}, size_of);
    parts.resize(std::min(parts.size(), most));
    std::ranges::stable_sort(parts, std::ranges::greater{}, [&](const PairedPart& part) { return share_of(part); });
    return parts;
  }

  /// An operator's main module tells where it changed only if the change is most of its time.
  static std::string place_of(const PairedPart& an_operator) {
    const PairedPart::Side& slower = an_operator.slower_side();
    const bool is_mostly_change = std::abs(an_operator.change()) > slower.mean() / 2;
    return is_mostly_change && !slower.note.empty() ? ", mostly in " + slower.note : "";
  }

  StepTimes step_;
  PairedProfiles profiles_;
  double common_factor_;
};

}  // namespace torchtally::detail
