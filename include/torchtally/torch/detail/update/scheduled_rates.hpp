#pragma once

#include <fmt/format.h>
#include <torch/optim/optimizer.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstddef>
#include <string>
#include <vector>

#include "torchtally/detail/face/non_finite.hpp"

namespace torchtally::detail {

/// Multiplies the user's learning rates by a schedule's factor, though both have to share one number in the optimizer.
///
/// A program that only reads the rates sees the products. Once a program has changed a rate, the optimizer holds the
/// user's own rates at all times but the update, so every later change means just what it says. Only that first change
/// has to be interpreted: it may be a new rate, or a multiple of the product that the program read. To tell them apart,
/// the product is shown with a mark in its 13th digit, which a multiple keeps and a typed number lacks.
class ScheduledRates {
 public:
  explicit ScheduledRates(torch::optim::Optimizer& optimizer) : optimizer_(&optimizer) {}
  ScheduledRates(const ScheduledRates&) = delete;
  ScheduledRates& operator=(const ScheduledRates&) = delete;
  ~ScheduledRates() { give_back(); }

  /// Whether the program changes the rates, and so sees its own.
  bool user_steers = false;

  void set_factor(double factor) {
    give_back();
    factor_ = factor;
    show();
  }

  /// Calls `action` while the optimizer has exactly the products.
  template <class Action>
  void with_products(const Action& action) {
    give_back();
    multiply(factor_);
    action();
    give_back();
    show();
  }

  /// Calls `action` while the optimizer has the user's own rates, as a checkpoint should hold them.
  template <class Action>
  void with_own_rates(const Action& action) {
    give_back();
    action();
    show();
  }

 private:
  struct Rate {
    double own;
    double shown;
  };

  /// A factor of 0 would leave nothing of a multiple, so one too small to notice stands for it.
  void show() {
    constexpr double mark = 1 + 0x1p-42;
    if (!user_steers && factor_ != 1) multiply(std::max(factor_, 1e-30) * mark);
  }

  void multiply(double factor) {
    if (factor == 1) return;
    for (auto& group : optimizer_->param_groups()) {
      const double own = group.options().get_lr();
      group.options().set_lr(own * factor);
      rates_.push_back({own, group.options().get_lr()});
    }
  }

  void give_back() {
    auto& groups = optimizer_->param_groups();
    for (std::size_t i = 0; i < std::min(rates_.size(), groups.size()); ++i) {
      const auto [own, shown] = rates_[i];
      const double now = groups[i].options().get_lr();
      if (now == shown) {
        groups[i].options().set_lr(own);
        continue;
      }
      user_steers = true;
      if (is_a_multiple(now, rates_[i])) groups[i].options().set_lr(own * (now / shown));
    }
    rates_.clear();
  }

  /// A number that is neither typed nor a typed multiple counts as a multiple only if it is a cut. Then a wrong guess
  /// never takes the rate above what it was.
  static bool is_a_multiple(double now, const Rate& before) {
    const double ratio = now / before.shown;
    if (!(is_above(ratio, 0) && ratio < 1e6)) return false;
    if (before.shown < 1e-20 * before.own) return true;
    return !is_typed(now) && (ratio <= 1 || is_typed(ratio));
  }

  /// Whether a number has at most nine digits but for rounding, or is a float of at most five.
  static bool is_typed(double number) {
    const auto rounded = [number](int digits) {
      const std::string text = fmt::format("{:.{}g}", number, digits);
      double result = 0;
      std::from_chars(text.data(), text.data() + text.size(), result);
      return result;
    };
    return std::abs(rounded(9) - number) <= 2e-15 * number ||
           number == static_cast<double>(static_cast<float>(rounded(5)));
  }

  torch::optim::Optimizer* optimizer_;
  double factor_ = 1;
  std::vector<Rate> rates_;  // Empty while the optimizer has the user's own.
};

}  // namespace torchtally::detail
