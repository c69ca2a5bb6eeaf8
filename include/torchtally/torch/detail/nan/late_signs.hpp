#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <utility>

#include "torchtally/detail/face/aggregate.hpp"
#include "torchtally/detail/face/non_finite.hpp"

namespace torchtally::detail::nan_trace {

/// Numbers that tell whether steps were finite, read when their device has got to them.
class LateSigns {
 public:
  struct BadStep {
    std::int64_t step;
    bool loss_is_finite;
  };

  /// Either may be empty.
  void add(std::int64_t step, Aggregate loss, Aggregate gradients) {
    steps_.push_back({step, std::move(loss), std::move(gradients)});
    has_arrived(steps_.back());  // Sends them on their way.
  }

  /// The first bad step that has arrived, or with `waits` the first of all. The steps after it are forgotten.
  std::optional<BadStep> take(bool waits) {
    for (; !steps_.empty() && (waits || has_arrived(steps_.front())); steps_.pop_front()) {
      const Signs& signs = steps_.front();
      const BadStep step{signs.step, is_finite(signs.loss.result().value_or(0))};
      if (step.loss_is_finite && is_finite(signs.gradients.result().value_or(0))) continue;
      steps_.clear();
      return step;
    }
    return std::nullopt;
  }

 private:
  struct Signs {
    std::int64_t step;
    Aggregate loss;
    Aggregate gradients;
  };

  static bool has_arrived(Signs& signs) {
    const bool has_loss = signs.loss.poll();
    return signs.gradients.poll() && has_loss;
  }

  std::deque<Signs> steps_;
};

}  // namespace torchtally::detail::nan_trace
