#pragma once

// What `torchtally compare` concludes about one group of runs against the baseline, in words.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "torchtally/report/detail/run_group.hpp"
#include "torchtally/report/detail/speed_difference.hpp"

namespace torchtally::detail {

struct SpeedVerdict {
  /// `told` is for a comparison that has no limit to pass.
  enum class Result : std::uint8_t { told, ok, inconclusive, failed };
  Result result;
  std::string reason;

  [[nodiscard]] std::string result_name() const {
    constexpr std::array names{"", "ok", "inconclusive", "FAILED"};
    return names.at(static_cast<std::size_t>(result));
  }
  [[nodiscard]] std::string text() const { return result == Result::told ? reason : result_name() + ": " + reason; }
};

/// Such as "-8.0%", and never "-0.0%".
inline std::string signed_percent(double change) {
  return fmt::format("{:+.1f}%", std::abs(change) < 0.0005 ? 0 : change * 100);
}

inline std::string interval_text(const SpeedDifference& difference) {
  return signed_percent(std::expm1(difference.low())) + " to " + signed_percent(std::expm1(difference.high()));
}

class SpeedJudge {
 public:
  /// `most_slower` is a fraction.
  SpeedJudge(const RunGroup& baseline, const RunGroup& candidate, std::optional<double> most_slower)
      : baseline_(&baseline),
        candidate_(&candidate),
        most_slower_(most_slower),
        speeds_(baseline.summaries(), candidate.summaries()) {}

  [[nodiscard]] SpeedVerdict verdict() const {
    if (auto obstacle = obstacle_to_judging()) return *obstacle;
    const SpeedDifference steps = speeds_.in_working_time();
    const std::string found = finding(steps, std::string{"in "} + speeds_.key());
    if (!steps.margin) {
      return {Result::inconclusive,
              found + ". The runs have too few records to show their noise; give repeats, or lower logging_steps."};
    }
    if (steps.high() < limit() - rounding) return {too_slow(), found + allowance()};
    const SpeedDifference wall = speeds_.in_wall_time();
    const std::string found_in_all = finding(wall, "with its evaluations, saves and callbacks") + allowance();
    if (wall.high() < limit() - rounding) return {too_slow(), found_in_all};
    const bool is_settled =
        steps.low() >= limit() - rounding || (!most_slower_ && steps.high() - steps.low() < finest_worth_telling);
    if (!is_settled) return {Result::inconclusive, found + allowance() + ' ' + what_would_settle(steps)};
    if (wall.estimate < limit() - finest_worth_telling) {
      return {Result::inconclusive, found_in_all + " More repeats of each side would settle it."};
    }
    return {most_slower_ ? Result::ok : Result::told, found + allowance()};
  }

 private:
  using Result = SpeedVerdict::Result;
  static constexpr double rounding = 1e-9;
  static constexpr double finest_worth_telling = 0.01;

  [[nodiscard]] double limit() const { return std::log(std::max(1 - most_slower_.value_or(0), 1e-300)); }
  [[nodiscard]] Result too_slow() const { return most_slower_ ? Result::failed : Result::told; }
  [[nodiscard]] std::string allowance() const {
    return most_slower_ ? fmt::format("; the limit is {}.", signed_percent(-*most_slower_)) : ".";
  }

  [[nodiscard]] std::vector<const StoredRun*> all_runs() const {
    std::vector<const StoredRun*> all;
    for (const RunGroup* group : {baseline_, candidate_}) {
      for (const StoredRun& run : group->runs) all.push_back(&run);
    }
    return all;
  }

  [[nodiscard]] std::optional<SpeedVerdict> obstacle_to_judging() const {
    for (const StoredRun* run : all_runs()) {
      if (can_be_judged(*run)) continue;
      return {
          {too_slow(), fmt::format("{} cannot be judged: {} {}", candidate_->name, run->name, cause_of_failure(*run))}};
    }
    if (speeds_.key() != nullptr) return std::nullopt;
    std::vector<std::string> lacking;
    for (const StoredRun* run : all_runs()) {
      if (run->output.metrics.number("steady_steps_per_second") > 0) continue;
      lacking.push_back(fmt::format("{} (global_step {})", run->name, format_whole(run->output.global_step)));
    }
    return {{Result::inconclusive,
             fmt::format("too few steps for a steady figure in {}. A run needs {} more after it has settled.",
                         fmt::join(lacking, " and "), fewest_steady_steps)}};
  }

  [[nodiscard]] std::string finding(const SpeedDifference& difference, const std::string& measure) const {
    const double change = std::expm1(difference.estimate);
    const bool is_noise = difference.margin && difference.low() <= rounding && difference.high() >= -rounding;
    const std::string interval = difference.margin ? "interval " + interval_text(difference) : "no interval";
    if (is_noise) {
      return fmt::format("{} shows no difference from {} beyond the noise {} ({}, {})", candidate_->name,
                         baseline_->name, measure, signed_percent(change), interval);
    }
    return fmt::format("{} is {} {} than {} {} ({})", candidate_->name, format_percent(std::abs(change)),
                       change < 0 ? "slower" : "faster", baseline_->name, measure, interval);
  }

  /// A margin shrinks with the square root of the work, and must become less than the distance to the limit.
  [[nodiscard]] std::string what_would_settle(const SpeedDifference& difference) const {
    const double distance = std::max(std::abs(difference.estimate - limit()), finest_worth_telling);
    const bool seems_slower = difference.estimate < limit();
    const double handicap = seems_slower ? difference.candidate_handicap : difference.baseline_handicap;
    const auto repeats = static_cast<double>(std::min(baseline_->runs.size(), candidate_->runs.size()));
    if (handicap > distance / 2) {
      return fmt::format(
          "Other work on the machine slowed {}. A quiet machine, or about {:.0f} runs a side in turns, would settle "
          "it.",
          (seems_slower ? candidate_ : baseline_)->name, runs_to_even_out(difference, distance, repeats));
    }
    const double times = std::max(2.0, std::pow(*difference.margin / (distance - handicap), 2));
    std::string advice = fmt::format("About {:.0f} runs a side", std::ceil(times * repeats));
    if (!difference.is_between_runs) advice += fmt::format(", or {:.0f} steps a run,", std::ceil(times * most_steps()));
    return advice + " would settle it.";
  }

  /// Over runs in turns, the machine's other work meets both sides alike, and becomes noise like any other.
  static double runs_to_even_out(const SpeedDifference& difference, double distance, double repeats) {
    const double width = (difference.high() - difference.low()) / 2;
    return std::ceil(repeats * std::max(3.0, std::pow(width / distance, 2)));
  }

  [[nodiscard]] double most_steps() const {
    std::int64_t most = 0;
    for (const StoredRun* run : all_runs()) most = std::max(most, run->output.global_step);
    return static_cast<double>(most);
  }

  const RunGroup* baseline_;
  const RunGroup* candidate_;
  std::optional<double> most_slower_;
  SpeedComparison speeds_;
};

}  // namespace torchtally::detail
