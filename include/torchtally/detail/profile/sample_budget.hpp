#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>

namespace torchtally::detail::profile {

/// Chooses the steps to record, so that recording takes no more than a share of the time. Steps count from 1 in this
/// process, and times are seconds since it began to train.
class SampleBudget {
 public:
  /// On an accelerator a recording also costs events, two for each kernel, so a short run gets no further steps.
  explicit SampleBudget(double share, bool is_on_an_accelerator = false)
      : share_(share), early_seconds_(is_on_an_accelerator ? 0 : 0.03) {}

  void spend(double seconds) {
    spent_ += seconds;
    last_cost_ = seconds;
  }

  /// Whether `step` may be recorded. The first two always are, for their memory, and so is one in which the heap has
  /// stopped growing, for its times. A short run gets a few more.
  [[nodiscard]] bool allows(std::int64_t step, double now) const {
    const double early = step <= early_steps.back() ? early_seconds_ : 0;
    return step <= 2 || step == settled_step || spent_ + last_cost_ <= std::max(early, share_ * now);
  }

  /// The step to consider next, when `step` has ended.
  [[nodiscard]] std::int64_t next_after(std::int64_t step, double now) const {
    for (const std::int64_t early : early_steps) {
      if (early > step && allows(early, now)) return early;
    }
    const double seconds_to_wait = ((spent_ + last_cost_) / share_) - now;
    const auto steps_so_far = static_cast<double>(step);
    // The first steps may have been slow, so the pace so far is trusted only for as long again.
    const double steps = std::clamp(std::ceil(seconds_to_wait * steps_so_far / now), steps_so_far / 16, steps_so_far);
    // A regular distance would keep meeting, or keep missing, the steps that log or that train a second model.
    const std::int64_t scatter = ((step % 1009) * 263 % 1009) % 5;
    return step + std::max<std::int64_t>(static_cast<std::int64_t>(steps), 2) + scatter;
  }

 private:
  /// They meet work that comes every second, third, fourth or fifth step about as often as it occurs.
  static constexpr std::array<std::int64_t, 7> early_steps{2, 3, 5, 6, 9, 12, 16};
  static constexpr std::int64_t settled_step = 9;

  double share_;
  double early_seconds_;
  double spent_ = 0;
  double last_cost_ = 0;
};

}  // namespace torchtally::detail::profile
