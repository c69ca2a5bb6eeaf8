#pragma once

// How much two sets of runs differ in speed, and how sure that is. docs/comparing.md has the method in words.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "torchtally/core/logs.hpp"
#include "torchtally/detail/face/non_finite.hpp"
#include "torchtally/detail/figures/statistics.hpp"
#include "torchtally/detail/figures/steady_figures.hpp"

namespace torchtally::detail {

/// The summaries of runs that repeat each other. There is at least one.
using Repeats = std::vector<const Logs*>;

/// Empty unless every run has a finite number under the key.
inline std::vector<double> values_of(const Repeats& runs, const char* key) {
  std::vector<double> values;
  for (const Logs* run : runs) {
    const auto value = run->number(key);
    if (!value || !is_finite(*value)) return {};
    values.push_back(*value);
  }
  return values;
}

/// Half of the 90% interval of the difference between two means, by the scatter of each side. It needs a repeat.
inline std::optional<double> margin_between(std::span<const double> one, std::span<const double> other) {
  const std::size_t degrees = one.size() + other.size() - 2;
  if (degrees == 0) return std::nullopt;
  const double variance = (squares_about_the_mean(one) + squares_about_the_mean(other)) / static_cast<double>(degrees);
  const double weight = (1 / static_cast<double>(one.size())) + (1 / static_cast<double>(other.size()));
  // Student's factor for a single repeat is 6.3, with which three runs could show far less than two.
  return errors_in_an_interval(std::max<std::size_t>(degrees, 2)) * std::sqrt(variance * weight);
}

/// The logarithm of one rate over another, with its 90% interval.
struct SpeedDifference {
  double estimate = 0;
  /// Absent where nothing tells the noise.
  std::optional<double> margin{};
  /// Whether the margin comes from the scatter between runs, which longer runs would not lessen.
  bool is_between_runs = false;
  /// How much more than the other side each side may have lost to the machine's other work.
  double baseline_handicap = 0;
  double candidate_handicap = 0;

  [[nodiscard]] double low() const { return estimate - margin.value_or(0) - baseline_handicap; }
  [[nodiscard]] double high() const { return estimate + margin.value_or(0) + candidate_handicap; }
};

class SpeedComparison {
 public:
  SpeedComparison(Repeats baseline, Repeats candidate)
      : baseline_(std::move(baseline)), candidate_(std::move(candidate)) {
    const auto* key = std::ranges::find_if(steady_rate_keys, [this](const char* each) {
      return std::ranges::all_of(baseline_, [&](const Logs* run) { return has_rate(*run, each); }) &&
             std::ranges::all_of(candidate_, [&](const Logs* run) { return has_rate(*run, each); });
    });
    if (key != steady_rate_keys.end()) key_ = *key;
  }

  /// The finest steady rate that all runs have. If there is none, it is null, and nothing else may be asked.
  [[nodiscard]] const char* key() const { return key_; }

  [[nodiscard]] SpeedDifference in_working_time() const { return difference(0, 0); }

  /// With evaluations, saves and callbacks, at the least that the candidate could be slower by. A run holds too few of
  /// them to show their noise, so each side's may be off by a factor of two.
  [[nodiscard]] SpeedDifference in_wall_time() const {
    SpeedDifference result = difference(1, 1);
    if (result.margin && !has_repeats()) *result.margin += difference(2, 0.5).estimate - result.estimate;
    return result;
  }

 private:
  [[nodiscard]] bool has_repeats() const { return baseline_.size() > 1 && candidate_.size() > 1; }

  /// 0 for a figure that is absent, or that only a damaged file could hold.
  static double figure_of(const Logs& run, const char* key) {
    const double value = run.number(key).value_or(0);
    return is_within(value, 0, 1e30) ? value : 0;
  }

  static bool has_rate(const Logs& run, const char* key) { return figure_of(run, key) > 0; }

  /// `pauses` weighs the wall time that is not working time.
  [[nodiscard]] std::vector<double> log_rates(const Repeats& runs, double pauses) const {
    std::vector<double> rates;
    for (const Logs* run : runs) {
      const auto figure = [&](const char* key) { return figure_of(*run, key); };
      const double wall_over_working =
          figure("steady_runtime") * figure("steady_steps_per_second") / std::max(figure("steady_steps"), 1.0);
      rates.push_back(std::log(figure(key_) / (1 + (pauses * std::max(0.0, wall_over_working - 1)))));
    }
    return rates;
  }

  /// The squared margin of one of the runs, on average.
  static std::optional<double> noise_within(const Repeats& runs) {
    std::vector<double> squares;
    for (const Logs* run : runs) {
      if (run->contains("steady_rate_margin")) squares.push_back(std::pow(figure_of(*run, "steady_rate_margin"), 2));
    }
    return squares.empty() ? std::nullopt : std::optional{mean_of(squares)};
  }

  /// A side that does not tell its noise is taken to be as noisy as the other.
  [[nodiscard]] std::optional<double> margin_within() const {
    const auto of_baseline = noise_within(baseline_);
    const auto of_candidate = noise_within(candidate_);
    if (!of_baseline && !of_candidate) return std::nullopt;
    return std::sqrt((of_baseline.value_or(of_candidate.value_or(0)) / static_cast<double>(baseline_.size())) +
                     (of_candidate.value_or(of_baseline.value_or(0)) / static_cast<double>(candidate_.size())));
  }

  /// A share of the CPU that the runs lacked, as a logarithm of speed. One unlucky repeat shows in the scatter instead.
  static double lacked(const Repeats& runs, const char* key) {
    std::vector<double> losses;
    for (const Logs* run : runs) losses.push_back(-std::log(1 - std::min(figure_of(*run, key), 0.99)));
    return quantile_of(losses, 0.5);
  }

  /// Threads wait for each other and lose their caches, so a run loses one to three times what its CPU lacked.
  [[nodiscard]] double handicap(const Repeats& side, const Repeats& other) const {
    constexpr double most = 3;
    const double taken = most * (lacked(side, "cpu_contention") - lacked(other, "cpu_contention"));
    // Only one core's speed is seen, so equal figures prove less. Repeats show what the other cores did.
    const double slowed = has_repeats() ? 0 : (most * lacked(side, "cpu_slowdown")) - lacked(other, "cpu_slowdown");
    return std::max(0.0, taken) + std::max(0.0, slowed);
  }

  [[nodiscard]] SpeedDifference difference(double baseline_pauses, double candidate_pauses) const {
    const std::vector<double> before = log_rates(baseline_, baseline_pauses);
    const std::vector<double> after = log_rates(candidate_, candidate_pauses);
    const auto within = margin_within();
    const auto between = margin_between(before, after);
    return {.estimate = mean_of(after) - mean_of(before),
            .margin = std::max(within, between),
            .is_between_runs = between > within,
            .baseline_handicap = handicap(baseline_, candidate_),
            .candidate_handicap = handicap(candidate_, baseline_)};
  }

  Repeats baseline_;
  Repeats candidate_;
  const char* key_ = nullptr;
};

}  // namespace torchtally::detail
