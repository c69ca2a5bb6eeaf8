#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <optional>

#include "torchtally/core/counts.hpp"

namespace torchtally::detail {

/// Finds how much of the counted work goes into padding. It fits flops = a x tokens + b x padding over the steps, by
/// least squares. A model that computes every position has b = a, and a model that packs its rows has b near 0.
class PaddingCost {
 public:
  void add(const Counts& counts, double flops) {
    if (!counts.tokens || !counts.tokens_with_padding || *counts.tokens > *counts.tokens_with_padding) return;
    if (flops <= 0) return;
    const auto tokens = static_cast<double>(*counts.tokens);
    const auto padding = static_cast<double>(*counts.tokens_with_padding - *counts.tokens);
    ++steps_;
    tokens_ += tokens;
    padding_ += padding;
    flops_ += flops;
    tokens_squared_ += tokens * tokens;
    padding_squared_ += padding * padding;
    flops_squared_ += flops * flops;
    tokens_padding_ += tokens * padding;
    tokens_flops_ += tokens * flops;
    padding_flops_ += padding * flops;
  }

  /// Of all FLOPs. Absent where the steps are too few, too much alike, or too far from the fit to tell.
  [[nodiscard]] std::optional<double> fraction() const {
    constexpr std::int64_t fewest_steps = 4;
    constexpr double largest_error = 0.05;
    const double determinant = (tokens_squared_ * padding_squared_) - (tokens_padding_ * tokens_padding_);
    if (steps_ < fewest_steps || determinant <= 1e-6 * tokens_squared_ * padding_squared_) return std::nullopt;

    const double per_token = ((padding_squared_ * tokens_flops_) - (tokens_padding_ * padding_flops_)) / determinant;
    const double per_padding = ((tokens_squared_ * padding_flops_) - (tokens_padding_ * tokens_flops_)) / determinant;
    const double unexplained = flops_squared_ - (per_token * tokens_flops_) - (per_padding * padding_flops_);
    const double variance = std::max(unexplained, 0.0) / static_cast<double>(steps_ - 2);
    const double standard_error = std::sqrt(variance * tokens_squared_ / determinant);
    if (standard_error * padding_ > largest_error * flops_) return std::nullopt;
    // A padded position costs no more than a real one.
    return std::clamp(per_padding * padding_ / flops_, 0.0, padding_ / (tokens_ + padding_));
  }

 private:
  std::int64_t steps_ = 0;
  // Sums over the steps.
  double tokens_ = 0;
  double padding_ = 0;
  double flops_ = 0;
  double tokens_squared_ = 0;
  double padding_squared_ = 0;
  double flops_squared_ = 0;
  double tokens_padding_ = 0;
  double tokens_flops_ = 0;
  double padding_flops_ = 0;
};

}  // namespace torchtally::detail
