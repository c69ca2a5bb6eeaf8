#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <optional>

#include "torchtally/core/counts.hpp"
#include "torchtally/detail/face/step_survey.hpp"

namespace torchtally::detail {

/// Notices when steps go on but their count collapses, as it does once a CUDA graph is replayed.
///
/// One hollow step proves nothing: it may have been skipped, or be the light half of a GAN. So the evidence is a long
/// row of hollow steps, or many steps that took time and ran no product at all.
class ReplayWatch {
 public:
  struct Step {
    Counts counts{};
    double flops = 0;
    std::int64_t products = 0;
    double seconds = 0;
    /// There, work that goes unseen takes its time all the same.
    bool is_on_a_cpu = false;
  };

  /// For each step that had a batch, and whose FLOPs all came from counting.
  void add(const Step& step) {
    if (step.counts.samples == 0 || step.counts.tokens == 0 || step.counts.loss_tokens == 0) return;
    if (step.flops > 0 && !is_a_sliver(step)) {
      add_full(step);
    } else if (lightest_) {
      add_hollow(step);
    }
  }

  [[nodiscard]] Doubt doubt() const {
    return {level(),
            "steps that hold samples ran few or none of the earlier steps' products, as when a CUDA graph is replayed; "
            "report Counts::flops or give Mfu a formula, and report 0 samples for a step that is skipped"};
  }

 private:
  /// Freezing layers leaves a third of the FLOPs at the least.
  static constexpr double sliver = 0.1;
  static constexpr std::int64_t few_steps = 3;
  static constexpr std::int64_t many_steps = 16;

  static double flops_per_unit(const Step& step) {
    return step.flops / static_cast<double>(step.counts.tokens.value_or(step.counts.samples.value_or(1)));
  }

  [[nodiscard]] bool is_a_sliver(const Step& step) const {
    if (!lightest_ || flops_per_unit(step) >= sliver * flops_per_unit(*lightest_)) return false;
    if (step.is_on_a_cpu && step.seconds < sliver * quickest_) return false;
    // Without tokens to go by, as many products as before mean the same model on shorter rows.
    const bool may_be_shorter = !step.counts.tokens && step.products > 0 && step.products >= lightest_->products;
    return !may_be_shorter;
  }

  void add_full(const Step& step) {
    ++steps_;
    if (!lightest_ || flops_per_unit(step) < flops_per_unit(*lightest_)) lightest_ = step;
    if (step.seconds > 0) quickest_ = std::min(quickest_, step.seconds);
    longest_ended_row_ = std::max(longest_ended_row_, row_);
    row_ = 0;
  }

  void add_hollow(const Step& step) {
    ++steps_;
    ++row_;
    if (step.flops == 0 && step.seconds >= sliver * quickest_) ++busy_without_products_;
  }

  [[nodiscard]] Doubt::Level level() const {
    const bool often_busy = busy_without_products_ >= few_steps && 4 * busy_without_products_ > steps_;
    if (row_ >= many_steps || (often_busy && busy_without_products_ >= many_steps)) return Doubt::Level::certain;
    if (often_busy) return Doubt::Level::likely;
    if (row_ <= longest_ended_row_) return Doubt::Level::none;
    return row_ >= few_steps ? Doubt::Level::likely : Doubt::Level::possible;
  }

  std::optional<Step> lightest_;                          // Of the full steps.
  double quickest_ = std::numeric_limits<double>::max();  // Likewise, in seconds.
  std::int64_t steps_ = 0;
  std::int64_t row_ = 0;  // The hollow steps since the last full one.
  std::int64_t longest_ended_row_ = 0;
  std::int64_t busy_without_products_ = 0;
};

}  // namespace torchtally::detail
